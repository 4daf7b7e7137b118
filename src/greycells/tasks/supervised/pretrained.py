"""Put a network that was trained elsewhere into a task's graph, with its weights, to fine-tune."""

import logging
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.graph.node import Node
from greycells.graph.operations import sigmoid
from greycells.models.network import Network
from greycells.networks import operations as ops
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph, Vertex
from greycells.networks.language import NetworkParameters
from greycells.networks.operations.elementwise import argument
from greycells.networks.outline import outline
from greycells.networks.tracing import NetworkFunction
from greycells.networks.types import SEQUENCE, SHARED, Axis, Type

SCOPE = "m0.body"
INPUT, BODY, OUTPUTS = f"{SCOPE}_input", f"{SCOPE}_output", "m0.outputs"
_OF_A_TASK = "body_input", "body_output"  # names by which a task finds its own body
_SIGMOID = ops.Elementwise.of(sigmoid(argument(0)), [argument(0)])

logger = logging.getLogger("greycells")


class Pretrained:
    """A network gives the task's answers if its output fits them. Otherwise it gets a new head.

    The task is first built around a `placeholder` for its body, which `spliced` then replaces.
    """

    def __init__(self, network: Network) -> None:
        graph = self.graph = network.graph
        self._weights = {f"{SCOPE}.{key}": array for key, array in network.state_dict().items()}
        x, self._scaling = graph.inputs[0], None
        readers = [value for value, _, args in graph if x in args]
        if len(readers) == 1 and (scaled := graph.all(ops.Standardize, readers)):
            ((x, self._scaling),) = scaled
        if len(graph.inputs) > 1 or graph.types[x] != Type(graph.types[x].width, Axis("time")):
            raise InputError(
                "A task gives the init network one sequence of numbers, but this one reads "
                f"{'token ids, and has no vocabulary' if network.tokens else 'something else'}. "
                "Train it further with Network.fit."
            )
        self._entry, self._body = x, _before_head(graph)

    @property
    def placeholder(self) -> NetworkFunction:
        def pretrained(p: NetworkParameters, x: Node) -> Node:
            return p.linear("placeholder", x, size=self.graph.types[self._body].width)

        return NetworkFunction(pretrained)

    def spliced(self, task: Graph, is_causal: bool) -> Graph:
        """The task's scaling is undone around the network, so that its answers stay the same."""
        splice = _Splice(task)
        entry = self._entered(task, splice)
        values = splice.copy(self.graph, {self._entry: entry})
        replaced = {task.value(BODY): values[self._body]}
        if (outputs := self._outputs(task, splice, values)) is not None:
            replaced[task.value(OUTPUTS)] = outputs
        elif self._body == self._entry:
            raise InputError("The init network has no layer before its head. Leave init out.")
        elif task.type_of(OUTPUTS).axis not in (SEQUENCE, self.graph.types[self._body].axis):
            raise InputError(
                "This task needs a value for every step, but the init network leaves steps out. "
                "Start from another network."
            )
        else:
            layers = outline(self.graph, [self._body])
            logger.info("The init network's outputs do not fit, so %s gets a new head.", layers)
        graph = splice.graph(replaced)
        if is_causal and (reason := graph.looks_ahead()):
            raise InputError(
                f"This task predicts each step from the steps up to it, but in the init network "
                f"{reason}. Start from one that reads only forward."
            )
        return graph

    def load(self, executor: Executor, others: Executor) -> None:
        """Give the spliced graph its weights. Those of a new head come from the `others`."""
        known = others.parameters.named(others.parameters.values) | self._weights
        names = executor.parameters.named(executor.parameters.zeros())
        executor.parameters.load({name: known[name] for name in names})

    def _entered(self, task: Graph, splice: "_Splice") -> int:
        wanted, scalings = self.graph.types[self._entry].width, task.all(ops.Standardize)
        if not scalings or (given := task.type_of(INPUT).width) != wanted:
            raise InputError(
                f"The init network reads {wanted} number(s) at each step, but the data "
                f"{f'has {given}' if scalings else 'is not sequences of numbers'}. "
                "Give it the inputs that it was trained on."
            )
        (_, theirs), (centre, spread) = scalings[0], _centre_and_spread(self._scaling)
        shift = (theirs.centre - centre) / spread
        return splice.affine(task.value(INPUT), theirs.spread / spread, shift)

    def _outputs(self, task: Graph, splice: "_Splice", values: dict[int, int]) -> int | None:
        """Standardized targets for a regressor, and logits for any other task, if they fit."""
        graph, wanted, value = self.graph, task.type_of(OUTPUTS), self.graph.outputs[0]
        last, targets = graph.vertices[value], task.all(ops.Rescale)
        scaling = last.operation if isinstance(last.operation, ops.Rescale) else None
        is_probability = _is_sigmoid(last.operation) or isinstance(last.operation, ops.Softmax)
        if scaling or (is_probability and not targets):
            (value,) = last.args
        found = graph.types[value]
        is_binary = not targets and (found.width, wanted) == (1, Type(2, found.axis))
        if is_binary and _is_sigmoid(last.operation):  # the probability of the second class
            both = splice.add(ops.Repeat(2), values[value])
            return splice.affine(both, np.array([-0.5, 0.5]), np.zeros(2))
        if found != wanted or (scaling and not targets):
            return None
        if not targets:
            return values[value]
        (_, theirs), (centre, spread) = targets[0], _centre_and_spread(scaling)
        shift = (centre - theirs.centre) / theirs.spread
        return splice.affine(values[value], spread / theirs.spread, shift)


