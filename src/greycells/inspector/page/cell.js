// The cell's diagram, with its values at the chosen step.
import { colourKey, tint } from "./colour.js";
import { data } from "./data.js";
import { byId, clamp, figure, isText, range, svg, visible } from "./dom.js";
import { BOX, layOut } from "./layout.js";
import { follow, state } from "./state.js";

const STRIP = 24; // units

// Small squares for some units around the chosen one. A reading has `units`, `scale` and `at(unit)`.
export function strip(reading, x, y, width, height, most = STRIP) {
  const count = Math.min(most, reading.units);
  const first = clamp(state.unit - (state.unit % count), 0, reading.units - count);
  const each = width / count;
  return [
    svg("rect", { class: "trough", x, y, width, height }),
    ...range(count, first).map((unit, i) => {
      const fill = tint(reading.at(unit) / reading.scale);
      const chosen = unit === state.unit ? "chosen" : undefined;
      return svg("rect", { class: chosen, x: x + i * each, y, width: each, height, fill });
    }),
  ];
}

export const atStep = (signal, step) => ({
  units: signal.units,
  scale: signal.scale,
  at: (unit) => signal.at(step, unit),
});

function readingOf({ role, name }) {
  const { layer, step } = state;
  const { trace } = layer;
  if (role === "input") {
    const below = trace.layers.filter(({ level }) => level === layer.level - 1);
    if (!below.length) return atStep(trace.x, step);
    if (trace.cell.has_readout) return { units: 0 }; // which is not traced
    const { units, scale } = below[0].output;
    const at = (unit) => below[Math.floor(unit / units)].output.at(step, unit % units);
    return { units: units * below.length, scale, at };
  }
  const signal = layer.signals.get(name);
  const when = role === "old" ? step + (layer.reverse ? 1 : -1) : step;
  if (when >= 0 && when < signal.steps) return atStep(signal, when);
  const { start } = trace.cell.states.find((each) => each.name === name);
  return { units: signal.units, scale: signal.scale, at: () => start };
}

function box({ shape, x, y }) {
  const [left, top] = [x - BOX.width / 2, y - BOX.height / 2];
  const reading = readingOf(shape);
  const value = state.unit < reading.units && decimals(reading.at(state.unit));
  const old = state.layer.reverse ? "t+1" : "t−1";
  const subscript = { input: "t", old, state: "t" }[shape.role];
  const { tokens, style } = state.layer.trace;
  const readsText = shape.role === "input" && isText(style) && state.layer.level === 0;
  const note = readsText ? visible(tokens[state.step], 6) : shape.symbol;
  return svg(
    "g",
    { class: `box ${shape.role}`, "data-name": shape.name },
    svg("title", {}, shape.name),
    svg("rect", { class: "frame", x: left, y: top, ...BOX, rx: 9 }),
    svg(
      "text",
      { class: "name", x: left + 10, y: top + 19 },
      visible(shape.name, 13),
      subscript && svg("tspan", { dy: 3 }, subscript),
    ),
    svg("text", { class: "note", x: left + 10, y: top + 35 }, note),
    svg("text", { class: "value", x: left + BOX.width - 10, y: top + 35 }, value),
    strip(reading, left + 10, top + 41, BOX.width - 20, 9),
  );
}

export const decimals = (value) =>
  Math.abs(value) < 1000
    ? value
        .toFixed(3)
        .replace(/^-(?=[0.]*$)/, "")
        .replace("-", "−")
    : figure(value, 2);

const operation = ({ shape, x, y, width }) =>
  svg(
    "g",
    { class: shape.symbol.length > 2 ? "operation worded" : "operation" },
    svg("circle", { cx: x, cy: y, r: width / 2 }),
    svg("text", { x, y }, shape.symbol),
  );

function wire({ from, to, learned }) {
  const [start, end] = [from.x + from.width / 2, to.x - to.width / 2 - (to.shape ? 6 : 0)];
  const middle = (start + end) / 2;
  const onward = to.shape ? "" : `h${to.width}`;
  return svg("path", {
    class: learned ? "wire learned" : "wire",
    d: `M${start} ${from.y}C${middle} ${from.y} ${middle} ${to.y} ${end} ${to.y}${onward}`,
    "marker-end": to.shape && "url(#arrow)",
  });
}

export function showCell() {
  const layouts = new Map(data.traces.map((own) => [own, own.cell && layOut(own.cell.diagram)]));
  const head = svg("path", { class: "head", d: "M0 0L7 3.5L0 7z" });
  const size = { markerUnits: "userSpaceOnUse", markerWidth: 7, markerHeight: 7 };
  const arrow = svg("marker", { id: "arrow", refX: 1, refY: 3.5, orient: "auto", ...size }, head);
  byId("diagram-key").append(
    "Dotted wires pass through learned weights. Each strip is scaled to its own range: ",
    colourKey(-1, 1),
  );
  follow(["layer", "step", "unit"], () => {
    const { trace } = state.layer;
    if (!trace.cell) return;
    for (const each of document.querySelectorAll(".equations")) {
      each.hidden = data.traces[each.dataset.trace] !== trace;
    }
    const { places, wires, width, height } = layouts.get(trace);
    const shapes = places.map((place) => (place.shape.name ? box(place) : operation(place)));
    const style = `max-width: ${1.15 * width}px; min-width: ${0.75 * width}px`;
    byId("diagram").replaceChildren(
      svg("svg", { viewBox: `0 0 ${width} ${height}`, style }, arrow, wires.map(wire), shapes),
    );
  });
}
