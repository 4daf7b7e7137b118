// The input, as tokens that can be coloured, clicked and dragged across.
import { tint, UNDER_TEXT } from "./colour.js";
import { html } from "./dom.js";
import { choose, stretchTo } from "./state.js";

export class TokenText {
  constructor(host, strand, { label, spans = false, under } = {}) {
    const parts = [];
    this.tokens = strand.tokens.map((token, step) => {
      const shown = token.replaceAll("\n", "↵");
      const own = html("span", { class: token.trim() ? undefined : "blank" }, shown);
      if (under) own.append(html("small", {}, under[step]));
      own.step = step;
      parts.push(own, token.includes("\n") && strand.style === "running" ? html("br") : null);
      return own;
    });
    const attributes = { class: `text ${strand.style}`, tabindex: 0, role: "group" };
    this.box = html("div", { ...attributes, "aria-label": label }, parts);
    this.colours = [];
    this.marks = new Map();
    host.replaceChildren(this.box);

    const stepAt = (event) => event.target.closest(".text > span")?.step;
    this.box.addEventListener("pointerdown", (event) => {
      const step = stepAt(event);
      if (step === undefined) return;
      if (spans && event.shiftKey) stretchTo(step);
      else choose(spans ? { step, span: null } : { step });
    });
    this.box.addEventListener("pointerover", (event) => {
      if (spans && event.buttons === 1 && stepAt(event) !== undefined) stretchTo(stepAt(event));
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
