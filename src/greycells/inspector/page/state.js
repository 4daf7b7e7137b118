// What the reader has chosen. Views follow the parts that they show.
import { layers } from "./data.js";
import { clamp } from "./dom.js";

export const state = { layer: layers[0], signal: layers[0].output, unit: 0, step: 0, span: null };

const followers = [];

export function follow(parts, draw) {
  followers.push({ parts, draw });
  draw();
}

export function choose(changes) {
  const before = { ...state };
  Object.assign(state, changes);
  const { layer, signal } = state;
  state.signal = layer.signals.get(signal.name) ?? layer.output;
  state.unit = clamp(state.unit, 0, state.signal.units - 1);
  state.step = clamp(state.step, 0, layer.strand.tokens.length - 1);
  if (layer.strand !== before.layer.strand) state.span = null;
  for (const { parts, draw } of followers) {
    if (parts.some((part) => state[part] !== before[part])) draw();
  }
}

// Move to a step, with the span stretched from where it began.
export function stretchTo(wanted) {
  const step = clamp(wanted, 0, state.signal.steps - 1);
  const anchor = state.span?.anchor ?? state.step;
  choose({ step, span: { anchor, first: Math.min(anchor, step), last: Math.max(anchor, step) } });
}
