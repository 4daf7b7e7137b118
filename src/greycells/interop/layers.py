"""Layers of the network language that come with their weights, as an importer finds them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.exports.blocks import Weights, side_suffixes
from greycells.exports.limits import Budget, check_count
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.graph.node import CellError, Node
from greycells.graph.operations import if_positive
from greycells.layers.stack import MAX_LAYERS
from greycells.models.network import Network
from greycells.networks import operations as ops
from greycells.networks.activations import labelled
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters
from greycells.networks.operations.base import dotted
from greycells.networks.operations.embedding import MOST_IN_TABLE
from greycells.networks.tracing import trace
from greycells.networks.types import Axis


@contextmanager
def at(place: str) -> Iterator[None]:
    """Say in which layer a refusal arose, and not on which line of the importer."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {_unlocated(error)}") from error


def _unlocated(error: BaseException) -> BaseException:
    return (isinstance(error, CellError) and error.is_located and error.__cause__) or error


@dataclass(frozen=True)
class Built:
    """What an importer has read."""

    graph: Graph
    weights: Weights
    sample_rate: int | None = None

    def network(self, **options: Any) -> Network:
        for name, array in self.weights.items():
            if not (np.abs(array) <= np.finfo(np.float32).max).all():
                raise InputError(f"The weight {name} is not finite. Save the model again.")
        network = Network(self.graph, weights=self.weights, **options)
        network.sample_rate = self.sample_rate
        return network


def built(
    function: Callable[..., Any], inputs: Mapping[str, ops.Input], budget: Budget | None = None
) -> Built:
    """The network of `function(layers, *inputs)`. The `budget` is for layers that are repeated."""
    by_layer: dict[str, Weights] = {}
    for given in inputs.values():
        whole_number("An input's size", given.width, most=2**24)
    try:
        graph = trace(lambda p, *values: function(Layers(p, by_layer, budget), *values), inputs)
    except CellError as error:
        raise InputError(str(_unlocated(error))) from error
    names = (getattr(vertex.operation, "name", None) for vertex in graph.vertices)
    kept = (by_layer[name] for name in names if name in by_layer)
    return Built(graph, {key: array for own in kept for key, array in own.items()})


