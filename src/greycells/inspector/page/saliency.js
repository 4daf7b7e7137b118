// How much each step of an input mattered to one prediction.
import { Chart, stepAxis } from "./chart.js";
import { colourKey, UNDER_TEXT } from "./colour.js";
import { data } from "./data.js";
import { byId, html, largest, nearest, range } from "./dom.js";
import { choosePlace, follow, state } from "./state.js";
import { inputText } from "./text.js";

function showOne(found) {
  const { input, names, first, sizes, measure, signed } = found;
  const [follows, steps] = found.made_at ?? [];
  const [title, key, note] = [html("h3"), html("div"), html("p", { class: "caption" })];
  const options = steps ? [] : names.map((name) => html("option", {}, name));
  const picker = html("select", { "aria-label": "Prediction", change: draw }, options);
  const [words, plot] = [html("div"), html("div", { class: "plot" })];
  const bar = html("div", { class: "bar" }, title, !steps && picker, key);
  byId("saliency").append(html("div", { class: "card" }, bar, words, plot, note));
  const text = inputText(words, input, { label: "The input, coloured by its saliency" });
  const chart = new Chart(plot, "Saliency by step", 170);
  const where = data.inputs.length > 1 ? ` in the ${data.inputs[input].name}` : "";

  function draw() {
    const index = steps ? nearest(steps, state.places[follows]) : picker.selectedIndex;
    const start = Math.max(0, first[index]);
    const own = sizes.row(index).subarray(start - first[index]);
    const peak = largest(own.map(Math.abs));
    const madeHere = follows === input ? steps[index] : undefined;
    text.paint((step) => own[step - start] / peak);
    text.mark("unmeasured", (step) => step < start || step >= start + own.length);
    text.point(madeHere ?? state.places[input]);
    // In a causal network nothing after the prediction matters, so the axis ends there.
    const last = Math.max(
      own.findLastIndex((size) => size > 0),
      madeHere === undefined ? own.length : madeHere - start,
    );
    const ys = own.subarray(0, last + 1);
    chart.show({
      series: [{ name: "saliency", xs: range(ys.length, start), ys, bars: true }],
      include: [0],
      ...stepAxis(data.inputs[input]),
      yLabel: measure,
      marker: state.places[input],
      pick: (step) => choosePlace(input, step),
    });
    title.textContent = `What mattered${where} to ${steps ? names[index] : ""}`;
    key.replaceChildren(colourKey(signed ? -peak : 0, peak, UNDER_TEXT));
    const how = `This prediction is made at step ${steps?.[index]} of the ${data.inputs[follows]?.name}; choose another step to see its own.`;
    note.textContent = [steps && how, found.note].join(" ");
  }
  follow(["places"], draw);
}

export function showSaliency() {
  data.saliency.forEach(showOne);
}
