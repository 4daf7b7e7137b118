"""The middle of a task's network, from steps to steps: recurrent layers, or the user's own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from greycells.graph.cell import Cell
from greycells.graph.mistakes import at_the_users_line, located
from greycells.graph.node import CellError, Node, lift
from greycells.graph.operations import rms_norm
from greycells.networks import operations as ops
from greycells.networks.blocks import BLOCKS
from greycells.networks.builder import applied
from greycells.networks.graph import Graph, Vertex
from greycells.networks.language import NetworkParameters
from greycells.networks.tracing import NetworkFunction, trace
from greycells.storage.structs import require


@dataclass(frozen=True)
class Body:
    """Without a `network`, it is recurrent layers with these `options` of `Recurrent`.

    A cell that has one of the `BLOCKS` runs inside it.
    """

    network: NetworkFunction | None
    cell: Cell
    hidden_size: int
    layers: int
    options: Mapping[str, Any]

    def __call__(
        self,
        p: NetworkParameters,
        x: Node,
        *,
        causal: bool,
        per_step: bool,
        name: str = "recurrent",
    ) -> Node:
        """The user's network lies in the scope `body`, and the recurrent layers have this `name`.

        causal:   whether a step must not see later ones; if it may, the layers are bidirectional
        per_step: whether the task needs a value for every step of x, which rules out a stride
        """
        if self.network is None:
            return self.recurrent(p, name, x, self.layers, bidirectional=not causal)
        with at_the_users_line(self.network.function):
            if len(names := self.network.input_names) != 1:
                raise CellError(
                    f"A task gives its network one input, but {self.network.name} takes "
                    f"{', '.join(names)}. Write it as {self.network.name}(p, x)."
                )
        result = self.network(p.scope("body"), p.name("body_input", x))
        with at_the_users_line(self.network.function):
            if isinstance(result, tuple | list):
                raise CellError("A task's network returns one value. Join several with concat.")
            result = lift(result)
        alone = trace(self.network, {"x": ops.Input(p.width(x))}, self.hidden_size)
        if misfit := _misfit(alone, causal, per_step):
            value, message = misfit
            culprit = p.names.get(f"{p.key('body')}.{alone.name_of(value)}", result)
            raise located(message, culprit.origin)
        return p.name("body_output", result)

    @property
    def is_bare(self) -> bool:
        """Whether its outputs are the recurrent layers' own, with the directions side by side."""
        return self.network is None and self.cell not in BLOCKS

    def recurrent(
        self, p: NetworkParameters, name: str, x: Node, layers: int, bidirectional: bool = False
    ) -> Node:
        size, options = self.hidden_size, dict(self.options)
        if (block := BLOCKS.get(self.cell)) is None:
            return p.recurrent(name, x, self.cell, size, layers, bidirectional, **options)
        p, rate = p.scope(name), options.pop("dropout", 0.0)
        if p.width(x) != size:  # without a bias, the norms would leave of one number only its sign
            x = p.linear("input", x, size=size, bias=0.5)
        for layer in range(layers):
            change = block(p.scope(f"block{layer}"), x, bidirectional, **options)
            x += task_dropout(change, rate) if layer + 1 < layers else change
        return rms_norm(x)


def _misfit(graph: Graph, causal: bool, per_step: bool) -> tuple[int, str] | None:
    """The value that a task cannot have in its body, and why."""
    (output,), values = graph.outputs, graph.needed(graph.outputs)
    axis = graph.types[output].axis
    if not axis.is_time:
        return output, (
            "A task's network returns a value for each step, but this is one for each sequence. "
            "Leave out pool: the task adds its own head."
        )
    if per_step and axis != graph.type_of("x").axis:
        strided = (v for v, layer in graph.all(ops.Convolution, values) if layer.stride > 1)
        return next(strided, output), (
            "This task needs a value for every step, but a stride leaves steps out. "
            "Use stride=1, with a dilation to look further."
        )
    for value in values if causal else ():
        if reason := graph.looks_ahead([value]):
            return value, (
                f"This task predicts each step from the steps up to it, but {reason}. "
                "Use only layers that read forward."
            )
    return None


def in_whole_heads(units: int, heads: int | None) -> int:
    """A size that the task chose, rounded up so that the user's heads share it equally."""
    return units + -units % (heads or 1)


def task_dropout(x: Node, rate: float) -> Node:
    """Dropout that is in the graph even at a rate of 0, so that fine-tuning can raise it."""
    return applied(ops.Dropout(rate), x)


def own_recurrences(graph: Graph) -> list[ops.Recurrence]:
    """The recurrent layers that the task's settings describe."""
    users = _other_values(graph)
    return [layer for value, layer in graph.all(ops.Recurrence) if value not in users]


def retuned(graph: Graph, dropout: float, options: Mapping[str, Any]) -> Graph:
    """The same network, with another rate of dropout and other options in the task's own layers."""
    users, vertices = _other_values(graph), list(graph.vertices)
    for value, operation, args in graph:
        if value not in users and isinstance(operation, ops.Dropout):
            vertices[value] = Vertex(ops.Dropout(dropout), args)
        elif value not in users and isinstance(operation, ops.Recurrence):
            vertices[value] = Vertex(replace(operation, dropout=dropout, **options), args)
    return Graph(tuple(vertices), graph.outputs, graph.names, graph.shown)


class SavedNetwork(NetworkFunction):
    """The user's network in a task's graph, to train anew though its function is gone."""

    def __init__(self, name: str, graph: Graph) -> None:
        require(bodies := _bodies(graph), "Its graph lacks the network that its settings name.")
        scope, first, last = bodies[0]

        def replay(p: NetworkParameters, x: Node) -> Node:
            nodes = {first: x}
            for value in graph.needed([last], [first]):
                operation: Any = graph.vertices[value].operation
                args = [nodes[arg] for arg in graph.vertices[value].args]
                if isinstance(operation, ops.Convolution):
                    args = args[:1]  # the builder adds its stride
                if (key := getattr(operation, "name", "")).startswith(f"{scope}."):
                    own = p.key("_").removesuffix("_") + key.removeprefix(f"{scope}.")
                    nodes[value] = p.layer(replace(operation, name=own), *args)
                else:
                    nodes[value] = applied(operation, *args)
            return nodes[last]

        super().__init__(replay)
        self.name, self._graph = name, graph

    def __reduce__(self) -> Any:
        return SavedNetwork, (self.name, self._graph)


def _bodies(graph: Graph) -> list[tuple[str, int, int]]:
    """Each scope that holds the user's network, with the value that it reads and its result."""
    scopes = (name.removesuffix("_input") for name in graph.names if name.endswith("body_input"))
    return [(s, graph.value(f"{s}_input"), graph.value(f"{s}_output")) for s in scopes]


def _other_values(graph: Graph) -> set[int]:
    """Those of a user's network, and the layers of a reservoir."""
    users = {value for _, first, last in _bodies(graph) for value in graph.needed([last], [first])}
    return users | {value for name, value in graph.names.items() if name.startswith("reservoir.")}
