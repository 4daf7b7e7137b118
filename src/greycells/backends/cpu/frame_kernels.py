"""The kernels of a frame, each written for its exact sizes. Those that are alike share code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.stream_products import Weights, multiply
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import BYTE, FLOAT, INT32, Lanes, Pointer, Value
from greycells.backends.cpu.vector_math import compute
from greycells.backends.frames import Apply
from greycells.graph.node import ordered

_COMBINE: dict[str, Callable[[Value, Any], Value]] = {"sum": Value.__add__, "max": Value.at_least}
_NEUTRAL = {"sum": 0.0, "max": float("-inf")}
_MOVES_TOGETHER = 4


def lanes_for(target: Target, count: int) -> int:
    """A narrow vector is quicker to divide, and can be read straight from a wider store."""
    return min(target.lanes, max(4, 1 << (count - 1).bit_length()))


def write_move(code: Code, count: int, width: int) -> None:
    """Of (memory, pairs)."""
    memory, pairs = code.parameters[0], code.parameters[1].of(INT32)

    def move(first: Value | int, moves: int) -> None:
        for i in range(moves):
            to, source = (memory + (pairs + first * 2)[2 * i + side] for side in (0, 1))
            to[Lanes(0, width)] = source[Lanes(0, width)]

    rest = count % _MOVES_TOGETHER
    for first in code.range(0, count - rest, _MOVES_TOGETHER):
        move(first, _MOVES_TOGETHER)
    move(count - rest, rest)


def write_apply(code: Code, kernel: Apply) -> None:
    """Of (out, *operands)."""
    (out, *starts), nodes = code.parameters, ordered([kernel.expression])
    rows, columns, lanes = kernel.rows, kernel.columns, lanes_for(code.target, kernel.columns)

    def value(row: Value, column: Value | int) -> Value:
        known = {}
        for node in (node for node in nodes if node.op == "load"):
            operand = kernel.operands[node.detail]
            start = starts[node.detail] + row * operand.row_stride
            known[node] = start[Lanes(column, lanes) if operand.column_stride else 0].spread(lanes)
        return compute(code, nodes, known)[kernel.expression].spread(lanes)

    if kernel.reduction is None:
        for row in code.range(0, rows):
            for column in code.range(0, columns, lanes):
                out[Lanes(row * columns + column, lanes)] = value(row, column)
        return
    combine, neutral = _COMBINE[kernel.reduction], _NEUTRAL[kernel.reduction]
    if not kernel.across:
        for column in code.range(0, columns, lanes):
            total = code.variable(code.number(neutral, lanes))
            for row in code.range(0, rows):
                total.value = combine(total.value, value(row, column))
            out[Lanes(column, lanes)] = total.value
        return
    whole = columns - columns % lanes
    for row in code.range(0, rows):
        total = code.variable(code.number(neutral, lanes))
        for column in code.range(0, whole, lanes):
            total.value = combine(total.value, value(row, column))
        if whole < columns:
            rest = code.first(whole, code.integer(columns), lanes)
            total.value = combine(total.value, rest.only(value(row, whole), neutral))
        out[row] = total.value.fold(combine)


class Tiles(NamedTuple):
    """A (rows, depth) by (depth, columns) product, in tiles of `height` rows and so many `vectors`.

    The matrix lies in `blocks`, each a tile wide: its weights, and then int8's scales.
    """

    rows: int
    depth: int
    columns: int
    format: str
    lanes: int
    height: int
    vectors: int
    blocks: int

    @classmethod
    def of(cls, target: Target, rows: int, depth: int, columns: int, format: str) -> "Tiles":
        lanes, sums = lanes_for(target, columns), target.tile[0] * target.tile[1]
        count = -(-columns // lanes)

        def cost(tile: tuple[int, int]) -> float:
            """Per row of the matrix, multiplications and loads compete with a sum's latency."""
            height, vectors = tile
            each = max(height * vectors, 4) + height + vectors
            return -(-rows // height) * -(-count // vectors) * each

        tiles = [(h, v) for h in range(1, 12) for v in range(1, 9) if h * v <= sums]
        height, vectors = min((tile for tile in tiles if tile[0] <= rows), key=cost)
        return cls(rows, depth, columns, format, lanes, height, vectors, -(-count // vectors))

    @property
    def span(self) -> int:
        return self.lanes * self.vectors

    @property
    def weight_bytes(self) -> int:
        """Of one block."""
        rows = {"float32": 4 * self.depth, "bfloat16": 4 * -(-self.depth // 2), "int8": self.depth}
        return rows[self.format] * self.span

    @property
    def block_bytes(self) -> int:
        return self.weight_bytes + 4 * self.span * (self.format == "int8")


@dataclass(frozen=True)
class _Scattered:
    """A row whose elements lie wherever a table says."""

    memory: Pointer
    addresses: Pointer

    def __getitem__(self, index: Value) -> Any:
        return self.memory[self.addresses[index]]


def write_multiply(code: Code, tiles: Tiles, row_stride: int | None) -> None:
    """Of (out, matrix, left) with a `row_stride`, and of (out, matrix, memory, table) without."""
    out, matrix, left, *table = code.parameters

    def row(number: Value) -> Any:
        if row_stride is not None:
            return left + number * row_stride
        return _Scattered(left, table[0].of(INT32) + number * tiles.depth)

    for block in code.range(0, tiles.blocks):
        start = matrix.of(BYTE) + block * tiles.block_bytes
        values = start.of(BYTE if tiles.format == "int8" else FLOAT)
        scales = (start + tiles.weight_bytes).of(FLOAT)
        weights = Weights(tiles.format, values, scales, tiles.depth, tiles.span, tiles.lanes)
        for first in code.range(0, tiles.rows, tiles.height):
            top = first.at_most(tiles.rows - tiles.height)  # the last tile overlaps the one before
            sums = multiply(
                code, [row(top + i) for i in range(tiles.height)], weights, tiles.vectors
            )
            for v in range(tiles.vectors):
                lanes = _stored(code, tiles, block * tiles.span + v * tiles.lanes, v)
                for i in range(tiles.height):
                    (out + (top + i) * tiles.columns)[lanes] = sums[i][v]


def _stored(code: Code, tiles: Tiles, column: Value, vector: int) -> Lanes:
    """A masked store is slow to read back, so only one that would do harm is masked."""
    end = (tiles.blocks - 1) * tiles.span + (vector + 1) * tiles.lanes
    if end <= tiles.columns or (tiles.rows == 1 and end < tiles.columns + tiles.lanes):
        return Lanes(column, tiles.lanes)
    return code.first(column, code.integer(tiles.columns), tiles.lanes)
