// Line and bar charts, drawn at the host's own width.
import {
  clamp,
  figure,
  html,
  isText,
  largest,
  nearest,
  onResize,
  range,
  smallest,
  svg,
  visible,
} from "./dom.js";

const MARGIN = { right: 14, top: 12, bottom: 40, title: 18 };
const [LETTER, SLANTED] = [7.5, 11]; // pixels across, for a letter and for a slanted word

export function roundGap(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((n) => n * power >= rough * 0.999);
}

function roundTicks(low, high, count, least = 0) {
  const gap = Math.max(least, roundGap((high - low) / count));
  const first = Math.ceil(low / gap - 1e-9);
  return range(Math.floor(high / gap + 1e-9) - first + 1, first).map((n) => n * gap);
}

function extent(values, least) {
  const [low, high] = values.some(Number.isFinite) ? [smallest(values), largest(values)] : [0, 1];
  return high > low ? [low, high] : [low, low + Math.max(least, Math.abs(low) / 100)];
}

const powerOfTen = (exponent) =>
  exponent ? ["10", svg("tspan", { dy: -5, class: "exponent" }, figure(exponent))] : "1";

export const STEP_NAMES = { words: "word", running: "token", dates: "time", numbers: "step" };

// The axis for an input, whose steps have labels.
export const stepAxis = ({ tokens, style }) => ({
  labels: style === "numbers" ? undefined : tokens,
  style,
  xLabel: STEP_NAMES[style],
});

// `show` takes `series`, each with xs and ys, and perhaps a name, `bars`, `dots`, or a band from
// `low` to `high`; and the axes' titles, xLabel and yLabel. The rest is optional: log, include,
// labels, style, yFormat, marker, guides, and `pick`, which gets the x that was clicked.
export class Chart {
  constructor(host, label, height = 230) {
    this.plot = svg("svg", { class: "chart", role: "img", "aria-label": label, height });
    this.legend = html("div", { class: "legend" });
    this.height = height;
    host.append(this.legend, this.plot);
    this.width = host.clientWidth;
    onResize(host, () => {
      this.width = host.clientWidth || this.width;
      if (this.options) this.show(this.options);
    });
    for (const name of ["pointerdown", "pointermove"]) {
      this.plot.addEventListener(name, (event) => this.read(this.xAt(event)));
    }
    // A finger leaves as soon as it is lifted, and what it pointed at should stay.
    this.plot.addEventListener("pointerleave", ({ pointerType }) => {
      if (pointerType !== "touch") this.read(this.options.marker);
    });
    this.plot.addEventListener("click", (event) => this.options.pick?.(this.xAt(event)));
  }

  show(options) {
    this.options = options;
    const { series, log, include = [], guides = [] } = options;
    const level = (value) => (log ? Math.log10(value ?? Number.NaN) : (value ?? Number.NaN));
    const values = series.flatMap(({ ys, low = [], high = [] }) => [...ys, ...low, ...high]);
    const [least, most] = extent([...values, ...include].map(level), 1);
    const room = 0.04 * (most - least);
    const [bottom, top] = [least === 0 && !log ? 0 : least - room, most + room];
    const pad = series[0].bars ? 0.5 : 0;
    const xs = series.flatMap((each) => [...each.xs]);
    this.domain = extent([smallest(xs) - pad, largest(xs) + pad], 1);
    const [first, last] = this.domain;
    const up = this.height - MARGIN.top - MARGIN.bottom;
    const ticks = roundTicks(bottom, top, up / 26, log || options.whole ? 1 : 0);
    const yFormat = options.yFormat ?? (log ? powerOfTen : (value) => figure(value, 6));
    const digits = log ? 5 : Math.max(3, ...ticks.map((tick) => yFormat(tick).length));
    this.left = MARGIN.title + 12 + 8 * digits;
    this.across = this.width - this.left - MARGIN.right;
    this.x = (value) => this.left + ((value - first) / (last - first)) * this.across;
    const atLevel = (value) => MARGIN.top + ((top - value) / (top - bottom)) * up;
    this.y = (value) => atLevel(level(value));

    const rule = (y, name) =>
      svg("line", { class: name, x1: this.left, x2: this.x(last), y1: y, y2: y });
    this.cursor = svg("line", { class: "cursor", y1: MARGIN.top, y2: MARGIN.top + up });
    const upright = `translate(11 ${MARGIN.top + up / 2}) rotate(-90)`;
    this.plot.replaceChildren(
      svg("text", { class: "middle title", transform: upright }, options.yLabel),
      ...ticks.flatMap((tick) => [
        rule(atLevel(tick), "grid"),
        svg("text", { class: "end", x: this.left - 8, y: atLevel(tick) + 4 }, yFormat(tick)),
      ]),
      ...guides.flatMap(({ name, value }) => [
        rule(this.y(value), "guide"),
        svg("text", { x: this.left + 6, y: this.y(value) + (value < 1 ? 15 : -6) }, name),
      ]),
      ...this.xAxis(),
      ...series.map((each, index) => this.marks(each, index)),
      this.cursor,
    );
    this.read(options.marker);
  }

