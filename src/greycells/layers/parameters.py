"""A network's learned arrays, as named views of one flat buffer."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array, Backend
from greycells.errors import InputError
from greycells.graph.cell import Init
from greycells.graph.inits import first_values
from greycells.layers.padding import as_numbers

T = TypeVar("T")
Initialiser = Callable[[np.random.Generator, tuple[int, ...]], Any]

Layout = tuple[tuple[int, ...], tuple[int, ...]]  # a shape in memory, and the order of its axes

MAX_PARAMETERS = 2**31
CACHE_LINE = 16  # floats


def in_cache_lines(floats: int) -> int:
    return (floats + CACHE_LINE - 1) // CACHE_LINE


def uniform(low: float, high: float) -> Initialiser:
    return lambda rng, shape: low + (high - low) * rng.random(shape, np.float32)


def normal(deviation: float) -> Initialiser:
    return lambda rng, shape: deviation * rng.standard_normal(shape, np.float32)


def given(name: str, init: Init, heads: int = 1) -> Initialiser:
    """From a user's array or function, which is for one head."""
    return lambda rng, shape: first_values(name, init, shape, heads, rng)


@dataclass(frozen=True, eq=False)
class Parameter:
    """A (rows, columns) stretch of the flat buffer.

    Several arrays may be stacked in it, to be multiplied as one; users see each under its own name.
    """

    start: int
    shape: tuple[int, int]
    pieces: Mapping[str, Initialiser]
    is_vector: bool
    by_token: bool = False  # whether it has a row for each token, of which a step may use few
    layout: Layout | None = None  # if users see it with other axes
    trainable: bool = True  # if not, it gets no gradient and no weight decay

    def of(self, flat: Array) -> Array:
        """This parameter's part of the values, the gradients or any buffer laid out like them."""
        rows, columns = self.shape
        return flat[self.start : self.start + rows * columns].reshape(rows, columns)

    @property
    def piece_shape(self) -> tuple[int, ...]:
        if self.layout:
            return tuple(self.layout[0][axis] for axis in self.layout[1])
        (rows, columns), count = self.shape, len(self.pieces)
        return (columns // count,) if self.is_vector else (rows // count, columns)

    def named(self, flat: Array) -> dict[str, Array]:
        if self.layout:
            shape, axes = self.layout
            return dict.fromkeys(self.pieces, self.of(flat).reshape(shape).transpose(axes))
        stacked = self.of(flat).reshape(len(self.pieces), *self.piece_shape)
        return dict(zip(self.pieces, stacked, strict=True))


class Parameters:
    """Layers declare what they need; then `initialise` or `load` gives it all values."""

    values: Array

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.declared: list[Parameter] = []
        self.size = 0  # of the flat buffer, where each parameter starts on a cache line
        self._names: set[str] = set()
        self._derived: dict[Hashable, Any] = {}

    def matrix(
        self,
        pieces: Mapping[str, Initialiser],
        rows: int,
        columns: int,
        by_token: bool = False,
        layout: Layout | None = None,
        trainable: bool = True,
    ) -> Parameter:
        """Declare (rows, columns) matrices, one on top of the other."""
        shape = len(pieces) * rows, columns
        return self._declare(
            Parameter(self.size, shape, pieces, False, by_token, layout, trainable)
        )

    def vector(
        self,
        pieces: Mapping[str, Initialiser],
        size: int,
        layout: Layout | None = None,
        trainable: bool = True,
    ) -> Parameter:
        """Declare vectors, side by side in one row."""
        return self._declare(
            Parameter(self.size, (1, len(pieces) * size), pieces, True, False, layout, trainable)
        )

    def _declare(self, parameter: Parameter) -> Parameter:
        if not self._names.isdisjoint(parameter.pieces):
            raise InputError(f"Two weights are named {min(self._names & {*parameter.pieces})!r}.")
        self._names.update(parameter.pieces)
        self.declared.append(parameter)
        self.size += in_cache_lines(prod(parameter.shape)) * CACHE_LINE
        if self.size > MAX_PARAMETERS:
            raise InputError(
                f"The network would have more than {MAX_PARAMETERS:,} parameters, which is the "
                "limit. Choose smaller sizes or fewer layers."
            )
        return parameter

    @property
    def count(self) -> int:
        return sum(prod(parameter.shape) for parameter in self.declared)

    def zeros(self) -> Array:
        """A flat buffer for gradients, or for an optimiser's statistics."""
        return zeros(self.backend, self.size)

    def named(self, flat: Array) -> dict[str, Array]:
        """Views of a flat buffer, by the names of a state dict."""
        return {name: view for p in self.declared for name, view in p.named(flat).items()}

    def initialise(self, rng: np.random.Generator) -> None:
        values = self.zeros()
        for parameter in self.declared:
            for name, view in parameter.named(values).items():
                view[...] = parameter.pieces[name](rng, view.shape)
        self.assign(values)

    def load(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Take every value from a state dict. If anything is wrong with it, nothing changes."""
        self._check(arrays)  # before anything is allocated: a small file may claim huge sizes
        values = self.zeros()
        for name, view in self.named(values).items():
            view[...] = np.asarray(arrays[name])
        self.assign(values)

    def _check(self, arrays: Mapping[str, ArrayLike]) -> None:
        shapes = {name: p.piece_shape for p in self.declared for name in p.pieces}
        missing = [name for name in shapes if name not in arrays]
        stray = [name for name in arrays if name not in shapes]
        if missing or stray:
            problems = [
                f"{verb} {_first_few(names)}"
                for verb, names in (("lacks", missing), ("has no place for", stray))
                if names
            ]
            raise InputError(
                f"The weights do not fit: this network {' and '.join(problems)}. "
                "Check the cell, the number of layers and the directions."
            )
        for name, shape in shapes.items():
            if (found := as_numbers(name, arrays[name]).shape) != shape:
                raise InputError(
                    f"{name} has shape {found}, but this network expects {shape}. "
                    "Check the sizes that it was built with."
                )

    def assign(self, values: Array) -> None:
        """Use these values from now on. Call this after changing them in place, too."""
        self.values, self._derived = self.backend.asarray(values), {}

    def derived(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Something computed from the values, such as a packed matrix, kept until they change."""
        derived = self._derived
        if key not in derived:
            derived[key] = compute()
        return derived[key]


def _first_few(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:5]))
    return f"{shown} and more" if len(names) > 5 else shown