class Layers:
    """Each method adds a layer and gives its result. Weights are as PyTorch has them.

    Layers are named "dense", "dense_1" and so on. The first recurrence has no name, so that its
    keys are those of a `Recurrent`.
    """

    def __init__(
        self, p: NetworkParameters, weights: dict[str, Weights], budget: Budget | None
    ) -> None:
        self.p, self._weights, self._budget, self._seen = p, weights, budget, Counter[str]()
        self._first_on_axis: dict[Axis, Node] = {}
        self._kept: dict[Node, Node] = {}  # by their mask
        self._nonzero: dict[Node, Node] = {}  # by the token ids

    def count_call(self, weights: int) -> None:
        """Each call of a layer gets a copy of its weights, and models within models multiply."""
        self._seen["calls"] += 1
        check_count("calls of layers", self._seen["calls"])
        if self._budget:
            self._budget.spend("A copy of its weights", [weights])

    def name(self, kind: str) -> str:
        count = self._seen[kind]
        self._seen[kind] += 1
        return f"{kind}_{count}" if count else "" if kind == "recurrent" else kind

    def embedding(self, ids: Node, table: Array, kind: str = "embedding") -> Node:
        tokens, size = table.shape
        layer = ops.Embedding(self.name(kind), tokens, size, sparse=tokens > MOST_IN_TABLE)
        return self._add(layer, {"weight": table}, ids)

    def dense(self, x: Node, weight: Array, bias: Array | None = None) -> Node:
        size, inputs = weight.shape
        self.require_width(x, inputs)
        bias = np.zeros(size) if bias is None else bias
        return self._add(ops.Linear(self.name("dense"), size), {"weight": weight, "bias": bias}, x)

    def conv(self, x: Node, weight: Array, bias: Array | None = None, **options: Any) -> Node:
        """With the options of `p.conv`."""
        (size, inputs, kernel), name = weight.shape, self.name("conv")
        self.require_width(x, inputs * options.get("groups", 1))
        bias = np.zeros(size) if bias is None else bias
        self._weights[name] = {f"{name}.weight": weight, f"{name}.bias": bias}
        return self.p.conv(name, x, size, kernel, **options)

    def taps(self, x: Node, windows: ops.Taps) -> Node:
        windows = replace(windows, name=self.name("windows"))
        axis = windows.type(self.p.type(x)).axis
        if windows.keeps_steps or axis not in self._first_on_axis:
            self._first_on_axis.setdefault(axis, taps := self.p.layer(windows, x))
            return taps
        return self.p.layer(windows, x, self._first_on_axis[axis])

    def nonzero_tokens(self, ids: Node) -> Node:
        """A mask. Its table gets no gradient, so it stays as it is."""
        if ids not in self._nonzero:
            table = np.arange(self.p.width(ids), dtype=np.float32).clip(0, 1)[:, None]
            self._nonzero[ids] = if_positive(self.embedding(ids, table, "mask"), 1.0, 0.0)
        return self._nonzero[ids]

    def unmasked(self, x: Node, mask: Node | None) -> Node:
        """Only the steps at which the mask is 1."""
        if mask is None:
            return x
        kept = self._kept.setdefault(mask, applied(ops.KeptSteps(len(self._kept)), mask))
        return applied(ops.TakeSteps(), x, kept)

    def held(self, y: Node, mask: Node | None) -> Node:
        """Back at all the steps, of which a masked one repeats the value before it."""
        return y if mask is None else applied(ops.HoldSteps(), y, self._kept[mask], mask)

    def vector(self, kind: str, values: Array) -> Node:
        """It is learned, if the network is trained further."""
        name = self.name(kind)
        self._weights[name] = {name: values}
        return self.p.layer(ops.Vector(name, len(values)))

    def scaled(self, x: Node, gain: Array, shift: Array) -> Node:
        self.require_width(x, len(gain))
        return x * self.vector("gain", gain) + self.vector("shift", shift)

    def batch_norm(
        self, x: Node, mean: Array, variance: Array, epsilon: float, gain: Any, shift: Any
    ) -> Node:
        """As at inference, where it is a gain and a shift."""
        gain = gain / np.sqrt(variance.astype(np.float64) + epsilon)
        return self.scaled(x, gain, shift - mean * gain)

    def recurrent(
        self,
        x: Node,
        cell: Cell,
        sides: Sequence[Weights],
        reverse: bool = False,
        joins: bool = True,
    ) -> Node:
        """One layer, with weights for each direction.

        It `joins` a like layer whose result is `x`, in one stack. Nothing else may then read `x`.
        """
        layer, below, index = self.recurrence(cell, sides, reverse), x.detail, 0
        is_like = type(below) is ops.Recurrence and below.layers < MAX_LAYERS
        is_like = is_like and (below.cell, below.size) == (cell, layer.size)
        if joins and is_like and below.direction == layer.direction:
            layer, index = replace(below, layers=below.layers + 1), below.layers
            x = self.p.names.pop(below.name).args[0]
        else:
            layer = replace(layer, name=self.name("recurrent"))
        return self.stack(layer, sides, index, x)

    @staticmethod
    def recurrence(cell: Cell, sides: Sequence[Weights], reverse: bool = False) -> ops.Recurrence:
        size = len(next(a for name, a in sides[0].items() if name.endswith(".bias")))
        direction = "both" if len(sides) == 2 else "reverse" if reverse else "forward"
        size = whole_number("hidden_size", size, most=MAX_SIZE)
        return ops.Recurrence.of("", cell, size, direction=direction)

    def stack(self, layer: ops.Recurrence, sides: Sequence[Weights], at: int, *args: Node) -> Node:
        """Add a recurrence, with the weights of its layer number `at`."""
        suffixes = zip(side_suffixes(len(sides) == 2), sides, strict=True)
        weights = {f"l{at}{end}.{key}": a for end, side in suffixes for key, a in side.items()}
        return self._add(layer, weights, *args)

    def require_width(self, x: Node, width: int) -> None:
        if (found := self.p.width(x)) != width:
            raise InputError(f"It reads {width} features, but the layer before has {found}.")

    def _add(self, layer: Any, weights: Weights, *args: Node) -> Node:
        own = self._weights.setdefault(layer.name, {})
        own |= {dotted(layer.name, key): array for key, array in weights.items()}
        self.p.type(result := self.p.layer(layer, *args))  # so that a refusal comes now
        return result


def with_input(layers: Layers, y: Node, x: Node) -> Node:
    """A skip connection. Of a wider input, it takes the first features."""
    inputs, outputs = layers.p.width(x), layers.p.width(y)
    if outputs > inputs:
        raise InputError(
            f"The input cannot be added to the output: it has {inputs} features, and the output "
            f"{outputs}. Leave the skip connection out."
        )
    return labelled("add input", lambda a, b: a + b, y, x if inputs == outputs else x[:outputs])