def _centre_and_spread(scaling: ops.Standardize | ops.Rescale | None) -> tuple[Any, Any]:
    return (scaling.centre, scaling.spread) if scaling else (0.0, 1.0)


def _is_sigmoid(operation: ops.Operation) -> bool:
    return operation.terms == _SIGMOID.terms if isinstance(operation, ops.Elementwise) else False


def _before_head(graph: Graph) -> int:
    """The last value for each step that is a recurrent layer's, or that the output layer reads."""
    value, is_past_output_layer = graph.outputs[0], False
    while args := [arg for arg in graph.vertices[value].args if graph.types[arg].axis != SHARED]:
        operation = graph.vertices[value].operation
        is_hidden = is_past_output_layer or isinstance(operation, ops.Recurrence | ops.Frame)
        if is_hidden and graph.types[value].axis.is_time:
            break
        is_past_output_layer |= isinstance(operation, ops.Linear | ops.Convolution)
        value = max(args, key=lambda arg: len(graph.needed([arg])))  # and not a skip connection
    return value


class _Splice:
    """A graph's vertices, and more after them that will take the place of some."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._vertices, self._names = graph, list(graph.vertices), dict(graph.names)

    def add(self, operation: Any, *args: int) -> int:
        self._vertices.append(Vertex(operation, args))
        return len(self._vertices) - 1

    def affine(self, x: int, gain: Array, shift: Array) -> int:
        a, b, c = arguments = [argument(place) for place in range(3)]
        constants = (self.add(ops.Constant(each.astype(np.float32))) for each in (gain, shift))
        return self.add(ops.Elementwise.of(a * b + c, arguments, "scale"), x, *constants)

    def copy(self, other: Graph, given: dict[int, int]) -> dict[int, int]:
        """Another graph's way to its first output, with its names in the body's scope."""
        values = dict(given)
        for value in other.needed(other.outputs[:1], given):
            operation: Any = other.vertices[value].operation
            if hasattr(operation, "name"):
                operation = replace(operation, name=f"{SCOPE}.{operation.name}".rstrip("."))
            values[value] = self.add(operation, *(values[a] for a in other.vertices[value].args))
        for name, value in other.names.items():
            if value in values and value not in given and not name.endswith(_OF_A_TASK):
                self._names[f"{SCOPE}.{name}".rstrip(".")] = values[value]
        return values

    def graph(self, replaced: dict[int, int]) -> Graph:
        """Without the vertices that nothing reads any more."""
        reads: dict[int, list[int]] = {}
        pending = [*self._graph.inputs, *(replaced.get(v, v) for v in self._graph.outputs)]
        while pending:
            if (value := pending.pop()) not in reads:
                reads[value] = [replaced.get(arg, arg) for arg in self._vertices[value].args]
                pending += reads[value]
        order = list(TopologicalSorter(dict(sorted(reads.items()))).static_order())
        place = {value: index for index, value in enumerate(order)}
        place |= {old: place[new] for old, new in replaced.items()}
        args = {value: tuple(place[arg] for arg in own) for value, own in reads.items()}
        return Graph(
            tuple(Vertex(self._vertices[value].operation, args[value]) for value in order),
            tuple(place[value] for value in self._graph.outputs),
            {name: place[value] for name, value in self._names.items() if value in place},
        )
