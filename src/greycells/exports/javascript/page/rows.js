// Paste rows of numbers, and see the outputs for each.

import { MODEL } from "../runtime/model.js";
import { inputs, labels, loadSync, outputs, tokens } from "../runtime/stream.js";
import { byId, COLOURS, element, plot, say } from "./controls.js";

const SHOWN_ROWS = 500;
const SHOWN_OUTPUTS = 50;
const NUMERAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const MISSING = /^(|nan?|n\/a|null)$/i;

const rowStream = loadSync();

/** The numbers, row after row. Lines without any, above the first, are a title or a header. */
function parsed(text) {
  const separator = ["\t", ";", ","].find((mark) => inputs > 1 && text.includes(mark));
  const numbers = [];
  for (const [index, line] of text.replace(/\n+$/, "").split("\n").entries()) {
    const fields = separator ? line.split(separator) : line.trim().split(/\s+/);
    const cells = fields.map((field) => field.trim().replace(/^"(.*)"$/, "$1"));
    const values = cells.map(numberIn);
    const isEmpty = !line.trim() && (cells.length !== inputs || !MODEL.takesMissing);
    if (isEmpty || (!numbers.length && !values.some(Number.isFinite))) continue;
    if (cells.length !== inputs) {
      throw new Error(`Line ${index + 1} has ${cells.length} values, but a step has ${inputs}.`);
    }
    for (const [i, cell] of cells.entries()) {
      if (!isReadable(cell, values[i])) {
        const wanted = tokens ? `an id from 0 to ${tokens - 1}` : "a plain number such as 1234.5";
        throw new Error(`Line ${index + 1} has "${cell.slice(0, 30)}", which is not ${wanted}.`);
      }
      numbers.push(values[i]);
    }
  }
  return numbers;
}

/** A comma is a decimal mark, unless it might as well part thousands. */
function numberIn(cell) {
  const plain = /^[-+]?[1-9]\d{0,2},\d{3}$/.test(cell) ? cell : cell.replace(",", ".");
  return NUMERAL.test(plain) ? Number(plain) : Number.NaN;
}

function isReadable(cell, value) {
  if (tokens) return Number.isInteger(value) && value >= 0 && value < tokens;
  return Number.isFinite(Math.fround(value)) || (MODEL.takesMissing && MISSING.test(cell));
}

function showRows() {
  byId("results").hidden = true;
  try {
    const numbers = parsed(byId("rows").value);
    const steps = numbers.length / inputs;
    const shown = steps > SHOWN_ROWS ? ` The table has the last ${SHOWN_ROWS}.` : "";
    say("rows-status", steps ? `${steps} step${steps > 1 ? "s" : ""}.${shown}` : "");
    rowStream.reset();
    if (steps) showOutputs(rowStream.process(numbers), steps);
  } catch (error) {
    say("rows-status", error.message, true);
  }
}

function showOutputs(results, steps) {
  const columns = Array.from({ length: Math.min(outputs, SHOWN_OUTPUTS) }, (_, i) =>
    Float32Array.from({ length: steps }, (_, t) => results[t * outputs + i]),
  );
  const headings = columns.map((_, i) => element("th", labels[i] ?? `output ${i + 1}`));
  for (const [i, heading] of headings.entries()) heading.style.color = COLOURS[i] ?? "";
  const likeliest = labels.length ? [element("th", "likeliest")] : [];
  const rows = [element("tr", element("th", "step"), ...likeliest, ...headings)];
  for (let t = Math.max(0, steps - SHOWN_ROWS); t < steps; t++) {
    const row = results.subarray(t * outputs, (t + 1) * outputs);
    const best = row.reduce((found, value, i) => (value > row[found] ? i : found), 0);
    const values = columns.map((column) => Number(column[t].toPrecision(6)));
    const cells = [t + 1, ...likeliest.map(() => labels[best]), ...values];
    rows.push(element("tr", ...cells.map((cell) => element("td", cell))));
  }
  byId("table").replaceChildren(...rows);
  byId("results").hidden = false;
  plot(byId("chart"), columns.slice(0, COLOURS.length), COLOURS);
}

/** Waves around the values that the model was trained on. */
function makeUpRows() {
  const value = (t, i) => {
    if (tokens) return Math.floor(Math.random() * tokens);
    const [centre, spread] = MODEL.scaling?.[i] ?? [0, 0.5];
    const decimals = Math.min(20, Math.max(0, 2 - Math.floor(Math.log10(spread))));
    return (centre + spread * Math.sin(t / (4 + 3 * i))).toFixed(decimals);
  };
  const row = (t) => Array.from({ length: inputs }, (_, i) => value(t, i)).join(", ");
  byId("rows").value = Array.from({ length: 100 }, (_, t) => row(t)).join("\n");
  showRows();
}

byId("rows").addEventListener("input", showRows);
byId("example").addEventListener("click", makeUpRows);
