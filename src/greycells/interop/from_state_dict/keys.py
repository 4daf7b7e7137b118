"""Drop the keys to ignore from a state dict, and fold weight normalisation into its weights."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError, spelled
from greycells.exports.blocks import Weights

# Weight norm's length and direction, in its first spelling and in that of parametrizations.
_LENGTH = re.compile(r"(.*\.|)(?:(weight\w*)_g|parametrizations\.(weight\w*)\.original0)")


def plain_weights(tensors: Mapping[str, Array | None], ignore: Sequence[str]) -> Weights:
    """A tensor of None does not hold floats. What to `ignore` may be a key or a whole module."""
    kept = dict(tensors)
    for name in ignore:
        if not (keys := [key for key in tensors if f"{key}.".startswith(f"{name}.")]):
            raise InputError(f"It has no key or module {name!r}. Check {spelled('ignore')}.")
        for key in keys:
            kept.pop(key, None)
    weights: Weights = {}
    for key, tensor in kept.items():
        if tensor is not None:
            weights[key] = tensor
        elif not key.endswith("num_batches_tracked"):
            raise InputError(
                f"The key {key!r} does not hold floating-point numbers, so no layer has a place "
                f"for it. If the outputs do not depend on it, pass {spelled('ignore', key)}."
            )
    return _without_weight_norm(weights)


def _without_weight_norm(weights: Weights) -> Weights:
    whole, directions = {}, set()
    for key, tensor in weights.items():
        length = _LENGTH.fullmatch(key)
        direction = key[:-1] + ("v" if key.endswith("_g") else "1")
        if length and direction in weights:
            whole[length[1] + (length[2] or length[3])] = _normalised(tensor, weights[direction])
            directions.add(direction)
        else:
            whole[key] = tensor
    return {key: tensor for key, tensor in whole.items() if key not in directions}


def _normalised(length: Array, direction: Array) -> Array:
    """The norm is over the axes along which there is only one length."""
    sizes = length.shape or (1,) * direction.ndim
    if any(size not in (1, whole) for size, whole in zip(sizes, direction.shape, strict=True)):
        raise InputError(f"Weight norm has the shapes {length.shape} and {direction.shape}.")
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    squares = np.square(direction, dtype=np.float64).sum(axis=axes, keepdims=True)
    return np.asarray(direction * (length / np.sqrt(squares)))
