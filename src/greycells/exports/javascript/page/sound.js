// Play a sound through the model, and switch between the original and the effect.

import { inputs, loadSync, outputs, sampleRate } from "../runtime/stream.js";
import { byId, COLOURS, element, pause, plot, say } from "./controls.js";

const SLICE = 16384; // steps, between which the page answers its user

let sound = null; // { rate, dry, wet }, each with an array for each channel
let playing = null;
let latestChoice = null;

/** `read` gives the channels of a sound at a rate. */
async function choose(read) {
  const own = { read };
  const rate = sampleRate ?? Number(byId("rate").value);
  latestChoice = own;
  stopPlaying();
  byId("player").hidden = true;
  try {
    const dry = await read(rate);
    const wet = await processed(dry, () => latestChoice === own);
    if (latestChoice !== own) return;
    sound = { rate, dry, wet };
    byId("player").hidden = false;
    plot(byId("dry"), [dry[0]], [COLOURS[4]]);
    plot(byId("wet"), [wet[0]], COLOURS);
    say("sound-status", `${(dry[0].length / rate).toFixed(1)} seconds at ${rate} Hz.`);
  } catch (error) {
    if (latestChoice === own) say("sound-status", error.message, true);
  }
}

async function decoded(file, rate) {
  const context = new OfflineAudioContext(1, 1, rate);
  const buffer = await context.decodeAudioData(await file.arrayBuffer()).catch(() => {
    throw new Error(`This browser cannot read ${file.name} as sound. Try a WAV or MP3 file.`);
  });
  return Array.from({ length: buffer.numberOfChannels }, (_, i) => buffer.getChannelData(i));
}

/** The notes of a chord, by Karplus and Strong's delay line. */
function plucked(rate) {
  const signal = new Float32Array(3 * rate);
  [82.4, 123.5, 164.8, 207.7, 246.9].forEach((pitch, note) => {
    const line = Float32Array.from({ length: rate / pitch }, () => 0.3 * (Math.random() - 0.5));
    for (let t = Math.round(0.25 * note * rate), i = 0; t < signal.length; t++) {
      const next = (i + 1) % line.length;
      signal[t] += line[i];
      line[i] = 0.497 * (line[i] + line[next]);
      i = next;
    }
  });
  return Array(inputs).fill(signal);
}

/** An effect of one input takes each channel by itself. */
async function processed(channels, isWanted) {
  if (inputs !== 1 && channels.length !== inputs) {
    throw new Error(
      `This sound has ${channels.length} channel(s), but the effect reads ${inputs}.`,
    );
  }
  const { length } = channels[0];
  const jobs = (inputs === 1 ? channels.map((channel) => [channel]) : [channels]).map((dry) => ({
    dry,
    wet: Array.from({ length: outputs }, () => new Float32Array(length)),
    stream: loadSync(),
  }));
  for (let start = 0; start < length && isWanted(); start += SLICE) {
    say("sound-status", `Working: ${Math.round((100 * start) / length)}%`);
    for (const { dry, wet, stream } of jobs) {
      const block = interleaved(dry.map((channel) => channel.subarray(start, start + SLICE)));
      stream.process(block).forEach((value, i) => {
        wet[i % outputs][start + Math.floor(i / outputs)] = value;
      });
    }
    await pause();
  }
  return jobs.flatMap((job) => job.wet);
}

function interleaved(channels) {
  const { length } = channels;
  const samples = new Float32Array(length * channels[0].length);
  return samples.map((_, i) => channels[i % length][Math.floor(i / length)]);
}

/** Both versions play together, and the switch chooses which is heard. */
function play() {
  const context = new AudioContext();
  const gains = [sound.dry, sound.wet].map((channels) => {
    const buffer = context.createBuffer(channels.length, channels[0].length, sound.rate);
    for (const [index, channel] of channels.entries()) buffer.copyToChannel(channel, index);
    const source = new AudioBufferSourceNode(context, { buffer });
    const volume = new GainNode(context);
    source.connect(volume).connect(context.destination);
    source.addEventListener("ended", () => playing?.context === context && stopPlaying());
    source.start(0.05);
    return volume.gain;
  });
  playing = { context, gains };
  byId("play").textContent = "Stop";
  switchEffect();
}

function switchEffect() {
  for (const [index, gain] of playing?.gains.entries() ?? []) {
    gain.value = Number(index === Number(byId("effect").checked));
  }
}

function stopPlaying() {
  playing?.context.close();
  playing = null;
  byId("play").textContent = "Play";
}

function wavFile(channels, rate) {
  const samples = interleaved(channels);
  const frame = 4 * channels.length;
  const words = (...values) => new Uint32Array(values);
  const halves = (...values) => new Uint16Array(values);
  const floatFormat = [halves(3, channels.length), words(rate, rate * frame), halves(frame, 32)];
  const header = ["RIFF", words(36 + samples.byteLength), "WAVEfmt ", words(16), ...floatFormat];
  return new Blob([...header, "data", words(samples.byteLength), samples], { type: "audio/wav" });
}

function save() {
  const href = URL.createObjectURL(wavFile(sound.wet, sound.rate));
  Object.assign(element("a"), { href, download: `${document.title}.wav` }).click();
  URL.revokeObjectURL(href);
}

byId("sound-file").addEventListener("change", ({ target: { files } }) => {
  const [file] = files;
  if (file) choose((rate) => decoded(file, rate));
});
byId("pluck").addEventListener("click", () => choose(plucked));
byId("rate")?.addEventListener("change", () => latestChoice && choose(latestChoice.read));
byId("play").addEventListener("click", () => (playing ? stopPlaying() : play()));
byId("effect").addEventListener("change", switchEffect);
byId("save").addEventListener("click", save);
