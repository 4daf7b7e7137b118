// What is left of one changed input: by distance, and unit by unit.
import { Chart } from "./chart.js";
import { button, byId, html, largest, nearest, range, refill, visible } from "./dom.js";
import { choose, follow, state } from "./state.js";

export function showFading() {
  const chart = new Chart(byId("fading"), "The effect of one changed input, by distance");
  follow(["layer", "step"], () => {
    const { tokens, layers, fading, cell } = state.layer.trace;
    if (!cell) return;
    const index = nearest(fading.places, state.step);
    const [place, donor] = [fading.places[index], fading.donors[index]];
    const rows = layers.map(({ effects }) => effects.row(index).filter(Number.isFinite));
    // Leave out the tail that would lie flat on the axis.
    const ends = rows.map((row) => {
      const least = largest(row) / 200;
      return row.findLastIndex((size) => size > least);
    });
    const series = layers.map(({ name }, layer) => {
      const ys = rows[layer].subarray(0, Math.max(16, largest(ends) + 4));
      return { name, xs: range(ys.length), ys };
    });
    const yLabel = `change in ${cell.states[0].name}`;
    chart.show({ series, include: [0], xLabel: "steps since the change", yLabel });
    const change = donor === place ? "had 1 added" : `became “${visible(tokens[donor])}”`;
    const among =
      fading.places.length < tokens.length
        ? `, the nearest of ${fading.places.length} that were tried`
        : "";
    byId("fading-note").textContent =
      `At step ${place}${among}, “${visible(tokens[place])}” ${change}. ` +
      `The lines are how far that moved ${cell.states[0].name}.`;
  });
}

export function showSpans() {
  const chart = new Chart(byId("spans"), "The number of units, by how long they remember");
  follow(["signal", "unit"], () => {
    const { layer, signal, unit } = state;
    if (!layer.trace.cell) return;
    const states = layer.trace.cell.states.map(({ name }) => name);
    const name = states.includes(signal.name) ? signal.name : states[0];
    const spans = layer.spans[name];
    const lasting = (own) => {
      if (spans[own] >= layer.effects.columns) return `${spans[own]}+ steps`;
      return spans[own] === 1 ? "1 step" : `${spans[own]} steps`;
    };
    const counts = range(largest(spans) + 1).map(
      (span) => spans.filter((own) => own === span).length,
    );
    const series = [{ name: `units of ${name}`, xs: range(counts.length), ys: counts, bars: true }];
    chart.show({
      series,
      include: [0],
      whole: true,
      xLabel: "steps remembered",
      yLabel: "units",
      marker: spans[unit],
    });
    byId("spans-note").textContent =
      (unit < spans.length ? `Unit ${unit} remembers for ${lasting(unit)}. ` : "") +
      "A unit has forgotten once its mean change stays below a tenth of its largest; " +
      `${layer.effects.columns} steps were followed. The longest memories:`;
    const longest = range(spans.length).sort((a, b) => spans[b] - spans[a]);
    const choices = longest.slice(0, 3).map((own) => {
      const pick = () => choose({ signal: layer.signals.get(name), unit: own });
      return button(
        pick,
        { "aria-pressed": own === unit },
        `unit ${own}`,
        html("small", {}, lasting(own)),
      );
    });
    refill(byId("longest"), choices);
  });
}
