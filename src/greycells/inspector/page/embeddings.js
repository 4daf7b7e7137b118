// The map of tokens, its search, and a token's neighbours.
import { data } from "./data.js";
import {
  button,
  byId,
  html,
  largest,
  nearest,
  onResize,
  range,
  refill,
  smallest,
  svg,
  visible,
} from "./dom.js";
import { state } from "./state.js";

const [MOST_LABELS, MOST_MATCHES, MAP_MARGIN] = [150, 6, 30];

const shownAs = (token) => visible(data.embeddings.labels[token], 16);

function mapPlaces(width, height) {
  const { points } = data.embeddings;
  const [xs, ys] = [width, height].map((size, axis) => {
    const values = range(points.rows).map((token) => points.row(token)[axis]);
    const [low, high] = [smallest(values), largest(values)];
    return values.map(
      (v) => MAP_MARGIN + ((v - low) / (high - low) || 0) * (size - 2 * MAP_MARGIN),
    );
  });
  return xs.map((x, token) => ({ x, y: ys[token] }));
}

// As many labels as do not collide, the first given having the first claim.
function mapLabels(tokens, places, width, classOf) {
  const boxes = [];
  for (const token of new Set(tokens)) {
    const half = 4 * shownAs(token).length + 2;
    const [x, y] = [Math.max(half, Math.min(width - half, places[token].x)), places[token].y - 9];
    const isClear = boxes.every((b) => Math.abs(b.x - x) > b.half + half || Math.abs(b.y - y) > 14);
    if (isClear) boxes.push({ token, x, y, half });
    if (boxes.length === MOST_LABELS) break;
  }
  return boxes
    .reverse()
    .map(({ token, x, y }) => svg("text", { class: classOf(token), x, y }, shownAs(token)));
}

export function showEmbeddings() {
  if (!data.embeddings) return;
  const { labels, points, neighbours, distances, vocabulary } = data.embeddings;
  const [host, search] = [byId("map"), byId("search")];
  const mapped = range(points.rows);
  const read = data.inputs[0].tokens.slice(state.places[0]).find((token) => /\p{L}/u.test(token));
  let chosen = Math.max(0, labels.slice(0, points.rows).indexOf(read));

  function draw() {
    const width = host.clientWidth;
    const height = Math.min(460, width);
    const places = mapPlaces(width, height);
    const near = neighbours[chosen].filter((token) => token < points.rows);
    const dots = (tokens, name) =>
      svg("path", {
        class: name,
        d: tokens.map((t) => `M${places[t].x} ${places[t].y}h0`).join(""),
      });
    const from = `M${places[chosen].x} ${places[chosen].y}`;
    const click = (event) => {
      const { left, top } = host.getBoundingClientRect();
      pick(
        nearest(
          places.map(({ x, y }) => Math.hypot(left + x - event.clientX, top + y - event.clientY)),
          0,
        ),
      );
    };
    const classOf = (token) => (token === chosen ? "chosen" : near.includes(token) ? "near" : "");
    host.replaceChildren(
      svg(
        "svg",
        { height, click, role: "img", "aria-label": "The map of tokens" },
        dots(mapped, "dots"),
        svg("path", {
          class: "rays",
          d: near.map((t) => `${from}L${places[t].x} ${places[t].y}`).join(""),
        }),
        dots(near, "dots near"),
        dots([chosen], "dots chosen"),
        mapLabels([chosen, ...near, ...mapped], places, width, classOf),
      ),
    );
    byId("neighbours-title").textContent = `Nearest to “${shownAs(chosen)}”`;
    const listed = neighbours[chosen].map((token, i) => {
      const attributes = { disabled: token < points.rows ? undefined : "" };
      const distance = html("span", {}, distances.row(chosen)[i].toFixed(3));
      return button(() => pick(token), attributes, html("code", {}, shownAs(token)), distance);
    });
    refill(byId("neighbours"), listed);
  }

  function pick(token) {
    chosen = token;
    draw();
  }

  search.addEventListener("input", () => {
    // Both as they are shown, so that a space and the symbol for it find the same tokens.
    const [wanted, ...shown] = [search.value, ...labels].map((text) => visible(text, Infinity));
    const rank = (token) => shown[token].length - (labels[token].trim() === wanted ? 99 : 0);
    const found = mapped.filter(
      (token) => wanted && shown[token].toLowerCase().includes(wanted.toLowerCase()),
    );
    const best = found.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_MATCHES);
    const choices = best.map((token) =>
      button(() => pick(token), {}, html("code", {}, shownAs(token))),
    );
    byId("matches").replaceChildren(
      ...(wanted && !best.length ? ["No token on the map has that."] : choices),
    );
    if (best.length) pick(best[0]);
  });
  const scope = data.embeddings.of_input
    ? "This model keeps no list of words, so the map has those of the input."
    : points.rows < vocabulary && `The map has ${points.rows} of the ${vocabulary} tokens.`;
  byId("map-note").textContent = `The figures are cosine distances. ${scope || ""}`;
  draw();
  onResize(host, draw);
}
