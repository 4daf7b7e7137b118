// What the panels share: finding and making elements, and drawing signals.

export const COLOURS = ["#2b83dc", "#e07b1a", "#12a07a", "#c060a8", "#8b8f97", "#c9a400"];

export const byId = (id) => document.getElementById(id);

/** Strings among the children stay text. */
export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

export function say(id, message, isProblem = false) {
  byId(id).textContent = message;
  byId(id).classList.toggle("problem", isProblem);
}

/** Let the browser draw, and hear the user. */
export const pause = (milliseconds = 0) => new Promise((done) => setTimeout(done, milliseconds));

/** Signals on one scale. Where a pixel covers many steps, it shows their least and greatest. */
export function plot(canvas, signals, colours) {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  Object.assign(canvas, { width, height });
  const low = Math.min(...signals.map((signal) => extremes(signal)[0]));
  const high = Math.max(...signals.map((signal) => extremes(signal)[1]));
  const level = (value) =>
    height * (0.92 - 0.84 * (high > low ? (value - low) / (high - low) : 0.5));
  const pen = canvas.getContext("2d");
  Object.assign(pen, { lineWidth: 1.5 * devicePixelRatio, lineJoin: "round" });
  signals.forEach((signal, index) => {
    const span = Math.ceil(signal.length / width);
    pen.beginPath();
    for (let start = 0; start < signal.length; start += span) {
      const x = (width * start) / Math.max(1, signal.length - 1);
      for (const value of extremes(signal.subarray(start, start + span)))
        pen.lineTo(x, level(value));
    }
    pen.strokeStyle = colours[index];
    pen.stroke();
  });
}

function extremes(signal) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of signal) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}
