"""How a scan is cut into blocks, from the sizes of the weights and of the chip.

A block takes some rows of the batch and some units. Blocks that share rows must wait at a barrier
before each product, which takes longer than a small product does. So the best tiling has one block
for all of a row's units; the next has as many blocks as the chip can run at once. The last, which
suits any size and any chip, leaves the products to cuBLAS.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from greycells.backends.cuda.rounding import power_of_two, tiles_in
from greycells.graph.program import Matrix

# What a weight takes on chip. float32 is multiplied as a larger and a smaller TF32 part.
_BYTES = {"bfloat16": 2, "tf32": 4, "float32": 8}
# Rows and units. On an H100 the smallest tile that lets all blocks run at once is the fastest.
_TILES = ((4, 8), (8, 8), (8, 16), (16, 8), (16, 16), (32, 8), (16, 32), (32, 16), (64, 16))
_STREAMED_TILES = ((16, 8), (16, 16), (32, 16))  # beyond these, cuBLAS is faster
_LONGEST_PIECE = 256
_MOST_IN_REGISTERS = 6 * 128 * 128  # floats
FEWEST_ROWS = 4  # in any tiling that is a second choice


class Chip(NamedTuple):
    """The defaults are an H100's."""

    processors: int = 132
    shared_bytes: int = 227 * 1024  # for a block
    cache_bytes: int = 50 * 2**20


class LoopMatrix(NamedTuple):
    """A matrix that is multiplied inside the loop."""

    matrix: Matrix
    depth: int
    slots: int
    width: int
    factors: int  # the values that lie side by side along its depth


@dataclass(frozen=True)
class Tiling:
    rows: int
    units: int
    warps: int
    whole: bool = True  # one launch takes every step; if not, there is one for each stage of each
    resident: bool = False  # a block reads its weights once, and holds them through all the steps
    in_registers: bool = False  # a block has one row, and holds its weights and its states
    split: bool = False  # each warp takes a part of a product's depth, as the tile is small
    longest_piece: int = _LONGEST_PIECE  # of that depth, multiplied at once

    @property
    def has_spare_registers(self) -> bool:
        """Whether a thread has so few elements that it can fetch them early, and hold them."""
        return self.rows * self.units <= (4 if self.resident else 2) * 32 * self.warps


def piece_of(depth: int, longest: int) -> int:
    return min(longest, max(16, power_of_two(depth)))


STEPWISE = Tiling(16, 32, warps=4, whole=False)


def tilings(
    chip: Chip,
    precision: str,
    batch: int,
    widest: int,
    matrices: Sequence[LoopMatrix],
    has_sums: bool,
) -> Iterator[Tiling]:
    """Best first; the later ones need less shared memory, or fewer blocks at once."""
    all_units = max(16, power_of_two(widest))
    square = max([all_units, *(power_of_two(m.depth // m.factors) for m in matrices)])
    squares = sum(m.factors * (m.slots + 1) for m in matrices)  # an operand's share counts as one
    few_rows = batch * max(square, 64) <= 256 * max(1, chip.processors)
    if few_rows and 0 < squares * square**2 <= _MOST_IN_REGISTERS:
        yield Tiling(1, square, warps=min(8, square // 8), in_registers=True)
    if not matrices and (all_units <= 256 or not has_sums):
        yield Tiling(4, all_units if has_sums else min(all_units, 64), warps=4)
        return

    pieces = ((m, piece_of(m.depth, _LONGEST_PIECE)) for m in matrices)
    padded = sum(tiles_in(m.depth, piece) * piece * m.slots for m, piece in pieces)
    unit_bytes, slots = padded * _BYTES[precision], sum(m.slots for m in matrices)
    most_held = 0.6 * chip.shared_bytes / max(1, unit_bytes)  # units
    if all_units <= min(64, most_held):
        yield Tiling(16, all_units, warps=min(8, max(4, all_units // 8)), resident=True)

    def fits(rows: int, units: int) -> bool:
        few_sums = units <= 16 or units * slots <= 64
        return few_sums and tiles_in(batch, rows) * tiles_in(widest, units) <= chip.processors

    for rows, units in [tile for tile in _TILES if fits(*tile) and tile[1] <= most_held][:1]:
        is_small = rows * units <= 128 and units <= most_held / 2
        yield Tiling(rows, units, warps=4 if is_small else 8, resident=True, split=True)

    if 4 * sum(m.width * m.depth * m.slots for m in matrices) <= chip.cache_bytes / 2:
        for rows, units in [tile for tile in _STREAMED_TILES if fits(*tile)][:1]:
            # Three pieces of each factor are on their way at any time.
            room = 0.7 * chip.shared_bytes / (3 * 4 * (rows + slots * units))
            piece = min(_LONGEST_PIECE, max(16, power_of_two(int(room) + 1) // 2))
            yield Tiling(rows, units, warps=8, split=True, longest_piece=piece)
    yield STEPWISE
