// Predictions that are a choice at every step: of the next token, or of a tag.
import { colourKey, UNDER_TEXT } from "./colour.js";
import { data } from "./data.js";
import { figure, html, percent, visible } from "./dom.js";
import { follow, state } from "./state.js";
import { inputText } from "./text.js";

const MOST_SURPRISE = 6; // nats, at which the colour is full

function chance(label, share, isActual) {
  return html(
    "div",
    { class: isActual ? "chance actual" : "chance" },
    html("code", {}, visible(label, 12)),
    html("span", { class: "track" }, html("i", { style: `width: ${100 * share}%` })),
    html("output", {}, percent(share)),
  );
}

// The text on the left, and on the right the bars for the chosen step.
function panels(host, heading, key, options) {
  const [left, title, bars] = [html("div"), html("h3"), html("div", { id: "chances" })];
  const side = html("div", {}, title, bars);
  host.classList.add("aside");
  host.append(
    html("div", {}, html("div", { class: "bar" }, html("h3", {}, heading), key), left),
    side,
  );
  return { text: inputText(left, 0, options), title, bars, side };
}

export function showSuccessors(host, found) {
  const { surprise, labels, successors, gaps, actual, temperatures, costs } = found;
  const key = colourKey(0, MOST_SURPRISE, UNDER_TEXT, " nats");
  const label = "The text, coloured by surprise";
  const { text, title, bars, side } = panels(host, "Surprise", key, { label });
  text.paint((step) => surprise[step - 1] / MOST_SURPRISE);

  // The slider's first stop is 0, where the likeliest token is always taken.
  const stops = { min: 0, max: temperatures.length, value: 1 + temperatures.indexOf(1) };
  const slider = html("input", { id: "temperature", type: "range", ...stops, input: draw });
  const [degrees, note] = [html("output"), html("p", { id: "surprise", class: "caption" })];
  side.append(html("label", { class: "temperature" }, "Temperature", slider, degrees), note);

  function draw() {
    const [step] = state.places;
    const stop = slider.valueAsNumber - 1;
    const share = (gap) =>
      stop < 0 ? Number(gap === 0) : Math.exp(gap / temperatures[stop] - costs.row(step)[stop]);
    const listed = [...successors.row(step)].map((token, i) => [token, gaps.row(step)[i]]);
    if (step < actual.length && !successors.row(step).includes(actual[step])) {
      listed[listed.length - 1] = [actual[step], found.actual_gaps[step]];
    }
    bars.replaceChildren(
      ...listed.map(([token, gap]) => chance(labels[token], share(gap), token === actual[step])),
    );
    text.point(step);
    title.textContent = `After “${visible(data.inputs[0].tokens[step])}”`;
    degrees.value = temperatures[stop] ?? 0;
    slider.setAttribute("aria-valuetext", degrees.value);
    note.textContent =
      step < actual.length
        ? `“${visible(labels[actual[step]])}” came next, a surprise of ${figure(surprise[step])} nats.`
        : "The text ends here.";
  }
  follow(["places"], draw);
}

export function showTags(host, { tags, labels, rivals, probabilities }) {
  const options = { label: "The words and their tags, coloured by uncertainty", under: tags };
  const { text, title, bars } = panels(
    host,
    "Tags, and their uncertainty",
    colourKey(0, 1, UNDER_TEXT),
    options,
  );
  const isChosen = (step) => (tag) => labels[tag] === tags[step];
  text.paint((step) => 1 - (probabilities.row(step)[rivals[step].findIndex(isChosen(step))] ?? 0));
  follow(["places"], () => {
    const [step] = state.places;
    text.point(step);
    title.textContent = `For “${visible(data.inputs[0].tokens[step])}”`;
    const shares = probabilities.row(step);
    bars.replaceChildren(
      ...rivals[step].map((tag, i) => chance(labels[tag], shares[i], isChosen(step)(tag))),
    );
  });
}
