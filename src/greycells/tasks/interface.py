"""Check that a saved network reads and gives what its task's schema calls for."""

from collections.abc import Mapping, Sequence

from greycells.networks.graph import Graph
from greycells.networks.types import Type
from greycells.storage.structs import require


def require_interface(
    graph: Graph,
    inputs: Mapping[str, Type],
    outputs: Sequence[Type],
    named: Mapping[str, Type] = {},
) -> None:
    """These are all of its inputs and outputs, and it has these named values."""
    found = {graph.names.get(name) for name in inputs}
    require(found == set(graph.inputs), f"Its network's inputs must be {', '.join(inputs)}.")
    for name, wanted in {**inputs, **named}.items():
        require(graph.type_of(name) == wanted, f"Its network's {name!r} does not fit its schema.")
    fits = [graph.types[value] for value in graph.outputs] == list(outputs)
    require(fits, "Its network's outputs do not fit its schema.")
