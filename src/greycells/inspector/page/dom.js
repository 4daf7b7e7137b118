// Making elements and labels. Strings only ever become text nodes, so no token can be markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (click, attributes, ...children) =>
  html("button", { type: "button", click, ...attributes }, ...children);

// Replace the children, and keep the keyboard's place among them.
export function refill(host, children) {
  const focused = [...host.children].indexOf(document.activeElement);
  host.replaceChildren(...children);
  host.children[Math.min(focused, children.length - 1)]?.focus({ preventScroll: true });
}

// Call `draw` now and then whenever the host's width changes.
export function onResize(host, draw) {
  let width = host.clientWidth;
  new ResizeObserver(() => {
    if (width === host.clientWidth) return;
    width = host.clientWidth;
    requestAnimationFrame(draw);
  }).observe(host);
}

export const range = (count, first = 0) => Array.from({ length: count }, (_, i) => first + i);

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

// Of the finite values.
export const largest = (values) =>
  values.filter(Number.isFinite).reduce((a, b) => Math.max(a, b), -Infinity);

export const smallest = (values) => -largest(Array.from(values, (value) => -value));

export function nearest(values, wanted) {
  const gaps = Array.from(values, (value) => Math.abs(value - wanted));
  return gaps.indexOf(smallest(gaps));
}

export function figure(value, digits = 3) {
  if (!Number.isFinite(value)) return value === Infinity ? "∞" : "–";
  const size = Math.abs(value);
  const plain = size === 0 || (size >= 1e-3 && size < 1e6);
  const rounded = size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits));
  return (plain ? String(rounded) : Number(value.toPrecision(digits)).toExponential()).replaceAll(
    "-",
    "−",
  );
}

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export const isText = (style) => style === "running" || style === "words";

// A token on its own, where white space must be seen.
export function visible(token, longest = 24) {
  const shown = [
    ...token
      .replaceAll(" ", "␣")
      .replace(/\n|^\\n$/g, "↵")
      .replaceAll("\t", "⇥"),
  ];
  return shown.length > longest ? `${shown.slice(0, longest - 1).join("")}…` : shown.join("");
}
