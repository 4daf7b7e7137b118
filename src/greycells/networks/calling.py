"""Between the padded arrays that users pass and the tensors that a plan reads and gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from greycells.backends.arrays import copied
from greycells.backends.protocol import Array, Backend
from greycells.errors import InputError
from greycells.layers.padding import Padding, as_floats, as_numbers
from greycells.networks.graph import Graph
from greycells.networks.operations.embedding import Bags
from greycells.networks.tape import Steps, Tensor
from greycells.networks.types import Axis, State, Type


class Batch:
    """One call's inputs, checked. With several, `x` is a tuple; so is `lengths` with several axes.

    With `private`, arrays are copied, so that the caller may change its own afterwards.
    """

    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        x: Any,
        lengths: Any = None,
        resets: ArrayLike | None = None,
        private: bool = False,
    ) -> None:
        self.backend, self._private = backend, private
        self._paddings: dict[Axis, tuple[Padding, Steps]] = {}
        types = [graph.types[value] for value in graph.inputs]
        if len(types) == 1:
            names, arrays, self._lengths = ["x"], [x], {types[0].axis: lengths}
        else:
            axes = list(dict.fromkeys(found.axis for found in types if found.axis.is_time))
            names, arrays = [f"x[{i}]" for i in range(len(types))], several("x", x, len(types))
            is_one = lengths is None or len(axes) == 1
            each = [lengths] * len(axes) if is_one else several("lengths", lengths, len(axes))
            self._lengths = dict(zip(axes, each, strict=True))
        self.inputs = list(map(self._tensor, names, arrays, types))
        self.size = self.inputs[0].steps.sequences.batch
        if resets is not None:
            padding, steps = next(iter(self._paddings.values()))
            flags = as_floats("resets", as_numbers("resets", resets) != 0, backend)
            if flags.shape != padding.shape:
                raise InputError(f"resets has shape {flags.shape}, not x's {padding.shape}.")
            steps.resets = padding.strip(flags[..., None])

    def _tensor(self, name: str, given: Any, wanted: Type) -> Tensor:
        if wanted.kind == "bags":
            ids, scales = several(name, given, 2)
            return self._bags(name, ids, scales, wanted)
        if wanted.kind == "tokens":
            ids, steps = self._ids(name, given, wanted, axes=1 + wanted.axis.is_time)
            return Tensor(ids, steps, needs_gradient=False)
        is_raw = wanted.kind == "raw"
        x = as_numbers(name, given)
        x = x.astype(np.float64) if is_raw else as_floats(name, x, self.backend)
        _check_features(name, x, wanted)
        x = x if wanted.axis.is_time else x[:, None]
        padding, steps = self._padding(name, x, wanted.axis)
        if is_raw:
            return Tensor(x[padding.real], steps)
        rows = padding.strip(x)
        is_callers = self._private and padding.is_whole
        return Tensor(copied(self.backend, rows) if is_callers else rows, steps)

    def _ids(self, name: str, given: Any, wanted: Type, axes: int) -> tuple[Array, Steps]:
        ids = as_numbers(name, given)
        if ids.ndim != axes or (ids.size and ids.dtype.kind not in "iu"):
            raise InputError(
                f"{name} has shape {ids.shape} and dtype {ids.dtype}, but this network starts with "
                "an embedding. Pass (batch, time) token ids, as whole numbers."
            )
        ids = ids if wanted.axis.is_time else ids[:, None]
        padding, steps = self._padding(name, ids, wanted.axis)
        real = padding.real.reshape(padding.shape + (1,) * (ids.ndim - 2))
        if (wrong := np.argwhere(real & ((ids < 0) | (ids >= wanted.width)))).size:
            raise InputError(
                f"{name}{wrong[0].tolist()} is {ids[tuple(wrong[0])]}, but this network's tokens "
                f"run from 0 to {wanted.width - 1}."
            )
        return ids[padding.real].astype(np.int32), steps

    def _bags(self, name: str, ids: Any, scales: Any, wanted: Type) -> Tensor:
        """From (batch, time, features) ids, and as many scales."""
        scales = as_floats(name, scales, self.backend)
        if not wanted.axis.is_time or scales.shape != np.shape(ids):
            raise InputError(
                f"{name} must be a pair: (batch, time, features) ids, and their scales."
            )
        rows, steps = self._ids(name, ids, wanted, axes=3)
        positions = np.arange(len(rows), dtype=np.int32).repeat(rows.shape[1])
        bags: Any = Bags(
            positions, rows.ravel(), scales[self._paddings[wanted.axis][0].real].ravel()
        )
        return Tensor(bags, steps, needs_gradient=False)

    def _padding(self, name: str, x: Array, axis: Axis) -> tuple[Padding, Steps]:
        if axis not in self._paddings:
            padding = Padding(
                self.backend, len(x), x.shape[1], self._lengths.get(axis) if axis.is_time else None
            )
            self._paddings[axis] = padding, Steps(padding.sequences, padded=x.shape[1])
        wanted = next(iter(self._paddings.values()))[0].shape[0], self._paddings[axis][0].shape[1]
        if x.shape[:2] != wanted:
            raise InputError(
                f"{name} has {x.shape[0]} sequences of {x.shape[1]} steps, but the inputs before "
                f"it call for {wanted[0]} of {wanted[1]}."
            )
        return self._paddings[axis]

    def state(self, name: str, given: Any, states: Sequence[State]) -> list[Array]:
        """An array for each state; none if none is given."""
        if given is None:
            return []
        parts = state_arrays(name, given, states, self.size)
        arrays = [
            as_floats(name, part, self.backend).reshape(state.depth, self.size, state.width)
            for part, state in zip(parts, states, strict=True)
        ]
        return [array.copy() for array in arrays] if self._private else arrays

    def returned_state(self, arrays: Sequence[Array], states: Sequence[State]) -> tuple[Array, ...]:
        """The inverse of `state`."""
        each = zip(arrays, states, strict=True)
        return tuple([np.asarray(array).reshape(state.shape(self.size)) for array, state in each])

    def padded(self, rows: Array, steps: Steps, axis: Axis | None = None) -> Array:
        """(batch, time, width), with zeros past each length; or (batch, width) without time."""
        if axis and not axis.is_time:
            return np.asarray(rows)
        padding = self._padding_of(steps)
        if rows.dtype == self.backend.dtype:
            return np.asarray(padding.restore(rows))
        whole = np.zeros((*padding.shape, rows.shape[1]))
        whole[padding.real] = rows
        return whole

    def gradient(self, name: str, given: Any, output: Tensor, found: Type) -> Array:
        """The inverse of `padded`, for a user's gradient of that output."""
        array = as_floats(name, given, self.backend)
        padding = self._padding_of(output.steps)
        shape = *padding.shape[: 1 + found.axis.is_time], found.width
        if array.shape != shape:
            raise InputError(f"{name} has shape {array.shape}, but the outputs {shape}.")
        return padding.strip(array) if found.axis.is_time else array

    def _padding_of(self, steps: Steps) -> Padding:
        for padding, own in self._paddings.values():
            if own is steps:
                return padding
        longest = max(steps.padded, steps.sequences.steps)
        return Padding(self.backend, self.size, longest, steps.sequences.lengths)


