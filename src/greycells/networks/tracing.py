"""Turn a Python function into a graph, by calling it once on symbols."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import update_wrapper
from pathlib import Path
from typing import Any

from greycells.cells import CELLS
from greycells.cells.files import defined_in
from greycells.graph.cell import Cell
from greycells.graph.mistakes import at_the_users_line
from greycells.graph.node import CellError, Node, in_user_code, lift
from greycells.networks.builder import Builder
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters
from greycells.networks.operations import Input


class NetworkFunction:
    """A function `(p, x, ...)` that describes a network. Another may call it, with its own `p`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, function.__name__
        update_wrapper(self, function)

    @property
    def input_names(self) -> list[str]:
        """Its arguments after `p`, but for those with a default, which are options."""
        arguments = list(inspect.signature(self.function).parameters.values())[1:]
        return [
            a.name for a in arguments if a.default is a.empty and a.kind <= a.POSITIONAL_OR_KEYWORD
        ]

    def __call__(self, p: NetworkParameters, *args: Any, **options: Any) -> Any:
        if not isinstance(p, NetworkParameters):
            raise CellError(
                f"{self.name} only describes a network. Build it with Network({self.name}, "
                f"input_size=...), or call it from another network as {self.name}(p, x)."
            )
        with at_the_users_line(self.function), in_user_code():
            result = self.function(p, *args, **options)
            if result is None:
                raise CellError(f"{self.name} returns nothing. Return its outputs.")
            return result

    def __repr__(self) -> str:
        return f"<network {self.name}>"

    def __reduce__(self) -> Any:
        """By name where it was made by the decorator, as a function is pickled."""
        is_decorated = self.function.__globals__.get(self.name) is self
        return self.function.__qualname__ if is_decorated else (NetworkFunction, (self.function,))

    def __deepcopy__(self, memo: object) -> "NetworkFunction":
        return self


NetworkLike = NetworkFunction | Callable[..., Any] | str


def network(function: Callable[..., Any]) -> NetworkFunction:
    """Mark `function(p, x)` as a network. It is traced when a `Network` or a task is built."""
    if not inspect.isfunction(function):
        raise CellError(f"A network is made from a function (p, x), but got {function!r}.")
    described = NetworkFunction(function)
    if not described.input_names:
        with at_the_users_line(function):
            raise CellError("A network takes p, and then one argument for each input: (p, x).")
    return described


def find_network(wanted: NetworkLike) -> NetworkFunction:
    """What a user means by a network, its function, or "file.py:function"."""
    if isinstance(wanted, Cell) or (isinstance(wanted, str) and wanted in CELLS):
        raise CellError(
            f"{wanted!r} is a cell, not a network. Give it to Recurrent, or to a task as its cell."
        )
    if isinstance(wanted, str):
        file, _, name = wanted.rpartition(":")
        if not file:
            raise CellError(f"There is no network {wanted!r}. Give it as file.py:function.")
        wanted = defined_in(Path(file), name, NetworkFunction, "network")
    return wanted if isinstance(wanted, NetworkFunction) else network(wanted)


def trace(
    function: Callable[..., Any], inputs: Mapping[str, Input | None], hidden_size: int | None = None
) -> Graph:
    """The graph of `function(p, *inputs)`. An input of None must be one that an embedding reads."""
    builder = Builder(hidden_size)
    p = NetworkParameters(builder)
    nodes = {name: builder.input(name, given) for name, given in inputs.items()}
    outputs = _as_nodes(function, function(p, *nodes.values()))
    with at_the_users_line(getattr(function, "function", None)):
        for node in nodes.values():
            builder.value(node)
        return builder.graph(outputs, _with_inputs(p.names, nodes), p.shown)


def extended(
    graph: Graph,
    function: Callable[..., Any],
    values: Sequence[str | int],
    inputs: Mapping[str, Input] = {},
) -> Graph:
    """The graph with more vertices, such as a loss, and with the function's results as outputs.

    `function(p, *values, *inputs)` gets some of the graph's values, and any new inputs.
    """
    builder = Builder(None, graph)
    p = NetworkParameters(builder)
    nodes = {name: builder.input(name, given) for name, given in inputs.items()}
    old = [builder.existing(graph.value(value)) for value in values]
    outputs = _as_nodes(function, function(p, *old, *nodes.values()))
    for node in nodes.values():
        builder.value(node)
    return builder.graph(outputs, _with_inputs(p.names, nodes), p.shown)


def _with_inputs(names: dict[str, Node], inputs: dict[str, Node]) -> dict[str, Node]:
    """A layer may have an input's name, which the input keeps."""
    return inputs | names | inputs


def _as_nodes(function: Callable[..., Any], result: Any) -> list[Node]:
    with at_the_users_line(getattr(function, "function", None)):
        outputs = [
            lift(value) for value in (result if isinstance(result, tuple | list) else [result])
        ]
        if not outputs:
            raise CellError("A network must return at least one value.")
        return outputs
