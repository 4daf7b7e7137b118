// The stream, as users call it.

import { fromBase64, instantiate } from "./memory.js";
import { MODEL } from "./model.js";
import { pieces } from "./sampling.js";

export const { inputs, outputs, tokens, labels, sampleRate } = MODEL;

let compiled;

/** A new stream, with a state of its own. */
export async function load() {
  compiled ??= await WebAssembly.compile(fromBase64(MODEL.code));
  return loadSync();
}

/** The same without waiting, as the constructor of an AudioWorkletProcessor needs. */
export function loadSync() {
  compiled ??= new WebAssembly.Module(fromBase64(MODEL.code));
  return new Stream(instantiate(compiled));
}

/** The prompt and its continuation, from a character model. */
export function generate(prompt, options) {
  return loadSync().generate(prompt, options);
}

class Stream {
  #run;
  #bytes;
  #floats;
  #start;
  #table;
  #sample = [0];

  constructor({ run, bytes }) {
    this.#run = run;
    this.#bytes = bytes;
    this.#floats = new Float32Array(bytes.buffer);
    this.#start = bytes.slice(...MODEL.state);
    const Table = MODEL.table?.isInt8 ? Int8Array : Float32Array;
    this.#table = MODEL.table && new Table(bytes.buffer, MODEL.table.rows);
  }

  reset() {
    this.#bytes.set(this.#start, MODEL.state[0]);
  }

  /** From one sample to its outputs. Given `out`, it allocates nothing. */
  step(x, out) {
    this.#sample[0] = typeof x === "number" ? x : 0;
    const sample = typeof x === "number" ? this.#sample : x;
    if (sample?.length !== inputs) {
      throw new RangeError(`step takes ${inputs} number(s), but got ${sample?.length ?? x}.`);
    }
    return this.process(sample, out);
  }

  /** From samples, one after another, to their outputs likewise. */
  process(block, out) {
    const steps = checkedSteps(block);
    const result = out ?? new Float32Array(steps * outputs);
    if (result.length !== steps * outputs) {
      throw new RangeError(`out must hold ${steps * outputs} numbers, but holds ${result.length}.`);
    }
    const floats = this.#floats;
    const { start, stride } = MODEL.outputRows;
    for (let done = 0; done < steps; done += MODEL.chunk) {
      const count = Math.min(MODEL.chunk, steps - done);
      for (let t = 0; t < count; t++) this.#put(block, done + t, t);
      this.#run(count);
      for (let t = 0; t < count; t++) {
        for (let i = 0; i < outputs; i++) {
          result[(done + t) * outputs + i] = floats[start + t * stride + i];
        }
      }
    }
    return result;
  }

  #put(block, step, row) {
    const floats = this.#floats;
    const start = MODEL.inputRows.start + row * MODEL.inputRows.stride;
    if (tokens) {
      const { width, isInt8, scales } = MODEL.table;
      const id = block[step];
      const scale = isInt8 ? floats[scales + id] : 1;
      for (let i = 0; i < width; i++) floats[start + i] = this.#table[id * width + i] * scale;
    } else {
      for (let i = 0; i < inputs; i++) floats[start + i] = block[step * inputs + i];
    }
  }

  /** The prompt and its continuation. The stream is reset first. */
  generate(prompt = "", options = {}) {
    return prompt + [...this.pieces(prompt, options)].join("");
  }

  /** The continuation, a piece at a time. Its options are read again for each token. */
  pieces(prompt = "", options = {}) {
    if (MODEL.text) return pieces(this, prompt, options);
    throw new TypeError("Only a model of characters or bytes can generate. Use step and process.");
  }
}

/** A block is refused before anything changes, since a NaN would stay in the state. */
function checkedSteps(block) {
  const steps = block?.length / inputs;
  if (!Number.isInteger(steps)) {
    throw new RangeError(
      `process takes an array of ${inputs} number(s) a step, but its length is ${block?.length}.`,
    );
  }
  for (let i = 0; i < block.length; i++) {
    const x = block[i];
    if (tokens) {
      if (Number.isInteger(x) && x >= 0 && x < tokens) continue;
      throw new RangeError(`The input at ${i} is ${x}, but ids go from 0 to ${tokens - 1}.`);
    }
    if (typeof x === "number" && Number.isFinite(Math.fround(x))) continue;
    if (MODEL.takesMissing && Number.isNaN(x)) continue;
    throw new RangeError(`The input at ${i} is ${x}, but must be a finite number.`);
  }
  return steps;
}
