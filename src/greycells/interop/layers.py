"""Layers of the network language that come with their weights, as an importer finds them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.exports.blocks import Weights
from greycells.graph.cell import Cell
from greycells.graph.node import CellError, Node
from greycells.graph.operations import if_positive
from greycells.interop.gates import recurrence
from greycells.interop.limits import Budget, check_count
from greycells.interop.refusals import without_line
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


@dataclass(frozen=True)
class Imported:
    """What an importer has read."""

    graph: Graph
    weights: Weights
    sample_rate: int | None = None

    def at_rate(self, hertz: object) -> Imported:
        """With the sample rate that a file gives. One that does not know its rate may say -1."""
        hertz = float(hertz) if isinstance(hertz, str) and hertz.isdecimal() else hertz
        rate = round(hertz) if isinstance(hertz, int | float) and 1 <= hertz <= 2**24 else None
        return Imported(self.graph, self.weights, rate)

    def network(self, **options: Any) -> Network:
        for name, array in self.weights.items():
            if not (np.abs(array) <= np.finfo(np.float32).max).all():
                raise InputError(f"The weight {name} is not finite. Save the model again.")
        network = Network(self.graph, weights=self.weights, **options)
        network.sample_rate = self.sample_rate
        return network


def build(
    function: Callable[..., Any],
    inputs: Mapping[str, ops.Input],
    budget: Budget | None = None,
    unnamed: str = "recurrent",
) -> Imported:
    """Trace `function(layers, *inputs)`, and keep the weights of the layers that its result uses.

    The `budget` limits the copies of weights. The first layer of the `unnamed` kind has no name,
    so that a lone recurrent layer has the keys of a `Recurrent`.
    """
    by_layer: dict[str, Weights] = {}
    for given in inputs.values():
        whole_number("An input's size", given.width, most=2**24)
    try:
        graph = trace(lambda p, *x: function(Layers(p, by_layer, budget, unnamed), *x), inputs)
    except CellError as error:
        raise InputError(str(without_line(error))) from error
    names = (getattr(vertex.operation, "name", None) for vertex in graph.vertices)
    used = (by_layer[name] for name in names if name in by_layer)
    return Imported(graph, {key: array for own in used for key, array in own.items()})


class Layers:
    """Each method adds a layer and returns its result. Weights have PyTorch's shapes.

    Layers are named by their kind: "dense", "dense_1" and so on.
    """

    def __init__(
        self, p: NetworkParameters, weights: dict[str, Weights], budget: Budget | None, unnamed: str
    ) -> None:
        self.p, self._weights, self._budget, self._unnamed = p, weights, budget, unnamed
        self._counts = Counter[str]()
        self._first_on_axis: dict[Axis, Node] = {}
        self._kept_steps: dict[Node, Node] = {}  # by their mask
        self._nonzero: dict[Node, Node] = {}  # by the token ids

    def count_call(self, weights: int) -> None:
        """Each call of a layer gets a copy of its weights, and models within models multiply."""
        self._counts["calls"] += 1
        check_count("calls of layers", self._counts["calls"])
        if self._budget:
            self._budget.spend("A copy of its weights", [weights])

    def add(self, kind: str, layer: Any, weights: Weights, *args: Node) -> Node:
        """Any operation that has a name, which is given to it here."""
        return self._add(replace(layer, name=self._name(kind)), weights, *args)

    def embedding(self, ids: Node, table: Array, kind: str = "embedding") -> Node:
        return self.add(kind, embedding_of(table), {"weight": table}, ids)

    def dense(self, x: Node, weight: Array, bias: Array | None = None) -> Node:
        size, inputs = weight.shape
        self.require_width(x, inputs)
        bias = np.zeros(size) if bias is None else bias
        return self.add("dense", ops.Linear("", size), {"weight": weight, "bias": bias}, x)

    def conv(self, x: Node, weight: Array, bias: Array | None = None, **options: Any) -> Node:
        """`weight` is (outputs, inputs / groups, kernel). The options are those of `p.conv`."""
        (size, inputs, kernel), name = weight.shape, self._name("conv")
        self.require_width(x, inputs * options.get("groups", 1))
        bias = np.zeros(size) if bias is None else bias
        self._weights[name] = {f"{name}.weight": weight, f"{name}.bias": bias}
        return self.p.conv(name, x, size, kernel, **options)

    def taps(self, x: Node, windows: ops.Taps) -> Node:
        """Each window's steps side by side. Windows that lose the same steps share an axis."""
        windows = replace(windows, name=self._name("windows"))
        axis = windows.type(self.p.type(x)).axis
        if windows.keeps_steps or axis not in self._first_on_axis:
            self._first_on_axis.setdefault(axis, taps := self.p.layer(windows, x))
            return taps
        return self.p.layer(windows, x, self._first_on_axis[axis])

    def nonzero_tokens(self, ids: Node) -> Node:
        """A mask that is 0 at token 0. It comes from a table, which gets no gradient."""
        if ids not in self._nonzero:
            table = np.arange(self.p.width(ids), dtype=np.float32).clip(0, 1)[:, None]
            self._nonzero[ids] = if_positive(self.embedding(ids, table, "mask"), 1.0, 0.0)
        return self._nonzero[ids]

    def unmasked(self, x: Node, mask: Node | None) -> Node:
        """Only the steps at which the mask is 1."""
        if mask is None:
            return x
        kept = self._kept_steps.setdefault(
            mask, applied(ops.KeptSteps(len(self._kept_steps)), mask)
        )
        return applied(ops.TakeSteps(), x, kept)

    def held(self, y: Node, mask: Node | None) -> Node:
        """Undo `unmasked`: a masked step repeats the value before it."""
        return y if mask is None else applied(ops.HoldSteps(), y, self._kept_steps[mask], mask)

    def vector(self, kind: str, values: Array) -> Node:
        """A trainable vector."""
        name = self._name(kind)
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

    def recurrent(self, x: Node, cell: Cell, sides: Sequence[Weights]) -> Node:
        """One layer of a plain chain, with weights for each direction."""
        return self.stacked(x, *recurrence(cell, sides, reverse=False), is_only_reader=True)

    def stacked(
        self, x: Node, layer: ops.Recurrence, weights: Weights, is_only_reader: bool
    ) -> Node:
        """One recurrent layer. If it alone reads a layer of the same kind, it joins that stack."""
        below = x.detail
        if not (is_only_reader and _can_stack(below, layer)):
            return self.add("recurrent", layer, weights, x)
        weights = {f"l{below.layers}{key.removeprefix('l0')}": a for key, a in weights.items()}
        x = self.p.names.pop(below.name).args[0]
        return self._add(replace(below, layers=below.layers + 1), weights, x)

    def require_width(self, x: Node, width: int) -> None:
        if (found := self.p.width(x)) != width:
            raise InputError(f"It reads {width} features, but the layer before has {found}.")

    def _name(self, kind: str) -> str:
        count = self._counts[kind]
        self._counts[kind] += 1
        return f"{kind}_{count}" if count else "" if kind == self._unnamed else kind

    def _add(self, layer: Any, weights: Weights, *args: Node) -> Node:
        own = self._weights.setdefault(layer.name, {})
        own |= {dotted(layer.name, key): array for key, array in weights.items()}
        self.p.type(
            result := self.p.layer(layer, *args)
        )  # so that an error arises within this layer
        return result


def _can_stack(below: object, above: ops.Recurrence) -> bool:
    if type(below) is not ops.Recurrence or below.layers == MAX_LAYERS:
        return False
    return (below.cell, below.size, below.direction) == (above.cell, above.size, above.direction)


def embedding_of(table: Array) -> ops.Embedding:
    """For a (tokens, size) table."""
    tokens, size = table.shape
    return ops.Embedding("", tokens, size, sparse=tokens > MOST_IN_TABLE)


def with_input(layers: Layers, y: Node, x: Node) -> Node:
    """A skip connection. Of a wider input, it takes the first features."""
    inputs, outputs = layers.p.width(x), layers.p.width(y)
    if outputs > inputs:
        raise InputError(
            f"The input cannot be added to the output: it has {inputs} features, and the output "
            f"{outputs}. Leave the skip connection out."
        )
    return labelled("add input", lambda a, b: a + b, y, x if inputs == outputs else x[:outputs])
