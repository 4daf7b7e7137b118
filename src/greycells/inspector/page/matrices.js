// A matrix at the chosen step, as a picture for each head.
import { colourKey } from "./colour.js";
import { byId, html, largest, range } from "./dom.js";
import { paintPixels } from "./heatmap.js";
import { choose, follow, state } from "./state.js";

function headPicture(head, scale) {
  const { signal, step, unit } = state;
  const [, rows, columns] = signal.matrix;
  const unitAt = (row, column) => (head * rows + row) * columns + column;
  const canvas = html("canvas", {
    click: ({ offsetX, offsetY }) => {
      const row = Math.floor((offsetY / canvas.clientHeight) * rows);
      choose({ unit: unitAt(row, Math.floor((offsetX / canvas.clientWidth) * columns)) });
    },
  });
  paintPixels(canvas, rows, columns, scale, (row, column) => signal.at(step, unitAt(row, column)));

  const own = unit - unitAt(0, 0);
  const [row, column] = [Math.floor(own / columns), own % columns];
  const isChosen = row >= 0 && row < rows;
  const marks = isChosen && [
    html("i", { class: "row", style: `top: ${(100 * row) / rows}%; height: ${100 / rows}%` }),
    html("i", {
      class: "column",
      style: `left: ${(100 * column) / columns}%; width: ${100 / columns}%`,
    }),
  ];
  const caption = `head ${head}${isChosen ? `, row ${row}, column ${column}` : ""}`;
  return html("div", {}, html("div", { class: "area" }, canvas, marks), caption);
}

export function showMatrices() {
  follow(["signal", "step", "unit"], () => {
    const { signal, step } = state;
    byId("matrices").hidden = !signal.matrix;
    if (!signal.matrix) return;
    const scale = largest(range(signal.units).map((unit) => Math.abs(signal.at(step, unit)))) || 1;
    byId("matrices").replaceChildren(...range(signal.matrix[0]).map((h) => headPicture(h, scale)));
    byId("heat-key").replaceChildren(colourKey(-scale, scale));
    byId("whole-label").hidden = true;
  });
}
