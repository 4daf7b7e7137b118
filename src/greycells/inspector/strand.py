"""A recurrent stack together with what it read, which is all that most measurements need."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.layers.direction import Direction, Input
from greycells.layers.parameters import Parameter
from greycells.layers.stack import Stack

MOST_STEPS = 2_000
MOST_VALUES = 18_000_000  # of gates and states, which at four bits each still fit on a page
NO_GRADIENTS = None  # for a way back that does not lead to the weights


class Text(NamedTuple):
    """A label for each step. Running tokens bring their own spaces; words and numbers do not."""

    tokens: list[str]
    style: Literal["running", "words", "numbers"]

    @classmethod
    def of_numbers(cls, steps: Array) -> "Text":
        """A single feature is shown itself. Steps of several are only counted."""
        single = steps.shape[1] == 1
        return cls(
            [f"{row[0]:.3g}" if single else str(t) for t, row in enumerate(steps)], "numbers"
        )


class Layer(NamedTuple):
    level: int
    reverse: bool
    signals: dict[str, Array]  # each gate, and then each state: (time, units)


@dataclass
class Strand:
    name: str
    source: Stack
    x: Array  # (time, features), float32
    text: Text

    @cached_property
    def stack(self) -> Stack:
        return in_precision(self.source, "float32")

    @cached_property
    def layers(self) -> list[Layer]:
        return self.trace(self.x, Sequences.equal(1, len(self.x)))

    @property
    def outputs(self) -> Array:
        top, output = self.layers[-len(self.stack.layers[-1]) :], self.stack.cell.states[0].name
        return np.hstack([layer.signals[output] for layer in top])

    @property
    def is_one_way(self) -> bool:
        return len(self.source.layers[0]) == 1

    def states_before(self, steps: Array) -> list[Array]:
        """A batch of states from which a one-way stack can go on at each of these steps."""
        states = list(self.stack.start(len(steps)))
        for state, array in zip(self.stack.cell.states, states, strict=True):
            for place, layer in enumerate(self.layers):
                array[place, steps > 0] = layer.signals[state.name][steps[steps > 0] - 1]
        return states

    def trace(
        self, x: Array, sequences: Sequences, initial: Sequence[Array] | None = None
    ) -> list[Layer]:
        cell = self.stack.cell
        traces = self.stack(Input(x), sequences, initial, trace=True).traces
        states = {state.new for state in cell.states}
        names = [name for name, gate in cell.gates if gate not in states]
        names += [state.name for state in cell.states]
        return [
            Layer(level, bool(side), {name: traces[f"{direction.name}.{name}"] for name in names})
            for level, directions in enumerate(self.stack.layers)
            for side, direction in enumerate(directions)
        ]


def in_precision(stack: Stack, precision: str) -> Stack:
    """The same stack on the CPU, in another precision. No other layer's weights come along."""
    twin, old = copy(stack), stack.parameters
    twin.parameters = new = copy(old)
    new.backend = make_backend(precision, old.backend.threads)
    values = np.zeros(old.size, new.backend.dtype)
    twin.layers = [list(map(copy, level)) for level in stack.layers]
    for direction in _directions(twin):
        direction.parameters = new
        for weight in _weights(direction):
            weight.of(values)[...] = weight.of(old.values)
    new.assign(values)
    return twin


def flops(*stacks: Stack) -> int:
    """For one step forward. Even the smallest cell costs something."""
    weights = [w for stack in stacks for each in _directions(stack) for w in _weights(each)]
    return 100_000 + 2 * sum(prod(weight.shape) for weight in weights)


def most_steps(stacks: Sequence[Stack]) -> int:
    values = sum(
        buffer.columns(direction.sizes)
        for stack in stacks
        for direction in _directions(stack)
        for buffer in (direction.step.input, *direction.step.traces.values())
    )
    return int(np.clip(MOST_VALUES // values, 1, MOST_STEPS))


def spread(count: int, most: float) -> Array:
    """At most so many of the numbers below `count`, evenly apart, and always the last."""
    return np.unique(np.linspace(count - 1, 0, int(np.clip(most, 1, count))).round().astype(int))


def lengths(vectors: Array) -> Array:
    """Along the last axis, and summed in float64, where small squares do not vanish."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors, dtype=np.float64))


def _directions(stack: Stack) -> list[Direction]:
    return [direction for level in stack.layers for direction in level]


def _weights(direction: Direction) -> set[Parameter]:
    return {weight for weight, _ in direction.matrices.values()} | {*direction.vectors.values()}
