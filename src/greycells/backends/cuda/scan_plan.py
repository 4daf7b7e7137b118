"""How a scan is cut into blocks, from the sizes of the weights and of the chip.

A block takes some rows of the batch and some units. Blocks that share rows must meet before each
product, and that takes longer than a small product does. So the best plan has one block for all
of a row's units; the next has as many blocks as the chip can run at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from greycells.backends.cuda.rounding import power_of_two, tiles_in

# What a weight takes on chip. float32 is multiplied as a larger and a smaller TF32 part.
_BYTES = {"bfloat16": 2, "tf32": 4, "float32": 8}
_TILES = ((16, 16), (32, 16), (32, 32), (64, 32))
_LONGEST_PIECE = 256
FEWEST_ROWS = 16  # that tensor cores multiply


class Chip(NamedTuple):
    """The defaults are an H100's."""

    processors: int = 132
    shared_bytes: int = 227 * 1024  # for a block
    cache_bytes: int = 50 * 2**20


@dataclass(frozen=True)
class Plan:
    rows: int
    units: int
    warps: int
    whole: bool = True  # one launch takes every step; if not, there is one for each stage of each
    resident: bool = False  # a block reads its weights once, and holds them through all the steps
    split: bool = False  # each warp takes a part of a product's depth, as the tile is small
    longest_piece: int = _LONGEST_PIECE  # of that depth, multiplied at once

    @property
    def has_spare_registers(self) -> bool:
        """Whether a thread has so few elements that it can fetch them early, and hold them."""
        return self.rows * self.units <= (4 if self.resident else 2) * 32 * self.warps

    def piece(self, depth: int) -> int:
        return min(self.longest_piece, max(16, power_of_two(depth)))


def plans(
    chip: Chip,
    precision: str,
    batch: int,
    widest: int,
    matrices: Sequence[tuple[int, int]],
    has_sums: bool,
) -> Iterator[Plan]:
    """Best first; the later ones need less shared memory. A matrix is its (depth, slots)."""
    all_units = max(16, power_of_two(widest))
    if not matrices and (all_units <= 256 or not has_sums):
        yield Plan(4, all_units if has_sums else min(all_units, 64), warps=4)
        return

    def holds(plan: Plan) -> bool:
        padded = sum(tiles_in(d, plan.piece(d)) * plan.piece(d) * slots for d, slots in matrices)
        return padded * plan.units * _BYTES[precision] <= 0.6 * chip.shared_bytes

    alone = Plan(FEWEST_ROWS, all_units, warps=min(8, max(4, all_units // 8)), resident=True)
    if all_units <= 64 and holds(alone):
        yield alone

    slots = max((slots for _, slots in matrices), default=1)
    weight_bytes = 4 * widest * sum(depth * slots for depth, slots in matrices)
    tiles = [(rows, units) for rows, units in _TILES if units * slots <= 256 or units == 16]
    fitting = [
        (rows, units)
        for rows, units in tiles
        if tiles_in(batch, rows) * tiles_in(widest, units) <= chip.processors
    ]
    if fitting and weight_bytes <= chip.cache_bytes / 2:
        rows, units = fitting[0]
        plan = Plan(rows, units, warps=8, split=units == 16)
        if plan.split and holds(plan):
            yield replace(plan, resident=True)
    else:
        rows = min(64, max(FEWEST_ROWS, power_of_two(batch)))
        plan = Plan(rows, 32 if rows == 64 else 16, warps=8, whole=False, split=rows < 64)

    # Three pieces of each factor are on their way at any time.
    room = 0.7 * chip.shared_bytes / (3 * 4 * (plan.rows + slots * plan.units))
    piece = min(_LONGEST_PIECE, max(16, power_of_two(int(room) + 1) // 2))
    yield replace(plan, longest_piece=piece)
    yield Plan(FEWEST_ROWS, 16, warps=4, whole=False, longest_piece=16)
