// What the reader has chosen. Views follow the parts that they show.
import { data, layers } from "./data.js";
import { clamp, nearest } from "./dom.js";

// `step` counts the chosen layer's steps. `places` has a step for each of the network's inputs,
// which differs behind a stride, or where a decoder's layer reads another text than the source.
export const state = {
  layer: layers[0],
  signal: layers[0].output,
  unit: 0,
  step: 0,
  places: data.inputs.map(() => 0),
  span: null,
};

const followers = [];

export function follow(parts, draw) {
  followers.push({ parts, draw });
  draw();
}

export function choose(changes) {
  const before = { ...state };
  Object.assign(state, changes);
  const { layer, signal } = state;
  const { input, origins } = layer.trace;
  state.signal = layer.signals.get(signal.name) ?? layer.output;
  state.unit = clamp(state.unit, 0, state.signal.units - 1);
  if ("step" in changes) {
    state.step = clamp(state.step, 0, origins.length - 1);
    const place = origins[state.step];
    if (place !== state.places[input]) state.places = state.places.with(input, place);
  } else if (state.places !== before.places || layer.trace !== before.layer.trace) {
    state.step = nearest(origins, state.places[input]);
  }
  if (layer.trace !== before.layer.trace) state.span = null;
  for (const { parts, draw } of followers) {
    if (parts.some((part) => state[part] !== before[part])) draw();
  }
}

export const choosePlace = (input, place) => choose({ places: state.places.with(input, place) });

// Move to a step, with the span stretched from where it began.
export function stretchTo(wanted) {
  const step = clamp(wanted, 0, state.signal.steps - 1);
  const anchor = state.span?.anchor ?? state.step;
  choose({ step, span: { anchor, first: Math.min(anchor, step), last: Math.max(anchor, step) } });
}
