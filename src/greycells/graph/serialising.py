"""A cell as plain data, for model files. Reading checks everything and runs nothing."""

from dataclasses import asdict
from typing import Any

from greycells.graph.cell import INPUT, MAX_NODES, Cell, State
from greycells.graph.node import CellError, Node, lift
from greycells.graph.operations import ELEMENTWISE
from greycells.graph.tracing import checked_name, finite, linear, vector
from greycells.graph.widths import Widths


def cell_to_json(cell: Cell) -> dict[str, Any]:
    """The cell's nodes in order, each naming its arguments by their place in the list."""
    place = {node: index for index, node in enumerate(cell.nodes)}
    return {
        "name": cell.name,
        "nodes": [
            {"op": node.op, "args": [place[arg] for arg in node.args], **_details(node)}
            for node in cell.nodes
        ],
        "states": [{"name": s.name, "start": s.start, "new": place[s.new]} for s in cell.states],
        "gates": {name: place[node] for name, node in cell.gates},
    }


def _details(node: Node) -> dict[str, Any]:
    if node.op in ("linear", "vector"):
        return asdict(node.detail)
    if node.op == "constant":
        return {"value": node.detail}
    return {} if node.detail is None else {"index": node.detail}


def cell_from_json(data: Any) -> Cell:
    """The inverse of `cell_to_json`, for data that anyone may have written."""
    try:
        if max(len(data["nodes"]), len(data["states"]), len(data["gates"])) > MAX_NODES:
            raise ValueError(f"it has more than {MAX_NODES:,} operations")
        nodes: dict[int, Node] = {}
        for place, entry in enumerate(data["nodes"]):
            nodes[place] = _node(entry, [nodes[arg] for arg in entry["args"]], len(data["states"]))
        states = tuple(
            State(checked_name(s["name"]), finite(s["start"], "A state"), nodes[s["new"]])
            for s in data["states"]
        )
        gates = {checked_name(name): nodes[place] for name, place in data["gates"].items()}
        if not states or len({*gates, *(s.name for s in states)}) < len(gates) + len(states):
            raise ValueError("its states are missing or share names")
        cell = Cell(str(data["name"]), states, tuple(gates.items()))
        Widths(cell)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise CellError(f"The cell's graph is not valid ({error}).") from error
    return cell


def _node(entry: dict[str, Any], args: list[Node], states: int) -> Node:
    match entry:
        case {"index": bool()}:
            pass  # True equals 1, so it would find that node and overwrite its detail
        case {"op": "input", "args": []}:
            return INPUT
        case {"op": "state", "args": [], "index": int(index)} if 0 <= index < states:
            return Node("state", detail=index)
        case {"op": "constant", "args": [], "value": float(value)}:
            return lift(value)
        case {"op": "vector", "args": [], "name": name, "low": low, "high": high}:
            return vector(name, low, high)
        case {"op": "linear", "name": name, "size": size, "bias": bias}:
            return linear(name, tuple(args), size, bias)
        case {"op": "layer_norm", "index": int(index)} if 0 <= index < len(args):
            return Node("layer_norm", *args, detail=index)
        case {"op": "rms_norm", "args": [_]}:
            return Node("rms_norm", *args)
        case {"op": op} if op in ELEMENTWISE and ELEMENTWISE[op].arity == len(args):
            return Node(op, *args)
    raise ValueError(f"unknown operation {entry!r:.80}")
