"""The three kinds of input that PyTorch's modules take: batched, unbatched and packed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from greycells.backends.protocol import Array, Backend
from greycells.backends.sequences import Sequences
from greycells.errors import InputError


class Batch:
    """(time, batch, features), or batch first: read and written where it lies."""

    def __init__(self, x: Tensor, batch_first: bool) -> None:
        self.shape, self.batch_first = x.shape[:2], batch_first
        batch, steps = self.shape if batch_first else self.shape[::-1]
        self.sequences = Sequences.equal(batch, steps, not batch_first)

    def state_shape(self, depth: int, *own: int) -> tuple[int, ...]:
        return depth, self.sequences.batch, *own

    def initial(self, state: Tensor) -> Tensor:
        """From the user's shape and order to the sequences'."""
        return state

    def result(
        self, outputs: Tensor, final: Sequence[Tensor]
    ) -> tuple[Tensor | PackedSequence, Sequence[Tensor]]:
        return outputs, final

    def strip(self, backend: Backend, array: Array) -> Array:
        """From x's layout to (positions, width)."""
        return array.reshape(-1, array.shape[-1])

    def restore(self, backend: Backend, rows: Array) -> Array:
        return rows.reshape(*self.shape, rows.shape[1])


class Unbatched(Batch):
    """(time, features), whose states have no batch axis either."""

    def state_shape(self, depth: int, *own: int) -> tuple[int, ...]:
        return depth, *own

    def initial(self, state: Tensor) -> Tensor:
        return state.unsqueeze(1)

    def result(self, outputs: Tensor, final: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        return outputs.squeeze(0), [state.squeeze(1) for state in final]


class OneStep(Batch):
    """(batch, features) or (features), as torch.nn's cells take it. States have no layer axis."""

    def __init__(self, x: Tensor) -> None:
        self.shape = x.shape[:-1]
        self.sequences = Sequences.equal(self.shape.numel(), 1)

    def state_shape(self, depth: int, *own: int) -> tuple[int, ...]:
        return *self.shape, *own


class Packed(Batch):
    """Every first step, then every second, and so on. No stride describes that, so rows move."""

    def __init__(self, packed: PackedSequence) -> None:
        x, self.batch_sizes, self._sorted, self._unsorted = packed
        running = np.array(self.batch_sizes.tolist(), np.int64)
        if not (
            x.dim() == 2
            and running.ndim == 1
            and running.sum() == len(x) > 0
            and running[-1] > 0
            and (running[1:] <= running[:-1]).all()
        ):
            raise InputError(
                f"The PackedSequence's batch_sizes do not describe its data, of shape "
                f"{tuple(x.shape)}. Make it with pack_padded_sequence or pack_sequence."
            )
        for order in (self._sorted, self._unsorted):
            if order is not None and order.shape != (running[0],):
                raise InputError(
                    f"The PackedSequence has {running[0]} sequences, but indices of shape "
                    f"{tuple(order.shape)}. Make it with pack_padded_sequence or pack_sequence."
                )
        # Sequence b is as long as the number of steps at which more than b are running.
        lengths = np.searchsorted(-running, -np.arange(running[0]))
        self.sequences = sequences = Sequences.end_to_end(lengths)
        step_starts = np.cumsum(running) - running
        self._sources = (step_starts[sequences.steps_in] + sequences.owners).astype(np.int32)
        self._positions = np.empty_like(self._sources)
        self._positions[self._sources] = np.arange(sequences.positions)

    def initial(self, state: Tensor) -> Tensor:
        return state if self._sorted is None else state.index_select(1, self._sorted)

    def result(
        self, outputs: Tensor, final: Sequence[Tensor]
    ) -> tuple[PackedSequence, Sequence[Tensor]]:
        if self._unsorted is not None:
            final = [state.index_select(1, self._unsorted) for state in final]
        return PackedSequence(outputs, self.batch_sizes, self._sorted, self._unsorted), final

    def strip(self, backend: Backend, array: Array) -> Array:
        return backend.take_rows(array, self._sources)

    def restore(self, backend: Backend, rows: Array) -> Array:
        return backend.take_rows(rows, self._positions)


def is_one_step(x: object, batch_first: bool) -> bool:
    if not isinstance(x, Tensor) or x.dim() not in (2, 3):
        return False
    return x.shape[1 if batch_first and x.dim() == 3 else 0] == 1


def checked_resets(resets: object, x: Tensor | PackedSequence) -> Tensor:
    """A boolean for each step of each sequence, packed as x is."""
    if isinstance(x, PackedSequence):
        x, resets = x.data, resets.data if isinstance(resets, PackedSequence) else resets
    if not isinstance(resets, Tensor):
        found = f"a {type(resets).__name__}"
    elif resets.dtype is not torch.bool or resets.shape != x.shape[:-1]:
        found = f"{resets.dtype} of shape {tuple(resets.shape)}"
    else:
        return resets
    raise InputError(
        f"resets must be a tensor of booleans of shape {tuple(x.shape[:-1])}, which is the input's "
        f"without its features, but is {found}. Pass, for instance, resets=episode_starts.bool()."
    )


def batch_of(x: Tensor | PackedSequence, batch_first: bool) -> tuple[Tensor, Batch]:
    if isinstance(x, PackedSequence):
        return x.data, Packed(x)
    if not isinstance(x, Tensor):
        raise InputError(f"input must be a tensor or a PackedSequence, not a {type(x).__name__}.")
    if x.dim() not in (2, 3):
        axes = "batch, time" if batch_first else "time, batch"
        raise InputError(
            f"input has shape {tuple(x.shape)}, but must be ({axes}, features) or (time, features)."
        )
    if x.dim() == 3:
        return x, Batch(x, batch_first)
    x = x.unsqueeze(0)
    return x, Unbatched(x, batch_first=True)
