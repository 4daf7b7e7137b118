"""Which of a cell's nodes a diagram shows, and how they connect. The page lays them out."""

from typing import Any

from greycells.graph.cell import INPUT, LEARNED, Cell
from greycells.graph.node import Node, ordered
from greycells.graph.operations import ACTIVATIONS
from greycells.inspector.equations import FUNCTIONS, OPERATORS

MOST_OPERATIONS = 24
# Short enough to fit in a circle.
_SYMBOLS = OPERATORS | FUNCTIONS | {"multiply": "×", "linear": "W", "vector": "v", "constant": ""}
_SYMBOLS |= {"conv": "W∗", "matrix": "M", "sum": "Σ", "column": "", "row": "", "slice": ""}
_SYMBOLS |= {"rms_norm": "rms", "stop_gradient": "stop", "concat": "cat"}

Sources = dict[int, bool]  # shapes that a value comes from, and whether through learned weights


def diagram(cell: Cell) -> list[dict[str, Any]]:
    """Shapes, each after those that feed it: the named values, and what is done with the gates.

    All that only prepares a gate is left to the equations, as is every operation of a large cell.
    """
    shapes = _shapes(cell, operations=True)
    crowded = sum(shape["role"] == "operation" for shape in shapes) > MOST_OPERATIONS
    return _shapes(cell, operations=False) if crowded else shapes


def _shapes(cell: Cell, operations: bool) -> list[dict[str, Any]]:
    states = {state.new for state in cell.states}
    named = [(INPUT, "input", "x")]
    named += [(old, "old", s.name) for old, s in zip(cell.old_states, cell.states, strict=True)]
    named += [(gate, "gate", name) for name, gate in cell.gates if gate not in states]
    named += [(state.new, "state", state.name) for state in cell.states]

    shapes: list[dict[str, Any]] = []
    sources: dict[Node, Sources] = {}
    gated = {gate for _, gate in cell.gates}
    shown = set(ordered(node for node, _, _ in named))  # which leaves out a readout
    for node in filter(shown.__contains__, cell.nodes):
        feeding: Sources = {}
        for arg in node.args:
            for source, learned in sources[arg].items():
                feeding[source] = feeding.get(source, True) and (learned or node.op in LEARNED)
        if gated.intersection(node.args):
            gated.add(node)
        own = [(role, name) for value, role, name in named if value is node]
        if not own and operations and node in gated and _is_worth_drawing(node, sources):
            own = [("operation", "")]
        symbol = _symbol(node) if node.args else ""
        for role, name in own:
            shapes.append(
                {"role": role, "name": name, "symbol": symbol, "from": [*feeding.items()]}
            )
            feeding, symbol = {len(shapes) - 1: False}, ""
        sources[node] = feeding
    return shapes


def _is_worth_drawing(node: Node, sources: dict[Node, Sources]) -> bool:
    """Whether it combines values, is a nonlinearity, or stops its gradient."""
    if node.op in ("linear", "conv", "layer_norm", "rms_norm"):
        return False
    varying = sum(bool(sources[arg]) for arg in node.args)
    return varying > 1 or node.op in ACTIVATIONS or _symbol(node) in ("1−", "stop")


def _symbol(node: Node) -> str:
    if node.op == "subtract" and node.args[0] is Node("constant", detail=1.0):
        return "1−"
    return _SYMBOLS.get(node.op, node.op)
