"""What a view costs to compute, and which steps to measure where it cannot afford them all."""

from collections.abc import Iterable
from math import prod

import numpy as np

from greycells.backends.protocol import Array
from greycells.layers.direction import Direction
from greycells.layers.heads import HeadDirection
from greycells.networks import operations as ops
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph

MOST_ACTIVATIONS = 8_000_000  # of the copies of an input that run at a time


def flops(executor: Executor, values: Iterable[int]) -> int:
    """For one step forward through these operations. Even the smallest network costs something."""
    graph, weights = executor.graph, 0
    for value, operation in graph.all(ops.Operation, values):
        match operation:
            case ops.Recurrence():
                levels = executor.weights[value].layers
                weights += sum(_weights_of(direction) for level in levels for direction in level)
            case ops.Linear(size=size):
                weights += size * graph.argument_types(value)[0].width
            case ops.Convolution(size=size, kernel=kernel, groups=groups):
                weights += size * kernel * graph.argument_types(value)[0].width // groups
    return 100_000 + 2 * weights


def _weights_of(direction: Direction | HeadDirection) -> int:
    if isinstance(direction, Direction):
        return sum(prod(weight.shape) for weight in {w for w, _ in direction.matrices.values()})
    # Updating and reading an entry of a state costs about as much as three weights.
    weights = sum(prod(weight.shape) for weight in direction.weights.values())
    return weights + 3 * sum(direction.state_widths)


def state_size(graph: Graph, values: Iterable[int]) -> int:
    """How many numbers these operations keep for each sequence, however short it is."""
    return sum(prod(state.shape(1)) for value in values for state in graph.states_of(value))


def evenly_spaced(count: int, most: float) -> Array:
    """At most so many of the numbers below `count`, evenly apart, and always the last."""
    return np.unique(np.linspace(count - 1, 0, int(np.clip(most, 1, count))).round().astype(int))
