"""Rows times a block of weights of known size, which may be held in bfloat16 or int8."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import add

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.values import BYTE, FLOAT, INT16, INT32, Lanes, Pointer, Value

CHAINS = 8  # independent sums, which keep two multipliers busy
UNROLLED = 32  # multiplications in the body of a loop, at least
_ELEMENTS = {"float32": FLOAT, "bfloat16": INT16, "int8": BYTE}


@dataclass(frozen=True)
class Weights:
    """A (depth, columns) matrix. In int8, each column has a float32 scale."""

    format: str
    values: Pointer
    scales: Pointer
    depth: int
    columns: int
    lanes: int

    def from_column(self, column: Value) -> Weights:
        values = self.values.of(_ELEMENTS[self.format]) + column
        return replace(self, values=values, scales=self.scales.of(FLOAT) + column)

    def load(self, row: Value, vector: int) -> Value:
        line = self.values.of(_ELEMENTS[self.format]) + row * self.columns
        value: Value = line[Lanes(vector * self.lanes, self.lanes)]
        return (value.to(INT32) << 16).bits() if self.format == "bfloat16" else value.to(FLOAT)

    def scaled(self, total: Value, vector: int) -> Value:
        if self.format != "int8":
            return total
        return total * self.scales.of(FLOAT)[Lanes(vector * self.lanes, self.lanes)]


def multiply(code: Code, lefts: list[Pointer], weights: Weights, vectors: int) -> list[list[Value]]:
    """For each row, the first so many vectors of its product."""
    depth, size = weights.depth, len(lefts) * vectors
    turns = min(-(-CHAINS // size), -(-depth // 2))  # a small tile's sums take turns
    zero = code.number(-0.0, weights.lanes)  # the one number that adding leaves anything as it is
    sums = [[[code.variable(zero) for _ in range(turns)] for _ in range(vectors)] for _ in lefts]

    def step(k: Value, turn: int) -> None:
        line = [weights.load(k, v) for v in range(vectors)]
        for left, row in zip(lefts, sums, strict=True):
            number = left[k].spread(weights.lanes)
            for weight, total in zip(line, row, strict=True):
                total[turn].value = number.intrinsic("fmuladd", weight, total[turn].value)

    unrolled = turns * -(-UNROLLED // (size * turns))
    looped = depth - depth % unrolled if depth > 2 * unrolled else 0
    for k in code.range(0, looped, unrolled):
        for i in range(unrolled):
            step(k + i, i % turns)
    for i in range(looped, depth):
        step(code.integer(i), i % turns)
    return [
        [weights.scaled(_pairwise([t.value for t in total]), v) for v, total in enumerate(row)]
        for row in sums
    ]


def _pairwise(values: list[Value]) -> Value:
    half = len(values) // 2
    return add(_pairwise(values[:half]), _pairwise(values[half:])) if half else values[0]
