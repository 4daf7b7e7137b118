// The run's history.
import { Chart } from "./chart.js";
import { data } from "./data.js";
import { byId, percent } from "./dom.js";

function recorded(name, field, options = {}) {
  const entries = data.training.filter((entry) => Number.isFinite(entry[field]));
  return {
    name,
    xs: entries.map(({ step }) => step),
    ys: entries.map((entry) => entry[field]),
    ...options,
  };
}

export function showTraining() {
  if (!data.training.length) return;
  const charts = {
    losses: {
      yLabel: "loss",
      series: [
        recorded("training", "train_loss"),
        recorded("validation", "valid_loss", { dots: true }),
      ],
    },
    rate: {
      series: [recorded("learning rate", "learning_rate")],
      include: [0],
      yLabel: "learning rate",
    },
    norm: {
      series: [recorded("before clipping", "gradient_norm")],
      include: [0],
      yLabel: "gradient norm",
    },
    clipped: {
      series: [recorded("share of the steps", "clipped")],
      include: [0, 1],
      yLabel: "steps clipped",
      yFormat: (share) => `${Math.round(100 * share)}%`,
      valueFormat: percent,
    },
  };
  for (const [id, options] of Object.entries(charts)) {
    const chart = new Chart(byId(id), byId(id).previousElementSibling.textContent, 200);
    chart.show({ ...options, xLabel: "training step", marker: data.training.at(-1).step });
  }
}
