// The units that respond to a selected span, and the other places where the chosen one does.
import { decimals } from "./cell.js";
import { button, byId, figure, html, range, refill } from "./dom.js";
import { choose, follow, state } from "./state.js";

const [RESPONDERS, PLACES, CONTEXT, ALIKE] = [8, 5, 14, 0.25];

// Each unit's mean and deviation over some steps, in its own codes.
function moments({ codes, units }, first, last) {
  const [sums, squares] = [new Float64Array(units), new Float64Array(units)];
  for (let at = first * units; at <= last * units; at += units) {
    for (let unit = 0; unit < units; unit++) {
      sums[unit] += codes[at + unit];
      squares[unit] += codes[at + unit] ** 2;
    }
  }
  const means = sums.map((sum) => sum / (last - first + 1));
  const deviations = squares.map(
    (sum, unit) => (sum / (last - first + 1) - means[unit] ** 2) ** 0.5,
  );
  return { means, deviations };
}

// How many deviations each unit's mean over the span lies from its usual one.
function responses(signal, { first, last }) {
  signal.usual ??= moments(signal, 0, signal.steps - 1);
  const { means, deviations } = signal.usual;
  return moments(signal, first, last).means.map(
    (mean, u) => (mean - means[u]) / deviations[u] || 0,
  );
}

const strongestFirst = (scores) =>
  range(scores.length).sort((a, b) => Math.abs(scores[b]) - Math.abs(scores[a]));

// The unit's mean over the span, and the spans of that length where it is most alike, none
// overlapping. Alike is within a share of the way from that mean to the unit's usual one.
function otherPlaces(signal, unit, { first, last }) {
  const length = last - first + 1;
  const totals = [0];
  for (const step of range(signal.steps)) totals.push(totals[step] + signal.at(step, unit));
  const meanFrom = (start) => (totals[start + length] - totals[start]) / length;
  const own = meanFrom(first);
  const gap = (start) => Math.abs(meanFrom(start) - own);
  const widest = ALIKE * Math.abs(own - totals.at(-1) / signal.steps);
  const starts = range(signal.steps - length + 1).filter((start) => gap(start) < widest);
  const taken = [first];
  for (const start of starts.sort((a, b) => gap(a) - gap(b))) {
    const isApart = taken.every((other) => Math.abs(start - other) >= length);
    if (isApart && taken.length <= PLACES) taken.push(start);
  }
  return taken.map((start) => ({ start, end: start + length, mean: meanFrom(start) }));
}

function excerpt({ start, end, mean }) {
  const { tokens, style } = state.layer.trace;
  const [gap, around] = style === "running" ? ["", CONTEXT] : [" ", 2];
  const part = (from, to) => tokens.slice(Math.max(0, from), to).join(gap).replaceAll("\n", "↵");
  const marked = html("mark", {}, part(start, end));
  const quoted = html(
    "code",
    {},
    part(start - around, start),
    gap,
    marked,
    gap,
    part(end, end + around),
  );
  return button(() => choose({ step: start }), {}, quoted, html("span", {}, decimals(mean)));
}

export function showSpan() {
  byId("clear-span").addEventListener("click", () => {
    choose({ span: null });
    document.querySelector("#unit-text .text").focus();
  });
  follow(["span"], () => {
    if (state.span) choose({ unit: strongestFirst(responses(state.signal, state.span))[0] });
  });
  follow(["signal", "unit", "span"], () => {
    const { signal, unit, span } = state;
    byId("span").hidden = !span;
    if (!span) return;
    const scores = responses(signal, span);
    const responders = strongestFirst(scores)
      .slice(0, RESPONDERS)
      .map((own) => {
        const score = html("small", {}, `${scores[own] > 0 ? "+" : ""}${figure(scores[own], 2)}σ`);
        return button(
          () => choose({ unit: own }),
          { "aria-pressed": own === unit },
          `unit ${own}`,
          score,
        );
      });
    refill(byId("responders"), responders);
    const [own, ...places] = otherPlaces(signal, unit, span);
    byId("places-title").textContent =
      `Unit ${unit} is near ${decimals(own.mean)} ${places.length ? "here too" : "nowhere else"}`;
    refill(byId("places"), places.map(excerpt));
  });
}
