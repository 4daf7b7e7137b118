"""Between users' padded (batch, time, width) arrays and the layers' (positions, width) matrices."""

import numpy as np
from numpy.typing import ArrayLike

from greycells.backends.protocol import Array, Backend, Indices
from greycells.backends.sequences import Sequences
from greycells.errors import InputError


def as_floats(name: str, values: ArrayLike, backend: Backend) -> Array:
    """A user's numbers as an array that kernels can read, copied only if they must be."""
    array = as_numbers(name, values)
    return array.astype(backend.dtype, order="C", copy=not array.flags.aligned)


def as_numbers(name: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        fix = " Pad the sequences to one length, and pass lengths." if name == "x" else ""
        raise InputError(f"{name} is not a rectangular array.{fix}") from error
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, but has the dtype {array.dtype}.")
    return array


class Padding:
    def __init__(self, backend: Backend, batch: int, steps: int, lengths: ArrayLike | None) -> None:
        self.backend, self.shape = backend, (batch, steps)
        self._real: Indices | None = None
        if lengths is None:
            self.sequences = Sequences.equal(batch, steps)
            return
        lengths = as_numbers("lengths", lengths)
        if lengths.shape != (batch,) or (batch and lengths.dtype.kind not in "iu"):
            raise InputError(
                f"lengths must be {batch} whole numbers, one for each row of x, but has shape "
                f"{lengths.shape} and dtype {lengths.dtype}."
            )
        if (wrong := np.flatnonzero((lengths < 0) | (lengths > steps))).size:
            raise InputError(
                f"lengths[{wrong[0]}] is {lengths[wrong[0]]}, "
                f"but must be from 0 to x's {steps} steps."
            )
        self.sequences = Sequences.end_to_end(lengths.astype(np.int64))
        real = self.real
        self._real = np.flatnonzero(real).astype(np.int32)
        self._sources = np.where(real.ravel(), np.cumsum(real) - 1, -1).astype(np.int32)

    @property
    def is_whole(self) -> bool:
        return self._real is None

    @property
    def real(self) -> Array:
        """(batch, time), false in the padding."""
        return np.arange(self.shape[1]) < self.sequences.lengths[:, None]

    def strip(self, padded: Array) -> Array:
        rows = padded.reshape(-1, padded.shape[2])
        return rows if self._real is None else self.backend.take_rows(rows, self._real)

    def restore(self, rows: Array) -> Array:
        """With zeros past each row's length."""
        if self._real is not None:
            rows = self.backend.take_rows(rows, self._sources)
        return rows.reshape(*self.shape, rows.shape[1])
