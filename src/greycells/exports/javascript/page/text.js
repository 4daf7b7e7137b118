// Type a prompt, move the temperature, and watch the model write.

import { MODEL } from "../runtime/model.js";
import { encode } from "../runtime/sampling.js";
import { loadSync } from "../runtime/stream.js";
import { byId, element, pause, say } from "./controls.js";

const SAMPLES = MODEL.text.lines ? 12 : 1;
const TOKENS_AT_ONCE = MODEL.text.lines ? 1 : 3;

const writer = loadSync();
const settings = { length: 800 }; // the stream reads these for each token, so the slider is live
let writing = null;

async function write() {
  const own = {};
  const prompt = byId("prompt").value;
  const unknown = [...new Set(prompt)].filter((character) => !encode(character).length);
  const names = unknown.map((character) => JSON.stringify(character)).join(", ");
  say("unknown", names && `The model never saw ${names}, and cannot read that.`);
  showWriting(own);
  byId("written").replaceChildren();
  for (let sample = 0, count = 0; sample < SAMPLES; sample++) {
    const continuation = document.createTextNode("");
    byId("written").append(sample ? "\n" : "", element("b", prompt), continuation);
    for (const piece of writer.pieces(prompt, settings)) {
      continuation.appendData(piece);
      if (++count % TOKENS_AT_ONCE === 0) await pause(12);
      if (writing !== own) return;
    }
  }
  showWriting(null);
}

function showWriting(current) {
  writing = current;
  byId("write").textContent = current ? "Stop" : "Write";
}

function readTemperature() {
  settings.temperature = byId("temperature").valueAsNumber;
  byId("temperature-value").value = settings.temperature.toFixed(2);
}

byId("write").addEventListener("click", () => (writing ? showWriting(null) : write()));
byId("prompt").addEventListener("input", write);
byId("temperature").addEventListener("input", readTemperature);
byId("temperature").addEventListener("change", () => writing || write());
readTemperature();
