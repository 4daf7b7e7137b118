// Text from a model of characters or bytes, drawn as Python's `generate` draws it.

import { MODEL } from "./model.js";

const LENGTH = 300; // tokens, unless the model writes lines, which end by themselves
const LONGEST_LINE = 2048;

const isCount = (least) => (value) => Number.isInteger(value) && value >= least;
const isStop = (value) => typeof value === "string" && value !== "";
const OPTIONS = {
  length: [isCount(0), "a whole number, 0 or more"],
  temperature: [(value) => Number.isFinite(value) && value >= 0, "a number, 0 or more"],
  topK: [isCount(1), "a whole number, 1 or more"],
  topP: [(value) => value > 0 && value <= 1, "above 0 and at most 1"],
  stop: [(value) => [value].flat().every(isStop), "one or more strings, none empty"],
  seed: [isCount(0), "a whole number, 0 or more"],
};

export function* pieces(stream, prompt, options) {
  checkRequest(prompt, options);
  const { lines, opening, firstProbabilities } = MODEL.text;
  const context = encode(prompt);
  if (!lines && !context.length) context.push(opening);
  stream.reset();
  const probabilities = Float32Array.from(firstProbabilities ?? { length: MODEL.outputs });
  for (const id of context) stream.step(id, probabilities);

  const random = options.seed === undefined ? Math.random : seeded(options.seed);
  const stops = [options.stop ?? []].flat();
  const decode = MODEL.text.isBytes ? utf8Decoder() : (id) => MODEL.labels[id];
  let held = ""; // what may be the start of a stop string
  for (let left = options.length ?? (lines ? LONGEST_LINE : LENGTH); left > 0; left--) {
    const id = draw(probabilities, options, random);
    if (lines && id === opening) break;
    held += decode(id);
    const found = stops.map((stop) => held.indexOf(stop)).filter((place) => place >= 0);
    if (found.length) {
      held = held.slice(0, Math.min(...found));
      break;
    }
    let certain = 0;
    const mayStop = (stop) => stop.startsWith(held.slice(certain));
    while (certain < held.length && !stops.some(mayStop)) certain++;
    yield held.slice(0, certain);
    held = held.slice(certain);
    stream.step(id, probabilities);
  }
  if (held) yield held;
}

function checkRequest(prompt, options) {
  if (typeof prompt !== "string") throw new TypeError(`The prompt is ${prompt}, not a string.`);
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(OPTIONS, name)) {
      throw new TypeError(`There is no option ${name}. Use ${Object.keys(OPTIONS).join(", ")}.`);
    }
    const [isRight, wanted] = OPTIONS[name];
    if (value !== undefined && !isRight(value)) {
      throw new RangeError(`${name} must be ${wanted}, but got ${value}.`);
    }
  }
}

/** A text's ids. A character that the model never saw is left out. */
export function encode(text) {
  if (MODEL.text.isBytes) {
    const escaped = encodeURIComponent(text.replace(/\p{Surrogate}/gu, ""));
    const byte = (part) => (part[1] ? Number.parseInt(part.slice(1), 16) : part.charCodeAt(0));
    return (escaped.match(/%..|./g) ?? []).map(byte);
  }
  return [...text].map((character) => MODEL.labels.indexOf(character)).filter((id) => id >= 0);
}

/** Bytes that form no character are dropped. An AudioWorklet has no `TextDecoder`. */
function utf8Decoder() {
  let escaped = "";
  return (byte) => {
    const goesOn = byte >> 6 === 2 && escaped.length < 12;
    escaped = `${goesOn ? escaped : ""}%${byte.toString(16).padStart(2, "0")}`;
    try {
      const character = decodeURIComponent(escaped);
      escaped = "";
      return character;
    } catch {
      return "";
    }
  };
}

function draw(probabilities, { temperature = 1, topK = Infinity, topP = 1 }, random) {
  for (const id of MODEL.text.banned) probabilities[id] = 0;
  const ranked = [...probabilities.keys()]
    .sort((a, b) => probabilities[b] - probabilities[a])
    .slice(0, topK);
  if (temperature === 0) return ranked[0];
  let total = 0;
  const sums = ranked.map((id) => {
    total += (probabilities[id] / probabilities[ranked[0]]) ** (1 / temperature);
    return total;
  });
  const target = random() * sums.find((sum) => sum >= topP * total);
  return ranked[sums.findIndex((sum) => sum >= target)];
}

/** Numbers from 0 up to 1: a counter, hashed by MurmurHash3's finaliser. */
function seeded(seed) {
  let counter = seed | 0;
  return () => {
    counter = (counter + 0x9e3779b9) | 0;
    let bits = Math.imul(counter ^ (counter >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}
