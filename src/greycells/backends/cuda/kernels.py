"""The kernels that need no graph. Row numbers are 64-bit, so that no offset overflows."""

# mypy: disable-error-code="untyped-decorator"

import triton
import triton.language as tl

from greycells.backends.cuda.functions import to_tf32
from greycells.backends.cuda.rounding import power_of_two

TILE = 2048  # elements


def tile_for(columns: int, widest: int = 256) -> tuple[int, int]:
    """The rows and columns that a block takes at a time."""
    across = min(widest, power_of_two(columns))
    return TILE // across, across


@triton.jit
def place(
    rows: tl.tensor, columns: tl.tensor, down: tl.constexpr, across: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This block's rows and columns of a matrix, and which of them exist."""
    block, tiles = tl.program_id(0), (columns + across - 1) // across
    row = (block // tiles).to(tl.int64) * down + tl.arange(0, down)[:, None]
    column = (block % tiles) * across + tl.arange(0, across)[None, :]
    return row, column, (row < rows) & (column < columns)


@triton.jit(do_not_specialize=["rows"])
def take_rows(
    source: tl.tensor,
    stride: tl.tensor,
    chosen: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    down: tl.constexpr,
    across: tl.constexpr,
) -> None:
    row, column, inside = place(rows, columns, down, across)
    taken = tl.load(chosen + row, row < rows, -1).to(tl.int64)
    values = tl.load(source + taken * stride + column, inside & (taken >= 0), 0.0)
    tl.store(out + row * columns + column, values, inside)


@triton.jit
def round_to_tf32(values: tl.tensor, out: tl.tensor, count: tl.tensor, tile: tl.constexpr) -> None:
    index = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    tl.store(out + index, to_tf32(tl.load(values + index, index < count)), index < count)


@triton.jit(do_not_specialize=["count"])
def add_runs(
    out: tl.tensor,
    out_stride: tl.tensor,
    source: tl.tensor,
    stride: tl.tensor,
    targets: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    source_rows: tl.tensor,
    scales: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    down: tl.constexpr,
    across: tl.constexpr,
) -> None:
    """Add up each run of equal `targets`, which are sorted, in one block and so in a fixed order.

    There is a block for each row of `out`, whose run begins at `starts`; or else for each entry.
    """
    tiles = (columns + across - 1) // across
    block = (tl.program_id(0) // tiles).to(tl.int64)
    column = (tl.program_id(0) % tiles) * across + tl.arange(0, across)[None, :]
    if starts is None:
        first, target = block, tl.load(targets + block).to(tl.int64)
        has_run = tl.load(targets + block - 1, block > 0, -1) != target
    else:
        first, target = tl.load(starts + block), block
        has_run = tl.load(targets + first, first < count, -1) == target
    # The run is measured first: Triton 3.7 cannot compile a `while` that carries the sums.
    stop, more = first, has_run
    while more:
        stop += down
        more = tl.load(targets + stop, stop < count, -1) == target
    if has_run:
        total = tl.full([down, across], 0.0, tl.float32)
        for top in tl.range(first, stop, down, num_stages=1):
            entry = top + tl.arange(0, down)[:, None]
            ours = tl.load(targets + entry, entry < count, -1) == target
            index = tl.load(order + entry, ours, 0)
            row = index
            if source_rows is not None:
                row = tl.load(source_rows + index, ours, 0).to(tl.int64)
            values = tl.load(source + row * stride + column, ours & (column < columns), 0.0)
            if scales is not None:
                values *= tl.load(scales + index, ours, 0.0)
            total += values
        at = out + target * out_stride + column
        tl.store(at, tl.load(at, column < columns) + tl.sum(total, 0)[None, :], column < columns)


@triton.jit(do_not_specialize=["count"])
def dot_rows(
    left: tl.tensor,
    left_stride: tl.tensor,
    left_rows: tl.tensor,
    right: tl.tensor,
    right_stride: tl.tensor,
    right_rows: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    down: tl.constexpr,
    across: tl.constexpr,
) -> None:
    pair = tl.program_id(0).to(tl.int64) * down + tl.arange(0, down)[:, None]
    a = left + tl.load(left_rows + pair, pair < count, 0).to(tl.int64) * left_stride
    b = right + tl.load(right_rows + pair, pair < count, 0).to(tl.int64) * right_stride
    total = tl.full([down, across], 0.0, tl.float32)
    for first in range(0, columns, across):
        column = first + tl.arange(0, across)[None, :]
        inside = (pair < count) & (column < columns)
        total += tl.load(a + column, inside, 0.0) * tl.load(b + column, inside, 0.0)
    tl.store(out + pair, tl.sum(total, 1)[:, None], pair < count)


@triton.jit
def _scramble(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


@triton.jit
def _uniform(seed: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    """From the same bits as `randomness.random_bits`, so a seed means the same on every device."""
    key = _scramble(_scramble(seed.to(tl.uint32)) + row.to(tl.uint32))
    bits = _scramble(key + column.to(tl.uint32) * 0x9E3779B9) >> 8
    return (bits | 1).to(tl.float32) * 2.0**-24


@triton.jit(do_not_specialize=["seed", "salt", "first_row", "rows"])
def dropout(
    values: tl.tensor,
    stride: tl.tensor,
    out: tl.tensor,
    rate: tl.tensor,
    scale: tl.tensor,
    seed: tl.tensor,
    seed_in_memory: tl.constexpr,
    salt: tl.tensor,
    first_row: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    down: tl.constexpr,
    across: tl.constexpr,
) -> None:
    row, column, inside = place(rows, columns, down, across)
    salted = (tl.load(seed) if seed_in_memory else seed) + salt
    kept = _uniform(salted, first_row + row, column) >= rate
    scaled = tl.load(values + row * stride + column, inside) * scale
    tl.store(out + row * columns + column, tl.where(kept, scaled, 0.0), inside)


@triton.jit(do_not_specialize=["rows"])
def uniform(
    seeds: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    down: tl.constexpr,
    across: tl.constexpr,
) -> None:
    row, column, inside = place(rows, columns, down, across)
    numbers = _uniform(tl.load(seeds + row, row < rows, 0), row, column)
    tl.store(out + row * columns + column, numbers, inside)


@triton.jit(do_not_specialize=["rows"])
def cross_entropy(
    logits: tl.tensor,
    stride: tl.tensor,
    targets: tl.tensor,
    losses: tl.tensor,
    scale: tl.tensor,
    smoothing: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    down: tl.constexpr,
    across: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * down + tl.arange(0, down)[:, None]
    lane, present, start = tl.arange(0, across)[None, :], row < rows, logits + row * stride
    target = tl.load(targets + row, present, 0)
    largest = tl.full([down, across], float("-inf"), tl.float32)
    for first in range(0, columns, across):
        inside = present & (first + lane < columns)
        largest = tl.maximum(largest, tl.load(start + first + lane, inside, float("-inf")))
    top = tl.max(largest, 1)[:, None]
    weights = tl.full([down, across], 0.0, tl.float32)
    for first in range(0, columns, across):
        inside = present & (first + lane < columns)
        weights += tl.exp(tl.load(start + first + lane, inside, float("-inf")) - top)
    total = tl.sum(weights, 1)[:, None]
    tl.store(losses + row, tl.log(total) + (top - tl.load(start + target, present)), present)
    if scale is not None:
        tl.debug_barrier()  # one thread reads the target's logit, and another overwrites it
        for first in range(0, columns, across):
            inside = present & (first + lane < columns)
            chance = tl.exp(tl.load(start + first + lane, inside) - top) / total
            wanted = tl.where(first + lane == target, 1.0 - smoothing, 0.0) + smoothing / columns
            gradient = scale * (chance - wanted)
            tl.store(start + first + lane, gradient, inside)
