// The network drawn once for each of the steps around the chosen one.
import { atStep, strip } from "./cell.js";
import { data } from "./data.js";
import { byId, clamp, onResize, range, svg, visible } from "./dom.js";
import { choose, follow, state } from "./state.js";

const UNROLLED = { left: 68, column: 84, box: 56, row: 62, height: 34, levels: 4 };

const arrowPath = (d) => svg("path", { class: "wire", d, "marker-end": "url(#arrow)" });

function copyOfLayer(directions, step, x, y) {
  const { box, column, height } = UNROLLED;
  const chosen = step === state.step && directions.includes(state.layer);
  const layer = directions.includes(state.layer) ? state.layer : directions[0];
  const share = (height - 12) / directions.length;
  return svg(
    "g",
    { class: chosen ? "copy current" : "copy", click: () => choose({ step, layer }) },
    svg("rect", { class: "frame", x: x - box / 2, y, width: box, height, rx: 7 }),
    directions.map(({ output, reverse }, side) => {
      const middle = y + 6 + (side + 0.5) * share;
      const sign = reverse ? -1 : 1;
      return [
        ...strip(
          atStep(output, step),
          x - box / 2 + 6,
          y + 6 + side * share,
          box - 12,
          share - 1,
          8,
        ),
        arrowPath(`M${x + (sign * box) / 2} ${middle}h${sign * (column - box - 7)}`),
      ];
    }),
    arrowPath(`M${x} ${y + UNROLLED.row}v${height - UNROLLED.row + 7}`),
  );
}

function drawUnrolled(host) {
  const { layers, tokens, origins, cell } = state.layer.trace;
  if (!cell) return;
  const isLast = state.layer.trace === data.traces.findLast((trace) => trace.cell);
  const { kind, labels, successors, tags } = data.predictions;
  const answers = {
    successors: (step) => labels[successors.row(step)[0]],
    tags: (step) => tags[step],
  };
  const width = host.clientWidth;
  const count = clamp(Math.floor((width - UNROLLED.left) / UNROLLED.column), 1, tokens.length);
  const first = clamp(state.step - Math.floor(count / 2), 0, tokens.length - count);
  const depth = layers.at(-1).level + 1;
  const shown = Math.min(depth, UNROLLED.levels);
  const levels = range(shown, clamp(state.layer.level - 1, 0, depth - shown)).reverse();
  const answer = isLast && levels[0] === depth - 1 && answers[kind];
  const top = answer ? 46 : 4;
  const bottom = top + shown * UNROLLED.row + 16;

  const caption = (y, text) => svg("text", { class: "side", x: 0, y }, text);
  const columns = range(count, first).map((step, index) => {
    const x = UNROLLED.left + (index + 0.45) * UNROLLED.column;
    const token = (y, text) =>
      svg(
        "text",
        { class: step === state.step ? "token current" : "token", x, y },
        visible(text, 10),
      );
    const copies = levels.map((level, row) => {
      const directions = layers.filter((layer) => layer.level === level);
      return copyOfLayer(directions, step, x, top + row * UNROLLED.row);
    });
    const above = answer ? [arrowPath(`M${x} ${top}v-19`), token(13, answer(origins[step]))] : [];
    return [...copies, ...above, token(bottom, tokens[step])];
  });
  host.replaceChildren(
    svg(
      "svg",
      { height: bottom + 6, role: "img", "aria-label": "The network, unrolled" },
      answer && caption(13, kind === "tags" ? "tag" : "expects"),
      levels.map((level, row) => caption(top + row * UNROLLED.row + 21, `layer ${level}`)),
      caption(bottom, "reads"),
      columns,
    ),
  );
}

export function showUnrolled() {
  const draw = () => drawUnrolled(byId("unrolled"));
  follow(["layer", "step", "unit"], draw);
  onResize(byId("unrolled"), draw);
}
