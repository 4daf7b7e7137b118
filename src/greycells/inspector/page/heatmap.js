// Units by time, a pixel for each value.
import { roundGap, STEP_NAMES } from "./chart.js";
import { colourKey, NEGATIVE, POSITIVE } from "./colour.js";
import { byId, clamp, html, onResize, range, visible } from "./dom.js";
import { choose, follow, state } from "./state.js";

const COLUMN = 12; // pixels, when the map shows only some of the steps

// `valueAt(row, column)` is drawn at full strength where it reaches the scale.
export function paintPixels(canvas, rows, columns, scale, valueAt) {
  const image = new ImageData(columns, rows);
  const pixels = image.data;
  for (let column = 0; column < columns; column++) {
    for (let row = 0; row < rows; row++) {
      const value = valueAt(row, column);
      const colour = value < 0 ? NEGATIVE : POSITIVE;
      const at = 4 * (row * columns + column);
      pixels[at] = colour[0];
      pixels[at + 1] = colour[1];
      pixels[at + 2] = colour[2];
      pixels[at + 3] = (255 * Math.abs(value)) / scale;
    }
  }
  Object.assign(canvas, { width: columns, height: rows });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function paintHeat(canvas, signal, first, count) {
  const { units, scale } = signal;
  paintPixels(canvas, units, count, scale, (unit, t) => signal.at(first + t, unit));
  canvas.style.height = `${clamp(4 * units, Math.min(28 * units, 200), 512)}px`;
}

// Every token that has room, or else some of the steps' dates or numbers.
function timeLabels(first, count, width) {
  const { trace } = state.layer;
  const isDated = trace.style === "dates";
  const tokens = trace.tokens.slice(first, first + count).map((t) => visible(t, isDated ? 19 : 12));
  const fits = tokens.every((token) => 7.5 * [...token].length <= width / count);
  const upright = !fits && width / count >= COLUMN;
  const room = isDated ? 7.5 * tokens[0].length + 10 : 60;
  const every = fits || upright ? 1 : roundGap((room * count) / width);
  return range(Math.round(count / every)).map((i) => {
    const style = `width: ${(100 * Math.min(every, count - i * every)) / count}%`;
    const kind = fits ? "" : upright ? "upright" : "counted";
    const label = kind === "counted" && !isDated ? first + i * every : tokens[i * every];
    return html("span", { style, class: kind }, label);
  });
}

export function showHeatmap() {
  const [host, whole] = [byId("heat"), byId("whole")];
  const canvas = html("canvas");
  const [column, row] = [html("i", { class: "column" }), html("i", { class: "row" })];
  const [times, units] = [html("div", { class: "times" }), html("div", { class: "units" })];
  const area = html("div", { class: "area" }, canvas, column, row);
  const title = html("div", { class: "times title" });
  host.append(units, area, times, title);
  let width = area.clientWidth;
  let shown = {};

  function draw() {
    const { signal, step, unit } = state;
    host.hidden = Boolean(signal.matrix);
    if (signal.matrix) {
      shown = {};
      return;
    }
    const room = Math.max(1, Math.floor(width / COLUMN));
    const count = whole.checked ? signal.steps : Math.min(signal.steps, room);
    const first = Math.min(step - (step % count), signal.steps - count);
    const stays = shown.count === count && step >= shown.first && step < shown.first + count;
    if (!stays || shown.signal !== signal || shown.width !== width) {
      shown = { signal, first, count, width };
      paintHeat(canvas, signal, first, count);
      times.replaceChildren(...timeLabels(first, count, width));
      title.textContent = STEP_NAMES[state.layer.trace.style];
      units.replaceChildren(...[0, "unit", signal.units - 1].map((text) => html("span", {}, text)));
      byId("heat-key").replaceChildren(colourKey(signal.signed ? -signal.scale : 0, signal.scale));
      byId("whole-label").hidden = signal.steps <= room;
    }
    column.style.cssText = `left: ${(100 * (step - shown.first)) / count}%; width: ${100 / count}%`;
    row.style.cssText = `top: ${(100 * unit) / signal.units}%; height: ${100 / signal.units}%`;
  }

  follow(["signal", "step", "unit"], draw);
  whole.addEventListener("change", draw);
  onResize(area, () => {
    width = area.clientWidth;
    draw();
  });
  canvas.addEventListener("click", (event) =>
    choose({
      step: shown.first + Math.floor((event.offsetX / canvas.clientWidth) * canvas.width),
      unit: Math.floor((event.offsetY / canvas.clientHeight) * canvas.height),
    }),
  );
  host.addEventListener("keydown", (event) => {
    const change = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!change) return;
    event.preventDefault();
    choose({ unit: state.unit + change });
  });
}
