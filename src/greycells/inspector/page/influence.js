// How much each input mattered to one prediction.
import { Chart, stepAxis } from "./chart.js";
import { colourKey, UNDER_TEXT } from "./colour.js";
import { data } from "./data.js";
import { byId, html, largest, nearest, range } from "./dom.js";
import { choose, follow, state } from "./state.js";
import { TokenText } from "./text.js";

export function showInfluence() {
  const { quantity, names, steps, first, sizes, limit } = data.influence;
  const label = "The input, coloured by its influence";
  const text = new TokenText(byId("influence-text"), data.strands[0], { label });
  const chart = new Chart(byId("influence-chart"), "Influence by step", 150);
  const picker = byId("prediction");
  picker.hidden = Boolean(steps);
  if (!steps) picker.append(...names.map((name) => html("option", {}, name)));

  function draw() {
    const index = steps ? nearest(steps, state.step) : picker.selectedIndex;
    const start = Math.max(0, first[index]);
    const own = sizes.row(index).subarray(start - first[index]);
    const peak = largest(own);
    text.paint((step) => own[step - start] / peak);
    text.mark("unmeasured", (step) => step < start || step >= start + own.length);
    text.point(steps ? steps[index] : state.step);
    // In a one-way network nothing after the prediction matters, so the axis ends there.
    const last = Math.max(
      own.findLastIndex((size) => size > 0),
      steps ? steps[index] - start : own.length,
    );
    const ys = own.subarray(0, last + 1);
    chart.show({
      series: [{ name: "influence", xs: range(ys.length, start), ys, bars: true }],
      include: [0],
      ...stepAxis(data.strands[0]),
      marker: state.step,
      pick: (step) => choose({ step }),
    });
    byId("influence-title").textContent = `What mattered to ${steps ? names[index] : ""}`;
    byId("influence-key").replaceChildren(colourKey(0, peak, UNDER_TEXT));
    byId("influence-note").textContent = [
      steps &&
        `Click the input to pick the prediction made there; this one is at step ${steps[index]}.`,
      `An input's influence is the size of the gradient that it gets from ${quantity} the prediction.`,
      limit,
    ].join(" ");
  }
  follow(["step"], draw);
  picker.addEventListener("change", draw);
}