  // Every word, if each has room; or else some of the steps' dates or numbers.
  xAxis() {
    const { labels, style, xLabel } = this.options;
    const [first, last] = this.domain;
    const each = this.across / (last - first);
    const count = isText(style) && each >= LETTER ? Math.floor(last) - Math.ceil(first) + 1 : 0;
    const steps = range(count, Math.ceil(first));
    const y = this.height - MARGIN.bottom + 17;
    const words = steps.map((step) => visible((labels[step] ?? "").replace(/^ (?=.)/, ""), 14));
    const longest = LETTER * largest(words.map((word) => [...word].length));
    const isSlanted = longest > each;
    const isWorded = words.length > 0 && (!isSlanted || each >= SLANTED);
    const extra = isWorded && isSlanted ? 0.9 * longest - 6 : 0;
    this.plot.setAttribute("height", this.height + extra);
    const angle = each < 1.5 * SLANTED ? -90 : -60;
    const word = (step, i) => {
      const x = this.x(step);
      const slanted = {
        class: "end tick",
        transform: `translate(${x + 4} ${y - 6}) rotate(${angle})`,
      };
      return svg("text", isSlanted ? slanted : { class: "middle tick", x, y }, words[i]);
    };
    const title = isText(style) && !isWorded ? `${xLabel} number` : xLabel;
    const place = { x: this.left + this.across / 2, y: y + 19 + extra };
    return [
      ...(isWorded ? steps.map(word) : this.someSteps(y)),
      svg("text", { class: "middle title", ...place }, title),
    ];
  }

  someSteps(y) {
    const { labels, style } = this.options;
    const [first, last] = this.domain;
    const format = (step) => (style === "dates" ? (labels[step] ?? "") : figure(step, 6));
    const room = 8 * Math.max(format(Math.ceil(first)).length, format(Math.floor(last)).length);
    return roundTicks(first, last, Math.max(1, this.across / (room + 30)), 1).map((tick) => {
      const x = clamp(this.x(tick), room / 2, this.width - room / 2);
      return svg("text", { class: "middle tick", x, y }, format(tick));
    });
  }

  marks({ xs, ys, low, high, bars, dots }, index) {
    const point = (values, i) => `${this.x(xs[i]).toFixed(1)} ${this.y(values[i]).toFixed(1)}`;
    const known = range(xs.length).filter((i) => Number.isFinite(this.y(ys[i])));
    const group = svg("g", { class: `series-${index % 6}` });
    if (bars) {
      const width = clamp(0.8 * (this.x(1) - this.x(0)), 1, 40);
      for (const [name, sign] of Object.entries({ bars: 1, "bars negative": -1 })) {
        const own = known.filter((i) => sign * ys[i] > 0);
        const d = own.map((i) => `M${point(ys, i)}V${this.y(0)}`).join("");
        group.append(svg("path", { class: name, d, "stroke-width": width }));
      }
      return group;
    }
    if (low) {
      const edge = [
        ...known.map((i) => point(low, i)),
        ...known.toReversed().map((i) => point(high, i)),
      ];
      group.append(svg("path", { class: "band", d: edge.length ? `M${edge.join("L")}` : "" }));
    }
    const d = known.map((i, place) => (known[place - 1] === i - 1 ? "L" : "M") + point(ys, i));
    group.append(svg("path", { class: "line", d: d.join("") }));
    for (const i of dots || known.length < 25 ? known : []) {
      group.append(svg("circle", { cx: this.x(xs[i]), cy: this.y(ys[i]), r: 2.5 }));
    }
    return group;
  }

  xAt(event) {
    const [first, last] = this.domain;
    const offset = event.clientX - this.plot.getBoundingClientRect().left - this.left;
    const x = Math.round(first + (offset / this.across) * (last - first));
    return clamp(x, Math.ceil(first), Math.floor(last));
  }

  // Put the cursor at an x, and each series' value there in the legend.
  read(at) {
    const { series, labels, valueFormat = figure } = this.options;
    const inside = at >= this.domain[0] && at <= this.domain[1];
    this.cursor.setAttribute("transform", `translate(${inside ? this.x(at) : -10})`);
    const entries = series.map(({ name, xs, ys, low, high, bars }, index) => {
      const has = inside && at >= xs[0] && at <= xs.at(-1);
      const swatch = svg(
        "svg",
        { class: `series-${index % 6}` },
        bars
          ? svg("rect", { x: 12, width: 10, height: 10, rx: 2 })
          : svg("path", { class: "line", d: "M1 5H23" }),
      );
      const value = (values) => valueFormat(values[nearest(xs, at)]);
      const band =
        has && low && html("i", { class: "interval" }, `${value(low)} to ${value(high)}`);
      return html("span", {}, swatch, name, html("b", {}, has && value(ys)), band);
    });
    const label = inside && labels?.[at] && html("code", { class: "at" }, visible(labels[at]));
    this.legend.replaceChildren(...entries, label || "");
  }
}
