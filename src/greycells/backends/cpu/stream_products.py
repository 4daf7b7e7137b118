"""Rows times a block of weights of known size, which may be held in bfloat16 or int8."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from operator import add

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.values import FLOAT, INT32, Lanes, Pointer, Value

CHAINS = 8  # independent sums, which keep two multipliers busy
UNROLLED = 32  # multiplications in the body of a loop, at least


@dataclass(frozen=True)
class Weights:
    """A (depth, columns) matrix. In int8, each column has a float32 scale.

    In bfloat16, each 32-bit word holds two neighbours along the depth, so that one shift or one
    mask makes a float of either.
    """

    format: str
    values: Pointer
    scales: Pointer
    depth: int
    columns: int
    lanes: int
    is_large: bool = False  # whether it comes from beyond L1 at every step

    def from_column(self, column: Value) -> Weights:
        return replace(self, values=self.values + column, scales=self.scales + column)

    def load(self, row: Value, below: int, vector: int) -> Value:
        """From so many rows below an even one."""
        lanes = Lanes(vector * self.lanes, self.lanes)
        if self.format == "bfloat16":
            pairs = (self.values + ((row >> 1) + below // 2) * self.columns).of(INT32)[lanes]
            return (pairs & -0x10000 if below % 2 else pairs << 16).bits()
        return (self.values + (row + below) * self.columns)[lanes].to(FLOAT)

    def scaled(self, total: Value, vector: int) -> Value:
        if self.format != "int8":
            return total
        return total * self.scales[Lanes(vector * self.lanes, self.lanes)]


def multiply(code: Code, lefts: list[Pointer], weights: Weights, vectors: int) -> list[list[Value]]:
    """For each row, the first so many vectors of its product."""
    depth, size = weights.depth, len(lefts) * vectors
    turns = min(-(-CHAINS // size), -(-depth // 2))  # a small tile's sums take turns
    zero = code.number(-0.0, weights.lanes)  # the one number that adding leaves anything as it is
    sums = [[[code.variable(zero) for _ in range(turns)] for _ in range(vectors)] for _ in lefts]

    def add_rows(k: Value, count: int) -> None:
        weight = cache(lambda below, v: weights.load(k, below, v))
        number = cache(lambda below, row: lefts[row][k + below].spread(weights.lanes))
        terms = list(product(range(count), range(len(lefts)), range(vectors)))
        if weights.format == "bfloat16" and len(lefts) == 1:  # a word's halves, while it is at hand
            terms.sort(key=lambda term: (term[0] // 2, term[2]))
        for below, row, v in terms:
            total = sums[row][v][below % turns]
            total.value = number(below, row).intrinsic("fmuladd", weight(below, v), total.value)

    # With AVX-512, a row that waits for its weights is a third quicker in a short loop.
    waits = weights.is_large and weights.format == "float32" and len(lefts) == 1
    least = 1 if waits and weights.lanes == 16 else UNROLLED
    unrolled = math.lcm(2, turns) * -(-least // (size * math.lcm(2, turns)))
    looped = depth - depth % unrolled if depth > 2 * unrolled else 0
    # The last rows go first: after the loop, LLVM would load them early and spill them.
    add_rows(code.integer(looped), depth - looped)
    for k in code.range(0, looped, unrolled):
        add_rows(k, unrolled)
    return [
        [weights.scaled(_pairwise([t.value for t in total]), v) for v, total in enumerate(row)]
        for row in sums
    ]


def _pairwise(values: list[Value]) -> Value:
    half = len(values) // 2
    return add(_pairwise(values[:half]), _pairwise(values[half:])) if half else values[0]
