"""A cell as plain data, for model files. Reading checks everything and runs nothing."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from greycells.graph.cell import INPUT, MAX_NODES, Cell, Conv, Init, Linear, State, Vector
from greycells.graph.inits import finite, not_saved
from greycells.graph.node import CellError, Node, lift
from greycells.graph.operations import ELEMENTWISE
from greycells.graph.tracing import checked_name, conv, learned, linear


def cell_to_json(cell: Cell) -> dict[str, Any]:
    """The cell's nodes in order, each naming its arguments by their place in the list.

    Of `inits` only the names are kept, since a model file holds the weights themselves.
    """
    place = {node: index for index, node in enumerate(cell.nodes)}
    data: dict[str, Any] = {
        "name": cell.name,
        "nodes": [
            {"op": node.op, "args": [place[arg] for arg in node.args], **_details(node)}
            for node in cell.nodes
        ],
        "states": [{"name": s.name, "start": s.start, "new": place[s.new]} for s in cell.states],
        "gates": {name: place[node] for name, node in cell.gates},
    }
    if cell.readout is not None:
        data["readout"] = place[cell.readout]
    return data | ({"inits": sorted(cell.inits)} if cell.inits else {})


def _details(node: Node) -> dict[str, Any]:
    if isinstance(node.detail, Linear | Conv | Vector):
        values = {field: getattr(node.detail, field.name) for field in fields(node.detail)}
        return {
            field.name: list(value) if isinstance(value, tuple) else value
            for field, value in values.items()
            if value != field.default
        }
    if node.op == "constant":
        return {"value": node.detail}
    if node.op == "slice":
        return {"start": node.detail[0], "stop": node.detail[1]}
    return {} if node.detail is None else {"index": node.detail}


def cell_from_json(data: Any, inits: Mapping[str, Init] | None = None) -> Cell:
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
        readout = nodes[data["readout"]] if "readout" in data else None
        inits = inits or dict.fromkeys(map(str, data.get("inits", ())), not_saved)
        cell = Cell(str(data["name"]), states, tuple(gates.items()), readout, inits)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise CellError(f"The cell's graph is not valid ({error}).") from error
    return cell


def _node(entry: dict[str, Any], args: list[Node], states: int) -> Node:
    trainable = bool(entry.get("trainable", True))
    match entry:
        case {"index": bool()}:
            pass  # True equals 1, so it would find that node and overwrite its detail
        case {"op": "input", "args": []}:
            return INPUT
        case {"op": "state", "args": [], "index": int(index)} if 0 <= index < states:
            return Node("state", detail=index)
        case {"op": "constant", "args": [], "value": float(value)}:
            return lift(value)
        case {"op": "vector" | "matrix", "args": [], "name": name, "low": low, "high": high}:
            return learned(name, low, high, tuple(entry.get("shape", [None])), trainable)
        case {"op": "linear", "name": name, "size": size, "bias": bias}:
            return linear(name, tuple(args), size, bias, bool(entry.get("shared")), trainable)
        case {"op": "conv" | "past" as op}:
            detail = conv(*(entry[field.name] for field in fields(Conv)))
            if len(args) == 1 + bool(detail.reach) and (op == "conv" or detail.reach):
                return Node(op, *args, detail=detail)
        case {"op": "slice", "args": [_], "start": start, "stop": stop}:
            return args[0][start:stop]
        case {"op": "sum", "args": [_]}:
            return args[0].sum(entry.get("index"))
        case {"op": "layer_norm", "index": int(index)} if 0 <= index < len(args):
            return Node("layer_norm", *args, detail=index)
        case (
            {"op": "rms_norm" | "column" | "row" as op, "args": [_]}
            | {"op": "matmul" as op, "args": [_, _]}
            | {"op": "concat" as op, "args": [_, *_]}
        ):
            return Node(op, *args)
        case {"op": op} if op in ELEMENTWISE and ELEMENTWISE[op].arity == len(args):
            return Node(op, *args)
    raise ValueError(f"unknown operation {entry!r:.80}")
