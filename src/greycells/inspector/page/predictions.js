// What the model answered, in the picture that suits its task.
import { Chart, stepAxis } from "./chart.js";
import { showSuccessors, showTags } from "./choices.js";
import { colourKey, tint } from "./colour.js";
import { data } from "./data.js";
import { byId, figure, html, percent, range, visible } from "./dom.js";
import { choose, follow, state } from "./state.js";

function showLines(host, { kind, steps, names, values, total }) {
  const { tokens } = data.strands[0];
  const series = names.map((name, index) => ({
    name,
    xs: steps,
    ys: steps.map((_, row) => values.row(row)[index]),
  }));
  const shares = {
    include: [0, 1],
    valueFormat: percent,
    yFormat: (y) => `${Math.round(100 * y)}%`,
  };
  const options = {
    series,
    ...stepAxis(data.strands[0]),
    pick: (step) => choose({ step }),
    ...(kind === "classes" ? shares : {}),
  };
  const chart = new Chart(host.appendChild(html("div")), "The answers, by step", 300);
  chart.show(options);
  follow(["step"], () => {
    options.marker = state.step;
    chart.read(state.step);
  });
  const notes = [
    names.length < total && `Only ${names.length} of the ${total} lines are drawn.`,
    steps.length < tokens.length && `The model was asked at ${steps.length} of the steps.`,
  ];
  host.append(html("p", { class: "caption" }, notes.filter(Boolean).join(" ")));
}

function showForecast(host, { title, dates, history, forecast, low, high }) {
  host.append(html("h3", {}, title));
  new Chart(host.appendChild(html("div")), "The history and the forecast", 320).show({
    series: [
      { name: "history", xs: range(history.length), ys: history },
      { name: "forecast", xs: range(forecast.length, history.length), ys: forecast, low, high },
    ],
    xFormat: (row) => dates[row] ?? "",
    valueFormat: (value) => figure(value, 5),
    marker: history.length,
  });
}

function showAttention(host, { translation, weights }) {
  const source = data.strands[0].tokens;
  const heading = (token, scope) =>
    html("th", { scope }, html("span", {}, visible(token.replace(/^ (?=.)/, ""))));
  const rows = translation.map((token, row) => {
    const squares = Array.from(weights.row(row), (weight) =>
      html(
        "td",
        { style: `background: ${tint(weight)}`, title: percent(weight) },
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
      colourKey(0, 100, 1, "%"),
    ),
    html("div", { class: "scrolls", tabindex: 0, role: "group", "aria-label": "Attention" }, table),
  );
}

export function showPredictions() {
  const pictures = {
    successors: showSuccessors,
    tags: showTags,
    forecast: showForecast,
    attention: showAttention,
  };
  (pictures[data.predictions.kind] ?? showLines)(byId("answers"), data.predictions);
}
