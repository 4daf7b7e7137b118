"""The products inside a scan's time loop: on tensor cores, or by cuBLAS between launches.

A product is taken a piece of its depth at a time. Where the tiling splits it, the tiles get a
leading axis with a part of the piece for each warp, and the warps' sums are added at the end.
"""

from collections.abc import Sequence
from itertools import accumulate

import triton

from greycells.backends.cuda.scan_source import Columns, ScanSource
from greycells.backends.cuda.tiling import LoopMatrix, Tiling, piece_of
from greycells.graph.program import Slot

_OPERANDS_AT_ONCE = 64  # floats for each thread: the loads overlap, and still fit in registers


class Multiplier:
    """Writes the products of one operand with its matrices. Make it before the time loop."""

    def __init__(
        self, source: ScanSource, tiling: Tiling, precision: str, matrices: Sequence[LoopMatrix]
    ) -> None:
        self.source, self.tiling, self.precision, self.matrices = (
            source,
            tiling,
            precision,
            matrices,
        )
        self.depth = matrices[0].depth
        self.piece = piece_of(self.depth, tiling.longest_piece)
        self.parts = min(tiling.warps, self.piece // 16) if tiling.split else 1
        self.starts = range(0, self.depth, self.piece)
        self.held = {k: self._weights(str(k)) for k in self.starts} if tiling.resident else {}

    def multiply(self, operand: Slot) -> list[str]:
        """The operand's rows times the matrices: a tile for each slot of each."""
        source, tiling = self.source, self.tiling
        rows = source.let(source.start_of(operand))
        shape = (
            [self.parts, tiling.rows, tiling.units]
            if self.parts > 1
            else [tiling.rows, tiling.units]
        )
        slots = sum(weights.slots for weights in self.matrices)
        sums = [source.let(f"tl.full({shape}, 0.0, tl.float32)") for _ in range(slots)]
        if self.held:
            together = max(1, _OPERANDS_AT_ONCE * 32 * tiling.warps // (tiling.rows * self.piece))
            for first in range(0, len(self.starts), together):
                starts = self.starts[first : first + together]
                operands = [self._operand(rows, str(k)) for k in starts]
                for k, piece in zip(starts, operands, strict=True):
                    self._add(sums, piece, self.held[k])
        else:
            with source.block(f"for k in tl.range(0, {self.depth}, {self.piece}, num_stages=3)"):
                self._add(sums, self._operand(rows, "k"), self._weights("k"))
        return list(map(self._spread, sums))

    def _spread(self, total: str) -> str:
        """Add up the parts, and give each element to the thread that loads and stores it.

        Left alone, Triton would move all the cell's other values to the product's threads instead,
        each through shared memory. It carries no layout across a flat gather, so that stops it.
        """
        source, tile = self.source, [self.tiling.rows, self.tiling.units]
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
        depth, units, loads = self._depths(first, ":, None"), f"units{self._lead}", []
        for matrix, _, slots, width, _ in self.matrices:
            mask = f"({units} < {width}){self._within(depth)}"
            columns = (f"({slot * width} + {units}).to(tl.int64)" for slot in range(slots))
            starts = (self.source.row_of("weights", matrix, column) for column in columns)
            loads += [f"tl.load({start} + {depth}, {mask}, 0.0)" for start in starts]
        return [self._factor(load, is_rounded=not self.tiling.resident) for load in loads]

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
        return f" & ({depths} < {self.depth})" if self.depth % self.piece else ""

    def _factor(self, load: str, is_rounded: bool = False) -> str:
        if self.precision == "bfloat16":
            load += ".to(tl.bfloat16)"
            if triton.knobs.runtime.interpret:  # whose product of bfloat16 is wrong
                load += ".to(tl.float32)"
        elif self.precision == "tf32" and not is_rounded:
            load = f"to_tf32({load})"
        return self.source.let(load)


class OutsideMultiplier:
    """Writes a kernel's part in a product that cuBLAS takes.

    One launch lays the operand out, with a row for each lane, and the next reads the result.
    """

    def __init__(self, source: ScanSource, own: Columns, matrices: Sequence[LoopMatrix]) -> None:
        self.source, self.own, self.matrices = source, own, matrices
        self.key = tuple(weights.matrix for weights in matrices)

    def lay_out(self, operand: Slot) -> None:
        """A block copies its own units, so this may follow the stage that stores them."""
        source, (_, depth, _, _, factors) = self.source, self.matrices[0]
        width, row = depth // factors, source.row_of("operand", self.key, "lane")
        for first in range(0, width, self.own.end):
            units = source.let(f"{first} + {self.own.units}")
            mask = Columns(units, first + self.own.end).mask(width)
            columns = [f"{factor * width} + {units}" for factor in range(factors)]
            loads = [
                source.let(f"tl.load({source.start_of(operand)} + {c}, {mask})") for c in columns
            ]
            for column, values in zip(columns, loads, strict=True):
                source.line(f"tl.store({row} + {column}, {values}, {mask})")

    def multiply(self, operand: Slot) -> list[str]:
        start = self.source.let(
            f"{self.source.row_of('product', self.key, 'lane')} + {self.own.units}"
        )
        widths = [weights.width for weights in self.matrices for _ in range(weights.slots)]
        return [
            self.source.let(f"tl.load({start} + {offset}, {self.own.mask(width)}, 0.0)")
            for offset, width in zip(accumulate(widths, initial=0), widths, strict=False)
        ]
