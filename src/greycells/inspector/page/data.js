// The report's numbers, unpacked. See packing.py.
import { byId, largest, smallest } from "./dom.js";

const TYPES = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};

async function unpacked() {
  const text = atob(byId("block").textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const block = await new Response(stream).arrayBuffer();
  return JSON.parse(byId("tree").textContent, (_, value) => {
    if (!value?.$array) return value;
    const [rows, columns = 1] = value.shape;
    const array = new TYPES[value.$array](block, value.offset, rows * columns);
    const row = (index) => array.subarray(index * columns, (index + 1) * columns);
    return Object.assign(array, { rows, columns, row });
  });
}

// A gate, a state or an input: a value for each step and unit.
class Signal {
  constructor(name, { codes, low, step }) {
    Object.assign(this, { name, codes, low, step, steps: codes.rows, units: codes.columns });
    const top = new Uint16Array(this.units);
    for (let i = 0; i < codes.length; i += this.units) {
      for (let u = 0; u < this.units; u++) top[u] = Math.max(top[u], codes[i + u]);
    }
    this.high = low.map((value, unit) => value + top[unit] * step[unit]);
    this.signed = smallest(low) < 0;
    // A few units that count far should not wash out the colours of the rest.
    const peaks = low.map((value, unit) => Math.max(-value, this.high[unit])).sort();
    const peak = largest(peaks);
    this.scale =
      peak > 1.001 ? Math.max(1, peaks[Math.floor(0.9 * this.units)]) : peak > 0.5 ? 1 : peak || 1;
  }

  at(step, unit) {
    return this.low[unit] + this.codes[step * this.units + unit] * this.step[unit];
  }
}

export const data = await unpacked();

// Every direction of every layer, each knowing its trace: a recurrent layer's trace, or some
// named values, which have no cell.
export const layers = data.traces.flatMap((trace) => {
  trace.tokens = trace.origins.map((step) => data.inputs[trace.input].tokens[step]);
  trace.x &&= new Signal("x", trace.x);
  return trace.layers.map((layer, index) => {
    const signals = new Map(layer.signals.map(([name, own]) => [name, new Signal(name, own)]));
    for (const [name, signal] of signals) signal.matrix = layer.matrices[name];
    return Object.assign(layer, trace.fading?.layers[index], {
      trace,
      signals,
      name: `layer ${layer.level}${layer.reverse ? " reverse" : ""}`,
      output: signals.get(trace.cell?.states[0].name ?? layer.signals[0][0]),
    });
  });
});
