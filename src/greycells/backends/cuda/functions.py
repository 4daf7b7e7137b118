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
def if_zero(count: tl.tensor, address: tl.tensor, otherwise: tl.tensor) -> tl.tensor:
    """Choose by arithmetic: after `tl.where`, Triton forgets how the addresses are aligned."""
    base = address.to(tl.int64)
    return (base + tl.minimum(count, 1) * (otherwise.to(tl.int64) - base)).to(address.dtype)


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
