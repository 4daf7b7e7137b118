// The compiled code, and a memory that holds the weights. An AudioWorklet has no `atob`.

import { MODEL } from "./model.js";

const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const VALUES = Int8Array.from({ length: 128 }, (_, i) => DIGITS.indexOf(String.fromCharCode(i)));
const PAGE_BYTES = 65536;

export function fromBase64(text) {
  const digits = text.includes("=") ? text.indexOf("=") : text.length;
  const bytes = new Uint8Array(Math.floor(digits * 0.75));
  for (let i = 0, done = 0, held = 0; i < digits; i++) {
    held = (held << 6) | VALUES[text.charCodeAt(i)];
    if (i % 4) bytes[done++] = held >> (6 - 2 * (i % 4));
  }
  return bytes;
}

/** An instance of the code, with a memory of its own. */
export function instantiate(code) {
  const memory = new WebAssembly.Memory({ initial: Math.ceil(MODEL.memoryBytes / PAGE_BYTES) });
  const bytes = new Uint8Array(memory.buffer);
  for (const [start, text] of MODEL.memory) bytes.set(fromBase64(text), start);
  const env = {
    __linear_memory: memory,
    __stack_pointer: new WebAssembly.Global({ value: "i32", mutable: true }, MODEL.stackBytes),
  };
  return { run: new WebAssembly.Instance(code, { env }).exports.run, bytes };
}
