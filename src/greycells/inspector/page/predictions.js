// What the model answered, in the picture that suits its task.
import { Chart, stepAxis } from "./chart.js";
import { showSuccessors, showTags } from "./choices.js";
import { colourKey, tint } from "./colour.js";
import { data } from "./data.js";
import { byId, figure, html, percent, range, visible } from "./dom.js";
import { choose, choosePlace, follow, state } from "./state.js";

const UNDER_FIGURES = 0.55; // the strongest tint, on which small figures can be read in both themes

function showLines(host, { kind, steps, names, values, total, input = 0 }) {
  const { tokens } = data.inputs[input];
  const series = names.map((name, index) => ({
    name,
    xs: steps,
    ys: steps.map((_, row) => values.row(row)[index]),
  }));
  const shares = {
    include: [0, 1],
    yLabel: "probability",
    valueFormat: percent,
    yFormat: (y) => `${Math.round(100 * y)}%`,
  };
  const options = {
    series,
    ...stepAxis(data.inputs[input]),
    yLabel: "output",
    pick: (step) => choosePlace(input, step),
    ...(kind === "classes" ? shares : {}),
  };
  const chart = new Chart(host.appendChild(html("div")), "The answers, by step", 300);
  chart.show(options);
  follow(["places"], () => {
    options.marker = state.places[input];
    chart.read(options.marker);
  });
  const notes = [
    names.length < total && `Only ${names.length} of the ${total} lines are drawn.`,
    steps.length < tokens.length && `The model was asked at ${steps.length} of the steps.`,
  ];
  host.append(html("p", { class: "caption" }, notes.filter(Boolean).join(" ")));
}

function showForecast(host, { title, target, dates, history, forecast, low, high, parts }) {
  host.append(html("h3", {}, title));
  new Chart(host.appendChild(html("div")), "The history and the forecast", 320).show({
    series: [
      { name: "history", xs: range(history.length), ys: history },
      { name: "forecast", xs: range(forecast.length, history.length), ys: forecast, low, high },
      ...parts.map(([name, ys]) => ({ name, xs: range(ys.length, dates.length - ys.length), ys })),
    ],
    ...stepAxis({ tokens: dates, style: "dates" }),
    yLabel: target,
    valueFormat: (value) => figure(value, 5),
    marker: history.length,
  });
}

function showAttention(host, { translation, weights }) {
  const source = data.inputs[0].tokens;
  const heading = (token, scope) =>
    html("th", { scope }, html("span", {}, visible(token.replace(/^ (?=.)/, ""))));
  const rows = translation.map((token, row) => {
    const squares = Array.from(weights.row(row), (weight, column) =>
      html(
        "td",
        {
          style: `background: ${tint(weight, UNDER_FIGURES)}`,
          title: percent(weight),
          click: () => choose({ places: [column, row] }),
        },
        weight >= 0.1 && Math.round(100 * weight),
      ),
    );
    return html("tr", {}, heading(token, "row"), squares);
  });
  const head = html(
    "tr",
    {},
    html("td"),
    source.map((token) => heading(token, "col")),
  );
  const table = html(
    "table",
    { id: "attention" },
    html("thead", {}, head),
    html("tbody", {}, rows),
  );
  host.append(
    html(
      "div",
      { class: "bar" },
      html("h3", { id: "translation" }, translation.join("").trim()),
      colourKey(0, 100, UNDER_FIGURES, "%"),
    ),
    html("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": "Attention" }, table),
  );
  follow(["places"], () => {
    const [column, row] = state.places;
    for (const each of table.querySelectorAll(".current")) each.classList.remove("current");
    for (const each of [rows[row], head.children[1 + column]]) each.classList.add("current");
  });
}

function showSeveral(host, { parts }) {
  for (const part of parts) {
    const meaning = part.kind === "estimates" ? ", had the input ended at each step" : "";
    host.append(html("h3", {}, `The ${part.title}${meaning}`));
    showLines(host, part);
  }
}

export function showPredictions() {
  const pictures = {
    successors: showSuccessors,
    tags: showTags,
    forecast: showForecast,
    attention: showAttention,
    several: showSeveral,
  };
  (pictures[data.predictions.kind] ?? showLines)(byId("answers"), data.predictions);
}