def state_arrays(name: str, given: Any, states: Sequence[State], batch: int) -> list[Array]:
    """A user's state, or its gradient, once it has the shape of each of the `states`."""
    parts = given if isinstance(given, tuple | list) else [given]
    arrays, expected = [as_numbers(name, a) for a in parts], [s.shape(batch) for s in states]
    if arrays and not states:
        raise InputError(
            f"This network has no state, but got {name}. Pass several inputs as one tuple."
        )
    if [array.shape for array in arrays] != expected:
        raise InputError(
            f"{name} must be a tuple with one (layers * directions, batch, width) array for "
            f"each of {', '.join(state.name for state in states)}. Expected the shapes "
            f"{expected}, but got {[array.shape for array in arrays]}."
        )
    return arrays


def several(name: str, given: Any, count: int) -> list[Any]:
    if not isinstance(given, tuple | list) or len(given) != count:
        raise InputError(f"{name} must be a tuple of {count} for this network, one for each.")
    return list(given)


def _check_features(name: str, x: Array, wanted: Type) -> None:
    axes = "(batch, time, features)" if wanted.axis.is_time else "(batch, features)"
    if x.ndim != 2 + wanted.axis.is_time:
        raise InputError(
            f"{name} has shape {x.shape}, but must be {axes}. "
            "For one sequence, pass x[None]; for one feature, x[..., None]."
        )
    if x.shape[-1] != wanted.width:
        raise InputError(
            f"{name} has shape {x.shape}, read as {axes}, but this layer expects {wanted.width} "
            f"features. Pass {wanted.width} features per step, or build the layer with "
            f"input_size={x.shape[-1]}."
        )
