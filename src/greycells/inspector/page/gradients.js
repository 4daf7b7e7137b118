// The gradient by distance, for every model on the same axes.
import { Chart } from "./chart.js";
import { data } from "./data.js";
import { byId, figure, html, range } from "./dom.js";

export function showGradients() {
  if (!data.gradients.length) return;
  const series = data.gradients.map(({ name, sizes }) => ({
    name,
    xs: range(sizes.length),
    ys: sizes,
  }));
  const guides = [{ name: "vanishing", value: 1e-3 }];
  if (data.gradients.some(({ sizes }) => sizes.some((size) => size > 10))) {
    guides.push({ name: "exploding", value: 1e3 });
  }
  const include = guides.flatMap(({ value }) => [value / 4, value * 4]);
  const chart = new Chart(byId("gradient-chart"), "The gradient by distance, on a log scale", 320);
  chart.show({
    series,
    log: true,
    guides,
    include,
    xLabel: "steps back",
    yLabel: "relative gradient norm",
  });

  const distances = [9, 49, 99];
  const headings = [
    "model",
    ...distances.map((distance) => `${distance} back`),
    "fades after",
    "verdict",
  ];
  const rows = data.gradients.map(({ name, sizes, verdict, fades_at }) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, name),
      distances.map((distance) => html("td", {}, figure(sizes[distance]))),
      html(
        "td",
        { class: "fades" },
        fades_at === null ? `over ${sizes.length - 1} steps` : `${fades_at} steps`,
      ),
      html("td", {}, html("span", { class: `verdict ${verdict}` }, verdict)),
    ),
  );
  const head = headings.map((heading) => html("th", { scope: "col" }, heading));
  byId("verdicts").append(html("thead", {}, html("tr", {}, head)), html("tbody", {}, rows));
}
