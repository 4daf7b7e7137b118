"""Rearrange the features of each row."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from greycells.backends.arrays import add, contiguous, copy, zeros
from greycells.backends.protocol import Array, Backend
from greycells.networks.operations.base import Operation
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import Type, require_kind
from greycells.storage.structs import Count, Size, require


class Slice(Operation, frozen=True):
    start: Count
    stop: Size

    def type(self, x: Type) -> Type:
        require_kind("A slice", "numbers", x)
        require(self.start < self.stop <= x.width, "A slice lies outside its value.")
        return Type(self.stop - self.start, x.axis)

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        return columns_of(tape, x, self.start, self.stop)


class Concat(Operation, frozen=True):
    def type(self, first: Type, *others: Type) -> Type:
        require_kind("concat", "numbers", first, *others)
        require(all(x.axis == first.axis for x in others), "concat got values of unlike steps.")
        return Type(first.width + sum(x.width for x in others), first.axis)

    def forward(self, tape: Tape, weights: None, *parts: Tensor) -> Tensor:
        return side_by_side(tape, parts)


class Repeat(Operation, frozen=True):
    """Each feature so many times in a row. That is how one number meets a wider value."""

    times: Size

    def type(self, x: Type) -> Type:
        require_kind("Repeating", "numbers", x)
        return Type(x.width * self.times, x.axis)

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        backend, (rows, width) = tape.backend, x.value.shape

        def backward(gradient: Array) -> None:
            sums = _row_sums(backend, contiguous(backend, gradient).reshape(-1, self.times))
            tape.send(x, sums.reshape(rows, width))

        copies = _repeated(backend, x.value, self.times).reshape(rows, width * self.times)
        return tape.record(copies, x.steps, backward)


class Sum(Operation, frozen=True):
    """Of all the features."""

    def type(self, x: Type) -> Type:
        require_kind("A sum", "numbers", x)
        return Type(1, x.axis)

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        backend, width = tape.backend, x.value.shape[1]
        total = _row_sums(backend, x.value).reshape(-1, 1)
        return tape.record(total, x.steps, lambda d: tape.send(x, _repeated(backend, d, width)))


def _row_sums(backend: Backend, values: Array) -> Array:
    """From (rows, width) to (rows,). A product with ones would be rounded in bfloat16."""
    rows = np.arange(len(values), dtype=np.int32)
    return backend.dot_rows(values, rows, backend.full(1.0, 1, values.shape[1]), 0 * rows)


def _repeated(backend: Backend, values: Array, times: int) -> Array:
    """(values.size, times): a row of copies for each value."""
    scales = contiguous(backend, values).reshape(-1)
    rows, copies = np.arange(len(scales), dtype=np.int32), zeros(backend, len(scales), times)
    backend.add_scaled_rows(copies, rows, backend.full(1.0, 1, times), 0 * rows, scales)
    return copies


def columns_of(tape: Tape, x: Tensor, start: int, stop: int) -> Tensor:
    def backward(gradient: Array) -> None:
        if stop - start == x.value.shape[1]:
            tape.send(x, gradient, borrowed=True)
        elif x.needs_gradient:
            tape.backend.apply(add, tape.gradient_of(x)[:, start:stop], gradient)

    return tape.record(x.value[:, start:stop], x.steps, backward)


def side_by_side(tape: Tape, parts: Sequence[Tensor]) -> Tensor:
    ends = list(accumulate(part.value.shape[1] for part in parts))
    columns, whole = list(map(slice, [0, *ends], ends)), parts[0].value
    if len(parts) > 1:
        whole = tape.backend.empty(len(whole), ends[-1])
        for part, own in zip(parts, columns, strict=True):
            tape.backend.apply(copy, whole[:, own], part.value)

    def backward(gradient: Array) -> None:
        for part, own in zip(parts, columns, strict=True):
            tape.send(part, gradient[:, own], borrowed=True)

    return tape.record(whole, parts[0].steps, backward)
