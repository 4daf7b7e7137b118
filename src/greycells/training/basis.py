"""The axes along which a matrix's gradients are uncorrelated, for the optimiser to work in."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from greycells.backends import make_backend
from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array, Backend
from greycells.forking import lock_for_forks

RIDGE = 0.01  # of the mean eigenvalue; weaker directions count as equal, and are left as they lie


class Basis:
    """`axes` has one axis in each column."""

    def __init__(self, backend: Backend, size: int) -> None:
        self.backend = self._precise = backend
        if backend.precision == "int8":  # too coarse for squares, which span many magnitudes
            self._precise = make_backend("float32", backend.threads)
        self.covariance = zeros(backend, size, size)
        self.axes = np.eye(size, dtype=backend.dtype)
        self.summed: Callable[[Array], Array] | None = None  # over ranks that have the other rows
        self.pack()

    def pack(self) -> None:
        self.forth, self.back = self.backend.pack(self.axes), self.backend.pack(self.axes.T)

    def follow(self, step: int, gradient: Array, mean: Array, square: Array) -> bool:
        """Take in a gradient. Now and then turn the axes, and Adam's means too, and say so."""
        backend = self.backend
        if step < 20 or step % 4 == 0:
            if self.summed:
                self.covariance += self.summed(np.asarray(backend.matmul(gradient.T, gradient)))
            else:
                backend.matmul(gradient.T, gradient, add=self.covariance, out=self.covariance)
        # The axes settle as training goes on: at steps 1, 2, 4, ... and then at a steady pace.
        if step.bit_count() > 1 and step % (64 if step < 512 else 128) != 0:
            return False
        covariance = np.array(self.covariance, np.float64)
        if not (np.isfinite(covariance).all() and covariance.any()):
            return False
        axes = _turned(self.axes, covariance)
        turn = self._precise.matmul(self.axes.T, axes)
        mean[...] = backend.matmul(mean, turn)
        square[...] = self._precise.matmul(square, turn * turn)
        self.axes[...] = axes
        self.covariance *= 0.5
        self.pack()
        return True


def _turned(axes: Array, covariance: Array) -> Array:
    """One step of orthogonal iteration towards the eigenvectors.

    The exact ones swing about wherever two eigenvalues are close, so that a rounding error, from
    another number of threads or ranks, would give another model.
    """
    covariance += RIDGE * covariance.diagonal().mean() * np.eye(len(axes))
    # On one BLAS thread: more would spin against ours afterwards, and change the last bits.
    with _blas_lock, _blas().limit(limits=1, user_api="blas"):
        return np.ascontiguousarray(np.linalg.qr(covariance @ axes).Q, axes.dtype)


_blas_lock = lock_for_forks()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
