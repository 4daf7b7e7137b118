"""The loops of one head's step, written for their exact sizes.

Vectors run along a matrix's rows. A pass takes a few vectors of columns down all the rows, so sums
down the columns stay in registers, and those along the rows are folded four at a time.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from greycells.backends.cpu.code import Code, Variable
from greycells.backends.cpu.prefetching import LINE
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import Lanes, Pointer, Value
from greycells.backends.cpu.vector_math import OPERATIONS
from greycells.graph.heads.program import HeadBuffer, NodeShapes, Shape
from greycells.graph.heads.scheduling import Loop, Schedule, view
from greycells.graph.node import Node, ordered
from greycells.graph.program import Rows

FOLDED = 4  # rows
ABREAST = 4  # vectors
LONG_BODY = 64  # operations; beyond that, vectors abreast only add to the time to compile


class Place(NamedTuple):
    """Where a buffer lies. With a `pitch`, its rows are so far apart, and padded to whole vectors.

    Whatever is in the padding is computed and never used, which is quicker than masking it.
    """

    start: Pointer
    pitch: int | None = None


class Layout:
    """Padded buffers end to end, each from the start of a cache line."""

    def __init__(self, target: Target, buffers: Iterable[HeadBuffer]) -> None:
        self._places: dict[HeadBuffer, tuple[int, int]] = {}
        self.floats = 0
        for buffer in buffers:
            rows, columns = _extent(buffer)
            pitch = columns + -columns % _lanes_for(target, columns)
            self._places[buffer] = self.floats, pitch
            self.floats += rows * pitch + -(rows * pitch) % LINE

    def at(self, memory: Pointer) -> dict[HeadBuffer, Place]:
        return {b: Place(memory + start, pitch) for b, (start, pitch) in self._places.items()}


def write_step(code: Code, schedule: Schedule, places: Mapping[HeadBuffer, Place]) -> None:
    for loop in schedule.loops:
        writer = _LoopWriter(code, loop, schedule.shapes, places)
        if loop.shape[0] > 1:
            writer.matrix()
        else:
            writer.vector()


def copy_buffer(code: Code, buffer: HeadBuffer, out: Place, source: Place) -> None:
    rows, columns = _extent(buffer)
    for row in code.range(0, rows):
        to, start = (place.start + row * (place.pitch or columns) for place in (out, source))
        for block in _blocks(code, columns, ABREAST):
            for lanes in block:
                to[_in(out, lanes)] = start[_in(source, lanes)]


def _extent(buffer: HeadBuffer) -> Shape:
    return buffer.shape if min(buffer.shape) > 1 else (1, buffer.size)


def _in(place: Place, index: Any) -> Any:
    return Lanes(index.start, index.count) if place.pitch and isinstance(index, Lanes) else index


def _lanes_for(target: Target, count: int) -> int:
    return min(target.lanes, max(FOLDED, 1 << (count - 1).bit_length()))


def _blocks(code: Code, count: int, most: int) -> Iterator[list[Lanes]]:
    """Cover so many floats with blocks of vectors: a loop over whole ones, and then the rest."""
    lanes = _lanes_for(code.target, count)
    whole = count - count % (most * lanes)
    for start in code.range(0, whole, most * lanes) if whole else ():
        yield [Lanes(start + i * lanes, lanes) for i in range(most)]
    if whole < count:
        yield [
            Lanes(i, lanes) if i + lanes <= count else code.first(i, code.integer(count), lanes)
            for i in range(whole, count, lanes)
        ]


class _LoopWriter:
    def __init__(
        self, code: Code, loop: Loop, shapes: NodeShapes, places: Mapping[HeadBuffer, Place]
    ) -> None:
        self.code, self.shapes, self.places = code, shapes, places
        self.rows, self.columns = loop.shape
        self.stores = [store for store in loop.stores if store[1].op != "sum"]
        self.sums = {node: out for out, node in loop.stores if node.op == "sum"}
        roots = [*(node for _, node in self.stores), *(node.args[0] for node in self.sums)]
        nodes = ordered(roots, stop=lambda node: view(node) is not None)
        self.views = [node for node in nodes if view(node)]
        self.arithmetic = [node for node in nodes if not view(node)]
        self.zero = code.number(-0.0, _lanes_for(code.target, self.columns))

    def element(self, node: Node, index: Any, row: Value | int = 0) -> tuple[Pointer, Any]:
        """A row of a view, and the index to use in it."""
        found = view(node)
        assert found
        place = self.places[found[0]]
        return place.start + (row * (place.pitch or self.columns) + found[1]), _in(place, index)

    def load(self, node: Node, index: Value | int | Lanes, row: Value | int = 0) -> Value:
        start, index = self.element(node, index, row)
        return start[index]

    def store(
        self, node: Node, index: int | Lanes, value: Value | float, row: Value | int = 0
    ) -> None:
        start, unmasked = self.element(node, index, row)
        start[index if node.op == "slice" else unmasked] = value

    def evaluate(
        self, known: dict[Node, Value], index: Lanes | int, row: Value | int = 0
    ) -> dict[Node, Value]:
        """Do the arithmetic and the stores. Returns each sum's term."""
        values = dict(known)
        for node in self.arithmetic:
            args = [values[arg] for arg in node.args]
            if node.op == "constant":
                values[node] = self.code.number(node.detail)
            elif node.op in ("broadcast", "transpose"):
                values[node] = args[0]
            else:
                values[node] = OPERATIONS[node.op](*args)
        for out, node in self.stores:
            adds = out.op == "load" and (out.detail.shared or out.detail.rows is Rows.TOTAL)
            value = self.load(out, index, row) + values[node] if adds else values[node]
            self.store(out, index, value, row)
        return {node: values[node.args[0]] for node in self.sums}

    def vector(self) -> None:
        scalars = {node: self.load(node, 0) for node in self.views if self.shapes[node] == (1, 1)}
        if self.columns == 1:
            self.evaluate(scalars, 0)
            return
        totals = {node: self.code.variable(self.zero) for node in self.sums}
        for block in _blocks(self.code, self.columns, ABREAST // 2):
            for lanes in block:
                vectors = {n: self.load(n, lanes) for n in self.views if n not in scalars}
                for node, term in self.evaluate(scalars | vectors, lanes).items():
                    totals[node].value += lanes.only(term, 0.0)
        for node, total in totals.items():
            self.store(self.sums[node], 0, total.value.fold(add))

    def matrix(self) -> None:
        code, down = self.code, [node for node in self.sums if node.detail == 0]
        registers = 32 if code.target.lanes == 16 or code.target.is_arm else 16
        most = next((n for n in (ABREAST, 2) if 2 * n * len(down) <= registers), 1)
        most = 1 if len(self.arithmetic) > LONG_BODY else most
        adds = self.columns > most * self.zero.lanes  # each block of columns, to the rows' sums
        for node, out in self.sums.items():
            for top in code.range(0, self.rows, FOLDED) if adds and node.detail else ():
                self.store(out, Lanes(top, FOLDED), 0.0)

        for block in _blocks(code, self.columns, most):
            for_all_rows = [
                {
                    node: self.load(node, lanes if self.shapes[node][1] > 1 else 0)
                    for node in self.views
                    if self.shapes[node][0] == 1
                }
                for lanes in block
            ]
            # Where there are few sums, rows take turns with two of each, to hide the latency.
            turns = range(2 if len(block) * len(down) <= 4 else 1)
            totals = [
                [{node: code.variable(self.zero) for node in down} for _ in block] for _ in turns
            ]
            whole = self.rows - self.rows % FOLDED
            for top in code.range(0, whole, FOLDED) if whole else ():
                self.some_rows(top, FOLDED, block, for_all_rows, totals, adds)
            if whole < self.rows:
                self.some_rows(whole, self.rows - whole, block, for_all_rows, totals, adds)
            for i, lanes in enumerate(block):
                for node in down:
                    total = reduce(add, (turn[i][node].value for turn in totals))
                    self.store(self.sums[node], lanes, total)

    def some_rows(
        self,
        top: Value | int,
        count: int,
        block: list[Lanes],
        for_all_rows: list[dict[Node, Value]],
        totals: list[list[dict[Node, Variable]]],
        adds: bool,
    ) -> None:
        along = {node: [self.zero] * FOLDED for node in self.sums if node.detail == 1}
        for i in range(count):
            row = top + i
            for lanes, known, down in zip(
                block, for_all_rows, totals[i % len(totals)], strict=True
            ):
                own = {
                    n: self.load(n, lanes, row) if self.shapes[n][1] > 1 else self.load(n, row)
                    for n in self.views
                    if n not in known
                }
                for node, term in self.evaluate(known | own, lanes, row).items():
                    if node in down:
                        down[node].value += term
                    else:
                        along[node][i] += lanes.only(term, 0.0)
        for node, rows in along.items():
            out, lanes, total = self.sums[node], Lanes(top, FOLDED), _folded(rows)
            self.store(out, lanes, self.load(out, lanes) + total if adds else total)


def _folded(rows: list[Value]) -> Value:
    """The sums of four vectors, as one of four lanes. Most shuffles stay within 128 bits."""
    lanes = rows[0].lanes
    evens = [start + i for start in range(0, lanes, 4) for i in (0, 2, lanes, lanes + 2)]

    def pairs(a: Value, b: Value) -> Value:
        return a.shuffle(evens, b) + a.shuffle([lane + 1 for lane in evens], b)

    total = pairs(pairs(*rows[:2]), pairs(*rows[2:]))
    while (half := total.lanes // 2) >= FOLDED:
        total = total.shuffle([*range(half)]) + total.shuffle([*range(half, 2 * half)])
    return total
