"""Chain layers' backward functions, so that a network with branches is written only forward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from greycells.backends.arrays import add, copied, copy, zeros
from greycells.backends.protocol import Array, Backend, Indices, RuntimeScalar
from greycells.backends.randomness import new_seed
from greycells.layers.noise import Noise
from greycells.layers.parameters import Parameter


@dataclass(eq=False, slots=True)
class Flow:
    """A (rows, width) value; and, on the way back, the gradient that has reached it."""

    value: Array
    gradient: Array | None = None


class Before(NamedTuple):
    """How much of the batch lies with earlier ranks, so that dropout's masks go on from there."""

    sequences: int = 0
    inputs: int = 0  # positions
    answers: int = 0


class Tape:
    """One pass through a network. Without `gradients` it only predicts, and remembers nothing."""

    def __init__(
        self,
        backend: Backend,
        gradients: Array | None = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.backend, self._gradients, self.rng = backend, gradients, rng
        self.learns = gradients is not None
        self.rows: dict[Parameter, Indices] = {}  # of large tables, those that were used
        self.before = Before()
        self.first_row = 0  # a network moves this where its rows change their meaning
        self._ways_back: list[Callable[[], None]] = []

    @property
    def gradients(self) -> Array:
        assert self._gradients is not None
        return self._gradients

    def on_the_way_back(self, backward: Callable[[], None]) -> None:
        if self.learns:
            self._ways_back.append(backward)

    def result(self, value: Array, backward: Callable[[Array], None]) -> Flow:
        """A layer's output. `backward` will get its gradient, if any reaches it."""
        flow = Flow(value)
        self.on_the_way_back(lambda: None if flow.gradient is None else backward(flow.gradient))
        return flow

    def send(self, flow: Flow, gradient: Array) -> None:
        """Add to a flow's gradient. The array is the tape's from here on."""
        if flow.gradient is None:
            flow.gradient = gradient
        else:
            self.backend.apply(add, flow.gradient, gradient)

    def backward(self) -> None:
        while self._ways_back:
            self._ways_back.pop()()

    def dropout(self, x: Flow, rate: float) -> Flow:
        if not (self.rng and rate):
            return x
        drop = Noise(RuntimeScalar(new_seed(self.rng)), first_row=self.first_row).mask(
            self.backend, rate
        )
        return self.result(drop(x.value), lambda gradient: self.send(x, drop(gradient)))

    def sum(self, first: Flow, *others: Flow) -> Flow:
        total = copied(self.backend, first.value)
        for other in others:
            self.backend.apply(add, total, other.value)

        def backward(gradient: Array) -> None:
            for other in others:
                self.send(other, copied(self.backend, gradient))
            self.send(first, gradient)

        return self.result(total, backward)

    def join(self, *parts: Flow) -> Flow:
        """Side by side."""
        ends = np.cumsum([part.value.shape[1] for part in parts]).tolist()
        columns = list(map(slice, [0, *ends], ends))
        whole = self.backend.empty(len(parts[0].value), ends[-1])
        for part, own in zip(parts, columns, strict=True):
            self.backend.apply(copy, whole[:, own], part.value)

        def backward(gradient: Array) -> None:
            for part, own in zip(parts, columns, strict=True):
                self.send(part, gradient[:, own])

        return self.result(whole, backward)

    def take(self, x: Flow, rows: Indices) -> Flow:
        def backward(gradient: Array) -> None:
            if x.gradient is None:
                x.gradient = zeros(self.backend, *x.value.shape)
            self.backend.add_rows(x.gradient, gradient, rows)

        return self.result(self.backend.take_rows(x.value, rows), backward)
