// Blue against orange, which colour-blind readers tell apart. Values are drawn as opacity over
// the page, so that one scale suits the light theme and the dark.
import { clamp, figure, html } from "./dom.js";

export const NEGATIVE = [30, 120, 230];
export const POSITIVE = [240, 120, 10];

export const UNDER_TEXT = 0.68;

// For a share from -1 to 1.
export function tint(share, strongest = 1) {
  const opacity = strongest * clamp(Math.abs(share) || 0, 0, 1);
  return `rgb(${(share < 0 ? NEGATIVE : POSITIVE).join(" ")} / ${opacity.toFixed(2)})`;
}

export function colourKey(low, high, strongest = 1, unit = "") {
  const stops = [low < 0 ? -1 : 0, 0, 1].slice(low < 0 ? 0 : 1).map((s) => tint(s, strongest));
  const ramp = html("i", { style: `background: linear-gradient(90deg, ${stops.join()})` });
  return html("span", { class: "key" }, figure(low, 2), ramp, `${figure(high, 2)}${unit}`);
}
