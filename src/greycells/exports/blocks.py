"""Between our weights, which have a name for each gate, and other libraries' stacked matrices."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError

# The linear that each block of rows belongs to. Where there are two, the block's input half and
# its state half are linears of their own.
Order = Sequence[tuple[str, ...]]
Weights = dict[str, Array]


class Blocks(NamedTuple):
    """One direction of one layer, with every gate's rows on top of each other."""

    input_weight: Array  # (gates * hidden, input)
    state_weight: Array  # (gates * hidden, output)
    input_bias: Array | None = None  # (gates * hidden,)
    state_bias: Array | None = None


def side_suffixes(bidirectional: bool) -> tuple[str, ...]:
    """What follows "l0" in the names of each direction's weights, here and in PyTorch."""
    return ("", "_reverse") if bidirectional else ("",)


def unstacked(order: Order, blocks: Blocks) -> Weights:
    """By names such as "forget.weight"."""
    rows = len(blocks.state_weight)
    arrays = [np.zeros(rows) if array is None else array for array in blocks]
    have_axes = [array.ndim for array in arrays] == [2, 2, 1, 1]
    if not have_axes or any(len(array) != rows for array in arrays) or rows % len(order):
        shapes = [array.shape for array in arrays]
        raise InputError(f"Its weights and biases have the shapes {shapes}, which do not agree.")
    weights: Weights = {}
    for names, *parts in zip(order, *(np.split(a, len(order)) for a in arrays), strict=True):
        if len(names) == 1:
            parts = [np.hstack(parts[:2]), np.add(*parts[2:], dtype=np.float64)]
        keys = [f"{name}.{kind}" for kind in ("weight", "bias") for name in names]
        weights |= zip(keys, parts, strict=True)
    return weights


def stacked(order: Order, weights: Mapping[str, Array], at: str, input_size: int) -> Blocks:
    """The inverse, for the direction whose names start with `at`, such as "l0_reverse"."""
    rows = []
    for names in order:
        parts = [weights[f"{at}.{name}.{kind}"] for kind in ("weight", "bias") for name in names]
        if len(names) == 1:
            weight, bias = parts
            parts = [*np.hsplit(weight, [input_size]), bias, np.zeros_like(bias)]
        rows.append(parts)
    return Blocks(*map(np.concatenate, zip(*rows, strict=True)))
