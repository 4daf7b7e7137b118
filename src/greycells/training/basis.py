"""The eigenbasis of a matrix's gradients, in which the optimiser works."""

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
    """`axes` has one eigenvector of the gradients' covariance in each column."""

    def __init__(self, backend: Backend, size: int) -> None:
        self.backend = backend
        # Eigenvalues and squared gradients span too many magnitudes for bfloat16 or int8.
        self._precise = make_backend(np.dtype(backend.dtype).name, backend.threads)
        self.covariance = zeros(backend, size, size)
        self.axes = np.eye(size, dtype=backend.dtype)
        self.summed: Callable[[Array], Array] | None = None  # over ranks that have the other rows
        self.pack()

    def pack(self) -> None:
        self.forth, self.back = self.backend.pack(self.axes), self.backend.pack(self.axes.T)

    def follow(self, step: int, gradient: Array, mean: Array, square: Array) -> bool:
        """Take in a gradient. Now and then update the axes, and Adam's means too, and say so."""
        backend = self.backend
        if step < 20 or step % 4 == 0:
            if self.summed:
                self.covariance += self.summed(np.asarray(backend.matmul(gradient.T, gradient)))
            else:
                backend.matmul(gradient.T, gradient, add=self.covariance, out=self.covariance)
        # The axes settle as training goes on: at steps 1, 2, 4, ... and then at a steady pace.
        if step.bit_count() > 1 and step % (128 if step < 512 else 256) != 0:
            return False
        covariance = np.array(self.covariance)
        if not (np.isfinite(covariance).all() and covariance.any()):
            return False
        axes = self._iterated(covariance)
        rotation = self._precise.matmul(self.axes.T, axes)
        mean[...] = self._precise.matmul(np.asarray(mean), rotation)
        square[...] = self._precise.matmul(np.asarray(square), rotation * rotation)
        self.axes[...] = axes
        self.covariance *= 0.5
        self.pack()
        return True

    def _iterated(self, covariance: Array) -> Array:
        """The axes after one step of orthogonal iteration towards the eigenvectors.

        The exact ones swing about wherever two eigenvalues are close, so that a rounding error,
        from another number of threads or ranks, would give another model.
        """
        covariance /= covariance.diagonal().mean(dtype=float)
        covariance[np.diag_indices_from(covariance)] += RIDGE
        product = self._precise.matmul(covariance, self.axes)
        # On one BLAS thread: more would spin against ours afterwards, and change the last bits.
        with _blas_lock, _blas().limit(limits=1, user_api="blas"):
            return np.ascontiguousarray(np.linalg.qr(product).Q)


_blas_lock = lock_for_forks()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
