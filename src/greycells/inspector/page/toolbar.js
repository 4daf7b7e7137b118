// The controls that every view follows, and their keys.
import { data, layers } from "./data.js";
import { byId, html, isText, visible } from "./dom.js";
import { choose, follow, state, stretchTo } from "./state.js";

export function showToolbar() {
  const [layer, unit, step] = ["layer", "unit", "step"].map(byId);
  const title = ({ trace, name }) => {
    if (!trace.cell) return trace.name;
    return data.traces.length > 1 ? `${trace.name}: ${name}` : name.slice(6);
  };
  layer.append(...layers.map((each) => html("option", {}, title(each))));
  layer.addEventListener("change", () => choose({ layer: layers[layer.selectedIndex] }));
  unit.addEventListener("input", () => unit.value && choose({ unit: Math.round(unit.value) }));
  unit.addEventListener("change", () => {
    unit.value = state.unit;
  });
  step.addEventListener("input", () => choose({ step: step.valueAsNumber }));
  byId("previous").addEventListener("click", () => choose({ step: state.step - 1 }));
  byId("next").addEventListener("click", () => choose({ step: state.step + 1 }));
  document.addEventListener("keydown", onKey);

  // In a notebook's frame, a plain link to a fragment would load the notebook itself.
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const section = byId(link.getAttribute("href").slice(1));
      section.focus({ preventScroll: true });
      section.scrollIntoView();
    });
  }

  follow(["layer", "signal", "unit", "step"], () => {
    const { tokens, style } = state.layer.trace;
    layer.selectedIndex = layers.indexOf(state.layer);
    Object.assign(unit, { max: state.signal.units - 1, value: state.unit });
    Object.assign(step, { max: tokens.length - 1, value: state.step });
    const before = tokens.slice(Math.max(0, state.step - 16), state.step);
    const context = isText(style) ? before.join(style === "words" ? " " : "") : "";
    document.body.classList.toggle("has-cell", Boolean(state.layer.trace.cell));
    byId("position").replaceChildren(
      html("span", {}, `${state.step} / ${tokens.length - 1}`),
      html("code", { class: "context" }, context.replaceAll("\n", "↵")),
      html("code", {}, visible(tokens[state.step], style === "dates" ? 16 : 10)),
    );
  });
}

function onKey(event) {
  const { target } = event;
  const scrollsSideways =
    target.matches(".scrolls, .equations") && target.scrollWidth > target.clientWidth;
  // A list keeps the up and down keys, and leaves these to the steps.
  if (scrollsSideways || target.matches("input:not([type=checkbox])")) return;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const ends = target.matches(".text, #heat") ? { Home: 0, End: Infinity } : {};
  const step = { ArrowLeft: state.step - 1, ArrowRight: state.step + 1, ...ends }[event.key];
  if (event.key === "Escape") choose({ span: null });
  if (step === undefined) return;
  event.preventDefault();
  if (event.shiftKey) stretchTo(step);
  else choose(target.matches("#unit-text .text") ? { step, span: null } : { step });
}
