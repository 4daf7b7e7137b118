"""What generated kernels call: the functions that Triton lacks, and a barrier between blocks."""

# mypy: disable-error-code="untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def tanh(a: tl.tensor) -> tl.tensor:
    """Near zero the quotient cancels, so Taylor's series keeps the relative error small there."""
    s = a * a
    series = a + a * s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835))))
    return tl.where(s < 0.09, series, 1.0 - 2.0 / (tl.exp(2.0 * a) + 1.0))


@triton.jit
def softplus(a: tl.tensor) -> tl.tensor:
    e = tl.exp(-tl.abs(a))
    series = e * (1.0 + e * (-1 / 2 + e * (1 / 3 + e * (-1 / 4 + e * (1 / 5)))))
    return tl.maximum(a, 0.0) + tl.where(e < 0.05, series, tl.log(1.0 + e))


@triton.jit
def to_tf32(a: tl.tensor) -> tl.tensor:
    """Add half a unit in TF32's last place, so that tensor cores, which drop the rest, round.

    It is added as a float: as an integer, its carry would turn a NaN into zero.
    """
    power = (a.to(tl.int32, bitcast=True) & -(2**23)).to(tl.float32, bitcast=True)
    return a + power * 2.0**-11


@triton.jit
def shares_of_weights(
    weights: tl.tensor,
    stride: tl.tensor,
    width: tl.constexpr,
    depth: tl.constexpr,
    units: tl.constexpr,
    parts: tl.constexpr,
) -> tl.tensor:
    """A (width, depth) block, padded with zeros, as a tile with a column for each thread.

    A unit has `parts` threads side by side, which take its weights in turn. Told that no address
    is aligned, Triton loads them one by one, and so leaves each column with its own thread.
    """
    thread = tl.arange(0, units * parts)[None, :]
    unit, k = thread // parts, parts * tl.arange(0, units // parts)[:, None] + thread % parts
    offsets = tl.multiple_of(unit * stride + k, [1, 1])
    return tl.load(weights + offsets, (unit < width) & (k < depth), 0.0)


@triton.jit
def shares_of_operand(row: tl.tensor, units: tl.constexpr, parts: tl.constexpr) -> tl.tensor:
    """The tile that has_barriers `shares_of_weights`, from a row with each thread's unit's value.

    It passes through shared memory in an order in which a thread can read four values at once.
    """
    threads: tl.constexpr = units * parts
    source = tl.permute(tl.reshape(row, [units // parts // 4, 4, parts, parts]), [3, 0, 2, 1])
    index = tl.arange(0, units * units)
    turn, part = index // threads, index % parts
    places = (turn // 4 * parts + part) * 4 + turn % 4
    return tl.reshape(
        tl.gather(tl.reshape(source, [threads]), places, 0), [units // parts, threads]
    )


@triton.jit
def sum_of_shares(shares: tl.tensor, units: tl.constexpr, parts: tl.constexpr) -> tl.tensor:
    """Give each of a unit's threads the sum of their shares."""
    sums = tl.sum(tl.reshape(shares, [units, parts]), 1)[:, None]
    return tl.reshape(tl.broadcast_to(sums, [units, parts]), [1, units * parts])


@triton.jit
def compose(
    scale: tl.tensor,
    shift: tl.tensor,
    scale_before: tl.tensor,
    shift_before: tl.tensor,
    next_scale: tl.tensor,
    next_shift: tl.tensor,
    next_scale_before: tl.tensor,
    next_shift_before: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Join two runs of steps, each an affine map of the state: whole, and before its last step."""
    return (
        next_scale * scale,
        next_scale * shift + next_shift,
        next_scale_before * scale,
        next_scale_before * shift + next_shift_before,
    )


@triton.jit
def arrive(counter: tl.tensor) -> None:
    """Publish all that this block has stored. One thread counts, so the rest must be done first."""
    tl.debug_barrier()
    tl.atomic_add(counter, 1, sem="release", scope="gpu")


@triton.jit
def wait_for(counter: tl.tensor, arrivals: tl.tensor) -> None:
    """Spin until the other blocks have arrived, which they can only if all run at once."""
    while tl.atomic_add(counter, 0, sem="acquire", scope="gpu") < arrivals:
        pass
    tl.debug_barrier()
