"""`Stream`, as users call it: a network that is given its input a sample or a block at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from itertools import compress
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from greycells.backends.cpu.pipeline import make_pipeline
from greycells.backends.protocol import Array
from greycells.backends.stages import WEIGHT_FORMATS
from greycells.checks import one_of, whole_number
from greycells.errors import InputError
from greycells.layers.padding import as_numbers
from greycells.networks.calling import state_arrays
from greycells.networks.streaming.builder import RingBuffer
from greycells.networks.streaming.lowering import Lowered

MAX_STREAMS = 2**20
_FLOAT32 = np.dtype(np.float32)


class Stream:
    """A model that runs a sample or a block at a time. Any causal model's `stream` makes one.

    It has its own copy of the weights and its own state, and belongs to one thread at a time.

    batch:   how many independent streams advance together; every array then has that axis first
    weights: "float32"; or "bfloat16" or "int8", which are less exact, and faster where large
    threads: for a batch, or for weights that one core's cache cannot hold
    start:   the state to begin with and to `reset` to, if not the cell's own
    """

    def __init__(
        self,
        network: Lowered,
        batch: int | None = None,
        weights: str = "float32",
        threads: int = 1,
        start: Sequence[ArrayLike] | None = None,
    ) -> None:
        self.batch = None if batch is None else whole_number("batch", batch, most=MAX_STREAMS)
        self.weights = one_of("weights", weights, WEIGHT_FORMATS)
        threads = whole_number("threads", threads)
        self.input_size, self.output_size = network.builder.widths[0], network.builder.widths[-1]
        table = network.inputs[0].table if len(network.inputs) == 1 else None
        self._tokens = 0 if table is None else len(table)
        self._rows = self.batch or 1
        self._step_shape = (self.batch, self.output_size) if self.batch else (self.output_size,)

        self.executor, self._states = network.executor, network.states
        self.pipeline = make_pipeline(network.stages(weights), weights, self._rows == 1, threads)
        self._renew()
        if start is None:
            start = [np.full(s.shape(1), s.start) for s, _ in self._states]
        self._starts = self._by_stage(start, 1)
        self.reset()

    def _renew(self) -> None:
        self.pipeline = self.pipeline.renewed(self._rows)
        shortcuts = (None if self.batch else self.pipeline.shortcut(axes) for axes in (1, 2))
        self._step, self._process = (run or (lambda x, out: False) for run in shortcuts)

    def step(self, x: Any, out: Array | None = None) -> Array:
        """From one sample, (features,) in float32 or a token's id, to its (outputs,)."""
        result = np.empty(self._step_shape, _FLOAT32) if out is None else out
        return result if self._step(x, result) else self._advance(x, out, timed=False)

    def process(self, block: Any, out: Array | None = None) -> Array:
        """From (time, features), or (time,) ids, to (time, outputs): a `step` for each sample."""
        result = out
        if out is None and type(block) is np.ndarray and block.shape[1:] == (self.input_size,):
            result = np.empty((len(block), self.output_size), _FLOAT32)
        if result is not None and self._process(block, result):
            return result
        return self._advance(block, out, timed=True)

    def _advance(self, given: Any, out: Array | None, timed: bool) -> Array:
        """The slow path, for input that the native call declined: convert it, or refuse it."""
        x, shape = self._shaped(given, timed)
        out = checked_out(out, shape)
        if x.size:
            self.pipeline.run(x, out.reshape(*x.shape[:2], -1))
        return out

    def _shaped(self, given: Any, timed: bool) -> tuple[Array, tuple[int, ...]]:
        """The input as the pipeline reads it, and the shape of the result."""
        x = checked_ids(given, self._tokens) if self._tokens else self._checked_samples(given)
        axes = (self.batch is not None) + timed
        features = () if self._tokens else (self.input_size,)
        is_bare = features == (1,) and x.ndim == axes  # one feature needs no axis
        outer = x.shape[:axes]
        if (
            x.ndim < axes
            or not (is_bare or x.shape[axes:] == features)
            or (self.batch and len(x) != self.batch)
        ):
            self._refuse_shape(x.shape, timed)
        steps = outer[-1] if timed else 1
        return x.reshape(self._rows, steps, *features), self._result_shape(outer, is_bare)

    def _result_shape(self, outer: tuple[int, ...], is_bare: bool) -> tuple[int, ...]:
        return outer if is_bare and self.output_size == 1 else (*outer, self.output_size)

    def _checked_samples(self, given: Any) -> Array:
        x = as_numbers("The sample", given)
        if hasattr(given, "dtype") and x.dtype != _FLOAT32:
            scale = (
                " Scale whole-number audio to the range -1 to 1." if x.dtype.kind in "iu" else ""
            )
            raise InputError(
                f"A stream takes float32, but got {x.dtype}. Pass x.astype(np.float32).{scale}"
            )
        with np.errstate(all="ignore"):
            x = np.require(x, _FLOAT32, ["C", "ALIGNED", "ENSUREARRAY"])
            if not math.isfinite(x.sum()):
                refuse_where(~np.isfinite(x), x, "which would stay in the state. Replace it")
        return x

    def _refuse_shape(self, shape: tuple[int, ...], timed: bool) -> NoReturn:
        names = f"batch={self.batch}", "time", f"features={self.input_size}"
        axes = compress(names, (self.batch, timed, not self._tokens))
        raise InputError(
            f"{'process' if timed else 'step'} expects the shape ({', '.join(axes)}), but got "
            f"{shape}. Give step one sample, and process a block of them."
        )

    def reset(self, rows: ArrayLike | None = None) -> None:
        """Go back to the start; in a batch, only the streams with these numbers, or this mask."""
        try:
            chosen = slice(None) if rows is None else np.arange(self._rows)[np.array(rows).tolist()]
        except (IndexError, ValueError):
            raise InputError(
                f"rows must be numbers below {self._rows}, or a mask that long, not {rows!r:.60}."
            ) from None
        for state, start in zip(self.pipeline.states, self._starts, strict=True):
            state[chosen] = start

    @property
    def state(self) -> tuple[Array, ...]:
        """A copy, as a call gives it: a (depth, batch, width) array for each part."""
        own, parts = self.pipeline.states, []
        for state, where in self._states:
            if isinstance(where, RingBuffer):
                rings = own[where.place].reshape(self._rows, state.depth, state.width)
                steps = np.arange(state.depth)[:, None] + own[where.place + 1][:, 0].astype(int)
                parts.append(rings[np.arange(self._rows), steps % state.depth])
            else:
                layers = np.stack([own[place] for place in where.places])
                parts.append(layers.reshape(state.shape(self._rows)))
        return tuple(parts)

    @state.setter
    def state(self, state: Sequence[ArrayLike]) -> None:
        for old, new in zip(self.pipeline.states, self._by_stage(state, self._rows), strict=True):
            old[...] = new

    def _by_stage(self, state: Sequence[ArrayLike], rows: int) -> list[Any]:
        """A user's state, as the pipeline holds it."""
        given = state_arrays("state", state, [each for each, _ in self._states], rows)
        arrays = [array.astype(np.float32) for array in given]
        held: dict[int, Any] = {}
        for array, (_, where) in zip(arrays, self._states, strict=True):
            if isinstance(where, RingBuffer):
                held |= {where.place: array.swapaxes(0, 1).reshape(rows, -1), where.place + 1: 0}
            else:
                held |= dict(zip(where.places, array.reshape(len(array), rows, -1), strict=True))
        return [held.get(place, 0) for place in range(len(self.pipeline.states))]

    def fork(self) -> Self:
        """A stream that goes on from here by itself. The two share their weights."""
        return copy(self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._renew()
        for new, old in zip(twin.pipeline.states, self.pipeline.states, strict=True):
            new[...] = old
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return self.fork()

    def __reduce__(self) -> NoReturn:
        raise InputError("A stream cannot be pickled. Pickle its model, and its `state`.")


def checked_ids(given: Any, tokens: int) -> Array:
    ids = as_numbers("The token", given)
    if ids.size and ids.dtype.kind not in "iu":
        raise InputError(f"This stream reads tokens' ids, as integers, but got {ids.dtype}.")
    wrong = (ids < 0) | (ids >= tokens)
    refuse_where(wrong, ids, f"but ids go from 0 to {tokens - 1}. Check the vocabulary")
    return np.require(ids, np.int32, ["C", "ALIGNED", "ENSUREARRAY"])


def checked_out(out: Any, shape: tuple[int, ...], dtype: Any = _FLOAT32) -> Array:
    """The user's array for a result, or a new one."""
    if out is None:
        return np.empty(shape, dtype)
    if type(out) is np.ndarray and out.shape == shape and out.dtype == dtype and out.flags.carray:
        return out
    got = f"{out.dtype} of the shape {out.shape}" if type(out) is np.ndarray else type(out).__name__
    raise InputError(
        f"out must be a contiguous, writable {np.dtype(dtype)} array of the shape {shape}, "
        f"but got {got}."
    )


def refuse_where(wrong: Array, values: Array, reason: str) -> None:
    if wrong.any():
        place = np.argwhere(wrong)[0].tolist()
        at = f" at {place}" if place else ""
        raise InputError(f"The input{at} is {values[tuple(place)]}, {reason}.")
