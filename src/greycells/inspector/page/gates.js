// The choice of a gate or state, and the input coloured by one of its units.
import { decimals } from "./cell.js";
import { colourKey, UNDER_TEXT } from "./colour.js";
import { button, byId, html, refill } from "./dom.js";
import { choose, follow, state, stretchTo } from "./state.js";
import { TokenText } from "./text.js";

export function showGates() {
  let text;
  let trace;
  follow(["signal"], () => {
    const choices = [...state.layer.signals.values()].map((signal) =>
      button(() => choose({ signal }), { "aria-pressed": signal === state.signal }, signal.name),
    );
    refill(byId("signals"), choices);
    if (trace === state.layer.trace) return;
    trace = state.layer.trace;
    const label = "The input, coloured by the chosen unit. Shift and the arrows select a span.";
    const pick = (step, event) => (event.shiftKey ? stretchTo(step) : choose({ step, span: null }));
    text = new TokenText(byId("unit-text"), trace, { label, pick, drag: stretchTo });
  });

  follow(["signal", "unit"], () => {
    const { signal, unit } = state;
    const peak = Math.max(-signal.low[unit], signal.high[unit]);
    const [low, high] = signal.signed ? [-peak, peak] : [signal.low[unit], signal.high[unit]];
    const zero = Math.max(low, 0);
    text.paint((step) => (signal.at(step, unit) - zero) / (high - zero));
    byId("unit-key").replaceChildren(colourKey(low, high, UNDER_TEXT));
  });

  follow(["signal", "unit", "step"], () => {
    const { signal, unit, step } = state;
    text.point(step);
    const value = html("output", { id: "unit-value" }, decimals(signal.at(step, unit)));
    byId("unit-title").replaceChildren(`Unit ${unit} of ${signal.name}`, value);
  });

  follow(["span"], () => {
    text.mark("selected", (step) => step >= state.span?.first && step <= state.span?.last);
  });
}
