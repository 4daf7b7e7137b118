// Place a cell's shapes in columns, left to right, so that few wires cross and none meets a shape.
import { largest, range } from "./dom.js";

export const BOX = { width: 124, height: 58 };
export const CIRCLE = { width: 36, height: 36 };
const GAP = { x: 50, y: 18 };

const mean = (values) => values.reduce((a, b) => a + b, 0) / values.length;

// Each wire joins neighbouring columns: a longer one passes through points that hold it a lane.
function connect(shapes) {
  const places = [];
  const wires = [];
  const points = [];
  const join = (from, to, learned) => {
    wires.push({ from, to, learned });
    from.after.push(to);
    to.before.push(from);
  };
  const place = (column, size) => ({ column, ...size, before: [], after: [], lanes: new Map() });
  for (const shape of shapes) {
    const isSource = shape.role === "input" || shape.role === "old";
    const column = isSource ? 0 : 1 + Math.max(0, ...shape.from.map(([i]) => places[i].column));
    const own = { ...place(column, shape.role === "operation" ? CIRCLE : BOX), shape };
    places.push(own);
    for (const [index, learned] of shape.from) {
      let from = places[index];
      while (from.column < column - 1) {
        if (!from.lanes.has(learned)) {
          from.lanes.set(learned, place(from.column + 1, { width: 0, height: 0 }));
          points.push(from.lanes.get(learned));
          join(from, points.at(-1), learned);
        }
        from = from.lanes.get(learned);
      }
      join(from, own, learned);
    }
  }
  return { places, points, wires };
}

// Move each place level with its neighbours, as far as the others in its column allow.
function settle(column, side) {
  for (const place of column) {
    place.wanted = place[side].length ? mean(place[side].map((other) => other.y)) : place.y;
  }
  column.sort((a, b) => a.wanted - b.wanted);
  const runs = [];
  let offset = 0;
  for (const place of column) {
    place.offset = offset + place.height / 2;
    offset += place.height + GAP.y;
    runs.push([place]);
    const top = (run) => mean(run.map((each) => each.wanted - each.offset));
    while (runs.length > 1 && top(runs.at(-2)) > top(runs.at(-1)))
      runs.push(runs.splice(-2).flat());
    for (const each of runs.at(-1)) each.y = top(runs.at(-1)) + each.offset;
  }
}

export function layOut(shapes) {
  const { places, points, wires } = connect(shapes);
  const all = [...places, ...points];
  const columns = range(1 + largest(all.map((place) => place.column))).map((index) =>
    all.filter((place) => place.column === index),
  );
  let left = 4;
  for (const column of columns) {
    const width = largest(column.map((place) => place.width));
    column.forEach((place, row) => {
      Object.assign(place, { x: left + width / 2, y: 80 * row, width: place.width || width });
    });
    left += width + GAP.x;
  }
  for (const _ of range(4)) {
    for (const column of columns.toReversed()) settle(column, "after");
    for (const column of columns) settle(column, "before");
  }
  const top = -largest(all.map((place) => place.height / 2 - place.y)) - 4;
  for (const place of all) place.y -= top;
  const height = largest(all.map((place) => place.y + place.height / 2)) + 4;
  return { places, wires, width: left - GAP.x + 4, height };
}
