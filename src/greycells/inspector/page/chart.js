// Line and bar charts, drawn at the host's own width.
import {
  clamp,
  figure,
  html,
  largest,
  nearest,
  onResize,
  range,
  smallest,
  svg,
  visible,
} from "./dom.js";

const MARGIN = { right: 14, top: 12, bottom: 40 };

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

// The axis for an input: its words, if there are only a few, or else the steps' numbers.
export function stepAxis({ tokens, style }) {
  const named = style === "words" && tokens.length <= 40;
  return named ? { xFormat: (step) => visible(tokens[step] ?? "", 9) } : { xLabel: "step" };
}

// `show` takes `series`, each with xs and ys, and perhaps a name, `bars`, `dots`, or a band from
// `low` to `high`. The rest is optional: log, include, xLabel, xFormat, yFormat, marker, guides,
// and `pick`, which gets the x that was clicked.
export class Chart {
  constructor(host, label, height = 230) {
    this.plot = svg("svg", { class: "chart", role: "img", "aria-label": label, height });
    this.legend = html("div", { class: "legend" });
    this.height = height;
    host.append(this.legend, this.plot);
    this.width = host.clientWidth;
    onResize(host, () => {
      this.width = host.clientWidth;
      this.show(this.options);
    });
    this.plot.addEventListener("pointermove", (event) => this.read(this.xAt(event)));
    this.plot.addEventListener("pointerleave", () => this.read(this.options.marker));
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
    this.left = log ? 52 : 12 + 8 * Math.max(3, ...ticks.map((tick) => yFormat(tick).length));
    this.across = this.width - this.left - MARGIN.right;
    this.x = (value) => this.left + ((value - first) / (last - first)) * this.across;
    const atLevel = (value) => MARGIN.top + ((top - value) / (top - bottom)) * up;
    this.y = (value) => atLevel(level(value));

    const rule = (y, name) =>
      svg("line", { class: name, x1: this.left, x2: this.x(last), y1: y, y2: y });
    this.cursor = svg("line", { class: "cursor", y1: MARGIN.top, y2: MARGIN.top + up });
    this.plot.replaceChildren(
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

  xAxis() {
    const { xLabel = "", xFormat = (value) => figure(value, 6) } = this.options;
    const [first, last] = this.domain;
    const samples = range(9).map((i) =>
      xFormat(Math.floor(first + 0.5 + ((last - first - 0.5) * i) / 8)),
    );
    const room = 8 * largest(samples.map((label) => label.length));
    const y = this.height - MARGIN.bottom + 17;
    return [
      ...roundTicks(first, last, Math.max(2, this.across / (room + 30)), 1).map((tick) => {
        const x = clamp(this.x(tick), room / 2, this.width - room / 2);
        return svg("text", { class: "middle", x, y }, xFormat(tick));
      }),
      svg("text", { class: "middle", x: this.left + this.across / 2, y: y + 19 }, xLabel),
    ];
  }

  marks({ xs, ys, low, high, bars, dots }, index) {
    const point = (values, i) => `${this.x(xs[i]).toFixed(1)} ${this.y(values[i]).toFixed(1)}`;
    const known = range(xs.length).filter((i) => Number.isFinite(this.y(ys[i])));
    const group = svg("g", { class: `series-${index % 6}` });
    if (bars) {
      const width = clamp(0.8 * (this.x(1) - this.x(0)), 1, 40);
      const d = known.map((i) => `M${point(ys, i)}V${this.y(0)}`).join("");
      group.append(svg("path", { class: "bars", d, "stroke-width": width }));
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
    const { series, valueFormat = figure } = this.options;
    const inside = at >= this.domain[0] && at <= this.domain[1];
    this.cursor.setAttribute("transform", `translate(${inside ? this.x(at) : -10})`);
    const entries = series.map(({ name, xs, ys, bars }, index) => {
      const has = inside && at >= xs[0] && at <= xs.at(-1);
      const swatch = svg(
        "svg",
        { class: `series-${index % 6}` },
        bars
          ? svg("rect", { x: 12, width: 10, height: 10, rx: 2 })
          : svg("path", { class: "line", d: "M1 5H23" }),
      );
      return html("span", {}, swatch, name, html("b", {}, has && valueFormat(ys[nearest(xs, at)])));
    });
    this.legend.replaceChildren(...entries);
  }
}
