"""The products inside a scan's time loop, on tensor cores.

A product is taken a piece of its depth at a time. Where the plan splits it, the tiles get a leading
axis with a part of the piece for each warp, and the warps' sums are added at the end.
"""

from typing import NamedTuple

import triton

from greycells.backends.cuda.scan_plan import Plan
from greycells.backends.cuda.scan_source import ScanSource
from greycells.graph.program import Matrix, Slot

_OPERANDS_AT_ONCE = 64  # floats for each thread: the loads overlap, and still fit in registers


class Weights(NamedTuple):
    """A matrix that is multiplied inside the loop."""

    matrix: Matrix
    depth: int
    slots: int
    width: int


class Multiplier:
    """Writes the products with one matrix. Make it before the time loop."""

    def __init__(self, source: ScanSource, plan: Plan, precision: str, weights: Weights) -> None:
        self.source, self.plan, self.precision, self.weights = source, plan, precision, weights
        self.piece = plan.piece(weights.depth)
        self.parts = min(plan.warps, self.piece // 16) if plan.split else 1
        self.starts = range(0, weights.depth, self.piece)
        self.held = {k: self._weights(str(k)) for k in self.starts} if plan.resident else {}

    def multiply(self, operand: Slot) -> list[str]:
        """The operand's rows times the matrix: a tile for each slot."""
        source, plan = self.source, self.plan
        rows = source.let(
            f"{source.rows(operand, False)} + {operand.place * source.width(operand)}"
        )
        shape = [self.parts, plan.rows, plan.units] if self.parts > 1 else [plan.rows, plan.units]
        sums = [source.let(f"tl.full({shape}, 0.0, tl.float32)") for _ in range(self.weights.slots)]
        if self.held:
            together = max(1, _OPERANDS_AT_ONCE * 32 * plan.warps // (plan.rows * self.piece))
            for first in range(0, len(self.starts), together):
                starts = self.starts[first : first + together]
                operands = [self._operand(rows, str(k)) for k in starts]
                for k, piece in zip(starts, operands, strict=True):
                    self._add(sums, piece, self.held[k])
        else:
            with source.block(
                f"for k in tl.range(0, {self.weights.depth}, {self.piece}, num_stages=3)"
            ):
                self._add(sums, self._operand(rows, "k"), self._weights("k"))
        return list(map(self._spread, sums))

    def _spread(self, total: str) -> str:
        """Add up the parts, and give each element to the thread that loads and stores it.

        Left alone, Triton would move all the cell's other values to the product's threads instead,
        each through shared memory. It carries no layout across a flat gather, so that stops it.
        """
        source, tile = self.source, [self.plan.rows, self.plan.units]
        size, halvings = tile[0] * tile[1], self.parts.bit_length() - 1
        index = source.let(f"tl.arange(0, {size * self.parts})")
        places = f"{index} // {self.parts} + {index} % {self.parts} * {size}"
        flat = f"tl.gather(tl.reshape({total}, [{size * self.parts}]), {places}, 0)"
        total = source.let(f"tl.reshape({flat}, {tile + [2] * halvings})")
        for _ in range(halvings):
            source.line(f"{total}_left, {total}_right = tl.split({total})")
            total = source.let(f"{total}_left + {total}_right")
        return total

    def _add(self, sums: list[str], operand: str, weights: list[str]) -> None:
        method = "tf32x3" if self.precision == "float32" else "tf32"
        for total, tile in zip(sums, weights, strict=True):
            self.source.line(f"{total} = tl.dot({operand}, {tile}, {total}, '{method}')")

    def _operand(self, rows: str, first: str) -> str:
        """Another block wrote most of it, so it is read from the cache that all blocks share."""
        depth, lead = self._depths(first, "None, :"), self._lead
        mask = f"live{lead}{self._within(depth)}"
        return self._factor(f"tl.load({rows}{lead} + {depth}, {mask}, 0.0, cache_modifier='.cg')")

    def _weights(self, first: str) -> list[str]:
        matrix, _, slots, width = self.weights
        depth, units = self._depths(first, ":, None"), f"units{self._lead}"
        mask = f"({units} < {width}){self._within(depth)}"
        columns = (f"({slot * width} + {units}).to(tl.int64)" for slot in range(slots))
        return [
            self._factor(
                f"tl.load({self.source.row_of('weights', matrix, c)} + {depth}, {mask}, 0.0)"
            )
            for c in columns
        ]

    @property
    def _lead(self) -> str:
        return "[None, :, :]" if self.parts > 1 else ""

    def _depths(self, first: str, axes: str) -> str:
        each = self.piece // self.parts
        depths = f"{first} + tl.arange(0, {each})[{axes}]{self._lead}"
        if self.parts > 1:
            depths += f" + {each} * tl.arange(0, {self.parts})[:, None, None]"
        return self.source.let(depths)

    def _within(self, depths: str) -> str:
        return f" & ({depths} < {self.weights.depth})" if self.weights.depth % self.piece else ""

    def _factor(self, load: str) -> str:
        if self.precision == "bfloat16":
            load += ".to(tl.bfloat16)"
            if triton.knobs.runtime.interpret:  # whose product of bfloat16 is wrong
                load += ".to(tl.float32)"
        return self.source.let(load)
