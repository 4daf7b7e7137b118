"""Gather earlier steps of sequences, from this call's input or from the state of the last."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from greycells.backends.arrays import contiguous, copy
from greycells.backends.protocol import Array, Indices
from greycells.forking import cached_property
from greycells.graph.node import CellError
from greycells.networks.tape import SHARED_ROW, Steps, Tape, Tensor

MAX_HISTORY = 2**16  # steps
MAX_HISTORY_VALUES = 2**24
TAPS_AT_ONCE = 2**21  # values

Numbers = NDArray[np.integer]


def check_history(steps: int, width: int) -> None:
    if steps > MAX_HISTORY or steps * width > MAX_HISTORY_VALUES:
        raise CellError(
            f"This layer would keep {steps:,} steps of {width:,} values, and the limits are "
            f"{MAX_HISTORY:,} steps and {MAX_HISTORY_VALUES:,} values. Look less far back."
        )


class History:
    """The rows of `x`, and of a (depth, batch, width) `past` whose last step is the latest."""

    def __init__(self, tape: Tape, x: Tensor, past: Tensor | None) -> None:
        self.tape, self.steps = tape, x.steps
        self.depth = 0 if past is None else len(past.value)
        self.rows = x if past is None else _stacked(tape, x, past)

    def places(self, owners: Numbers, times: Numbers, offsets: Numbers) -> Indices:
        """(times, offsets): the row of each step's neighbours, or -1 where there is none.

        `owners` are the steps' sequences, and the `offsets` are in ascending order.
        """
        sequences = self.steps.sequences
        places = np.add.outer(sequences.starts[owners] + times, offsets, dtype=np.int32)
        is_near_edge = (times + offsets[0] < 0) | (times + offsets[-1] >= sequences.lengths[owners])
        edge = np.flatnonzero(is_near_edge) if self.steps.resets is None else slice(None)
        owners, times = owners[edge, None], times[edge, None]
        wanted = times + offsets
        in_past = sequences.positions + (self.depth + wanted) * sequences.batch + owners
        exists = (wanted >= -self.depth) & (wanted < sequences.lengths[owners])
        if self.steps.resets is not None:
            exists &= self._episodes(owners, wanted) == self._episodes(owners, times)
        places[edge] = np.where(exists, np.where(wanted < 0, in_past, places[edge]), -1)
        return places

    def _episodes(self, owners: Numbers, times: Numbers) -> Numbers:
        """A number that goes up at each reset."""
        sequences = self.steps.sequences
        rows = sequences.starts[owners] + np.clip(times + 1, 0, sequences.lengths[owners])
        return self._resets_before[rows]

    @cached_property
    def _resets_before(self) -> Numbers:
        return np.append(0, np.cumsum(np.asarray(self.steps.resets) > 0))

    def latest_places(self, depth: int) -> Indices:
        """(batch, depth): the rows of each sequence's last steps."""
        sequences = self.steps.sequences
        return self.places(
            np.arange(sequences.batch), sequences.lengths - 1, np.arange(1 - depth, 1)
        )

    def take(self, places: Indices, steps: Steps = SHARED_ROW) -> Tensor:
        return self.tape.take(self.rows, places.ravel(), steps)

    def latest(self, depth: int) -> Tensor:
        """(depth, batch, width): the `past` of the next call."""
        rows = self.take(self.latest_places(depth).T)
        return reshaped(self.tape, rows, SHARED_ROW, depth, self.steps.sequences.batch)


def in_blocks(tape: Tape, steps: Steps, taps: int, compute: Callable[[slice], Tensor]) -> Tensor:
    """The result for all the steps, where `compute` gathers so many `taps` for each of some rows.

    Unless a backward pass needs them, few taps are held at a time.
    """
    count, block = steps.sequences.positions, max(64, TAPS_AT_ONCE // taps)
    if tape.records or count <= block:
        return compute(slice(None))
    for first in range(0, count, block):
        part = compute(rows := slice(first, first + block)).value
        if not first:
            whole = tape.backend.empty(count, part.shape[1])
        tape.backend.apply(copy, whole[rows], part)
    return Tensor(whole, steps)


def reshaped(tape: Tape, x: Tensor, steps: Steps, *shape: int, width: int | None = None) -> Tensor:
    """The same values with other leading axes, and perhaps another width."""
    backend, before = tape.backend, x.value.shape

    def backward(gradient: Array) -> None:
        tape.send(x, contiguous(backend, gradient).reshape(before), borrowed=True)

    value = contiguous(backend, x.value).reshape(*shape, width or before[-1])
    return tape.record(value, steps, backward)


def _stacked(tape: Tape, x: Tensor, past: Tensor) -> Tensor:
    (positions, width), backend = x.value.shape, tape.backend
    rows = backend.empty(positions + past.value.size // width, width)
    backend.apply(copy, rows[:positions], x.value)
    backend.apply(copy, rows[positions:], past.value.reshape(-1, width))

    def backward(gradient: Array) -> None:
        tape.send(x, gradient[:positions], borrowed=True)
        tape.send(past, gradient[positions:].reshape(past.value.shape), borrowed=True)

    return tape.record(rows, SHARED_ROW, backward)


def counts_in(state: Tensor, most: int) -> NDArray[np.int64]:
    """A state that counts steps, as whole numbers that are safe to index with."""
    counts = np.asarray(state.value).ravel()
    if not ((counts >= 0) & (counts <= most)).all():
        raise CellError(
            f"A part of the state counts steps, from 0 to {most}, but holds other values. "
            "Pass a state that this network returned."
        )
    return counts.astype(np.int64)


def counting_state(tape: Tape, counts: Numbers) -> Tensor:
    return Tensor(counts.astype(tape.backend.dtype).reshape(1, -1, 1), needs_gradient=False)
