"""Layer traces: the gates and states of each recurrent layer, and the values that have a name."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.inspector.activations import Activations
from greycells.inspector.budget import flops
from greycells.layers.stack import Stack
from greycells.networks import operations as ops
from greycells.networks.executor import Executor
from greycells.networks.operations.recurrent import scan
from greycells.networks.tape import Steps, Tape, Tensor

MOST_STEPS = 2_000
MOST_VALUES = 18_000_000  # of gates and states, which at four bits each still fit on a page


class Layer(NamedTuple):
    level: int
    reverse: bool
    signals: dict[str, Array]  # each gate, and then each state: (time, units)
    matrices: dict[str, tuple[int, ...]]  # the (heads, rows, columns) of those that are matrices


@dataclass
class LayerTrace:
    """One `p.recurrent` of a network, with what it read. `value` is its place in the graph."""

    executor: Executor
    value: int
    operation: ops.Recurrence
    x: Array  # (time, features)
    gates: Mapping[str, Tensor]
    initial: Sequence[Array] = ()  # each (1, width), if the network computes its initial states

    @property
    def stack(self) -> Stack:
        return self.executor.weights[self.value]

    @property
    def argument(self) -> int:
        return self.executor.graph.vertices[self.value].args[0]

    @property
    def is_causal(self) -> bool:
        return self.operation.direction == "forward"

    @property
    def flops(self) -> int:
        return flops(self.executor, [self.value])

    @property
    def layers(self) -> list[Layer]:
        cell, is_reverse = self.stack.cell, self.operation.direction == "reverse"
        states = {state.new for state in cell.states}
        names = [name for name, gate in cell.gates if gate not in states]
        names += [state.name for state in cell.states]
        shapes = self.stack.trace_shapes
        return [
            Layer(
                level,
                is_reverse or bool(side),
                {name: self.gates[f"{direction.name}.{name}"].value for name in names},
                {n: shape for n in names if len(shape := shapes[f"{direction.name}.{n}"]) > 1},
            )
            for level, directions in enumerate(self.stack.layers)
            for side, direction in enumerate(directions)
        ]

    def states_before(self, steps: Array) -> list[Tensor]:
        """A batch of states from which a causal layer can go on at each of these steps."""
        states, layers = self.stack.start(len(steps)), self.layers
        for array, start in zip(states, self.initial, strict=False):
            array[...] = start
        for state, array in zip(self.stack.cell.states, states, strict=True):
            for place, layer in enumerate(layers):
                array[place, steps > 0] = layer.signals[state.name][steps[steps > 0] - 1]
        return [Tensor(array, needs_gradient=False) for array in states]

    def rerun(self, x: Array, sequences: Sequences, state: Sequence[Tensor]) -> "LayerTrace":
        """The same layer on other inputs."""
        gates: dict[str, Tensor] = {}
        tape = Tape(self.executor.backend, traces=gates)
        reverse = self.operation.direction == "reverse"
        scan(tape, self.stack, Tensor(x, Steps(sequences)), state, reverse=reverse, trace=True)
        return LayerTrace(self.executor, self.value, self.operation, x, gates)


def layer_traces(activations: Activations, values: Sequence[int]) -> list[LayerTrace]:
    """Of the recurrent layers among the values, none of which may have been computed yet."""
    graph, gates = activations.graph, dict[str, Tensor]()
    layers = [(v, layer, graph.vertices[v].args) for v, layer in graph.all(ops.Recurrence, values)]
    activations.compute(sorted({end for value, _, args in layers for end in (*args, value)}), gates)
    traces = []
    for value, layer, args in layers:
        x, *initial = (activations[arg].value for arg in args)
        traces.append(LayerTrace(activations.executor, value, layer, x, gates, initial))
    return traces


def by_steps(activations: Activations, named: Mapping[str, int]) -> list[dict[str, int]]:
    """Named values, in groups that have the same steps."""
    activations.compute(dict.fromkeys(named.values()))
    groups: dict[object, dict[str, int]] = defaultdict(dict)
    for name, value in named.items():
        index, steps = activations.origins(value)
        groups[index, steps.tobytes()][name] = value
    return list(groups.values())


def most_steps(executor: Executor, values: Sequence[int], named: Mapping[str, int]) -> int:
    """How long an input may be, for a page to hold these layers' gates and the named values."""
    width = sum(executor.graph.types[value].width for value in named.values())
    width += sum(
        direction.columns(buffer)
        for value, _ in executor.graph.all(ops.Recurrence, values)
        for level in executor.weights[value].layers
        for direction in level
        for buffer in (direction.step.input, *direction.step.traces.values())
    )
    return int(np.clip(MOST_VALUES // width, 1, MOST_STEPS))
