// The input, as tokens that can be coloured, clicked and dragged across.
import { tint, UNDER_TEXT } from "./colour.js";
import { data } from "./data.js";
import { html } from "./dom.js";
import { choosePlace } from "./state.js";

// `pick(step, event)` follows a click or a tap, and `drag(step)`, if given, a drag.
export class TokenText {
  constructor(host, { tokens, style }, { label, pick, drag, under }) {
    const parts = [];
    this.tokens = tokens.map((token, step) => {
      const shown = token.replaceAll("\n", "↵");
      const own = html("span", { class: token.trim() ? undefined : "blank" }, shown);
      if (under) own.append(html("small", {}, under[step]));
      own.step = step;
      parts.push(own, token.includes("\n") && style === "running" ? html("br") : null);
      return own;
    });
    const attributes = {
      class: `text ${style}${drag ? " draggable" : ""}`,
      tabindex: 0,
      role: "group",
    };
    this.box = html("div", { ...attributes, "aria-label": label }, parts);
    this.colours = [];
    this.marks = new Map();
    host.replaceChildren(this.box);

    // A finger's events all go to where it came down, so the token is found by its place.
    const stepAt = ({ clientX, clientY }) =>
      document
        .elementsFromPoint(clientX, clientY)
        .find((element) => element.parentNode === this.box)?.step;
    let latest;
    this.box.addEventListener("pointerdown", (event) => {
      latest = stepAt(event);
      if (latest !== undefined) pick(latest, event);
    });
    this.box.addEventListener("pointermove", (event) => {
      const step = drag && event.buttons === 1 ? stepAt(event) : undefined;
      if (step === latest || step === undefined) return;
      latest = step;
      drag(step);
    });
  }

  // `share(step)` is from -1 to 1.
  paint(share) {
    this.tokens.forEach((token, step) => {
      const own = share(step);
      const colour = own ? tint(own, UNDER_TEXT) : "";
      if (colour !== this.colours[step]) token.style.backgroundColor = colour;
      this.colours[step] = colour;
    });
  }

  mark(name, isMarked) {
    const before = this.marks.get(name) ?? [];
    const now = this.tokens.map((_, step) => isMarked(step));
    this.tokens.forEach((token, step) => {
      if (now[step] !== Boolean(before[step])) token.classList.toggle(name, now[step]);
    });
    this.marks.set(name, now);
  }

  point(step) {
    this.current?.classList.remove("current");
    this.current = this.tokens[step];
    this.current?.classList.add("current");
    // By the next frame every view has drawn, so the page is laid out only once.
    requestAnimationFrame(() => {
      const { scrollTop, clientHeight } = this.box;
      const top = this.current?.offsetTop;
      if (top < scrollTop || top > scrollTop + clientHeight - 28) {
        this.box.scrollTop = top - clientHeight / 2;
      }
    });
  }
}

// One of the network's inputs, whichever layer is chosen.
export const inputText = (host, input, options) =>
  new TokenText(host, data.inputs[input], { ...options, pick: (step) => choosePlace(input, step) });
