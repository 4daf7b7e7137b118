"""The recurrent nodes of a graph: list them, or take one by name."""

from collections import ChainMap
from pathlib import Path
from typing import Any

import onnx

from greycells.errors import InputError, on_command_line
from greycells.interop.from_onnx.constants import Constants
from greycells.interop.from_onnx.file import OnnxFile, subgraphs, title_of
from greycells.interop.from_onnx.recurrent import (
    FIXED_LENGTHS,
    OPERATORS,
    RecurrentNode,
    check_start,
)
from greycells.interop.gates import recurrence
from greycells.interop.layers import Imported, build
from greycells.interop.limits import check_count
from greycells.interop.refusals import at
from greycells.networks.operations import Input


def how_to_list() -> str:
    return "--list" if on_command_line.get() else "onnx_nodes()"


def listed(path: Path) -> list[dict[str, Any]]:
    file = OnnxFile(path)
    nodes = recurrent_nodes(file)
    constants = Constants(file)

    def columns(source: str) -> int | None:
        weight = constants.find(source)
        return None if weight is None else weight.shape[-1]

    def direction(node: onnx.NodeProto) -> str:
        return next((a.s.decode() for a in node.attribute if a.name == "direction"), "forward")

    return [
        {
            "name": name,
            "operator": node.op_type,
            "direction": direction(node),
            "input_size": columns(node.input[1]),
            "hidden_size": columns(node.input[2]),
        }
        for name, node in nodes.items()
    ]


def one_node(file: OnnxFile, name: str) -> Imported:
    """The node alone. Its input, initial state and lengths come from the network's caller."""
    nodes = recurrent_nodes(file)
    if name not in nodes:
        raise InputError(f"It has no recurrent node {name!r}. List them with {how_to_list()}.")
    with at(title_of(nodes[name])):
        constants = Constants(file)
        node = RecurrentNode(nodes[name], constants.find)
        if node.lengths not in file.optional and constants.find(node.lengths) is not None:
            raise InputError(FIXED_LENGTHS)
        for role, source in node.starts.items():
            node.check_state_shape(role, constants.shape_of(source))
            check_start(role, constants.find_repeated(source))
        layer, weights = recurrence(node.variant.cell(), node.sides, node.direction == "reverse")
        inputs = {"x": Input(node.input_size)}
        return build(lambda layers, x: layers.add("recurrent", layer, weights, x), inputs)


def recurrent_nodes(file: OnnxFile) -> dict[str, onnx.NodeProto]:
    """By name. Names need be neither given nor distinct; a node's place stands in for those.

    The contents of the file's branches and loops are first moved out, so call it only once.
    """
    _hoist(file, file.model.graph, ChainMap())
    found: dict[str, onnx.NodeProto] = {}
    for place, node in enumerate(file.nodes):
        if node.op_type in OPERATORS:
            has_own_name = node.name and node.name not in found
            found[node.name if has_own_name else f"{node.op_type}#{place}"] = node
    return found


def _hoist(file: OnnxFile, graph: onnx.GraphProto, outer: ChainMap[str, str]) -> None:
    """Move subgraphs' nodes out. Two may use the same name, so every inner value is renamed."""
    for body in subgraphs(graph.node):
        check_count("nodes", len(file.nodes) + len(body.node))
        own = [value.name for value in (*body.input, *body.initializer)]
        own += [name for node in body.node for name in node.output]
        names = outer.new_child({name: f"{name}@{len(file.nodes)}" for name in own if name})
        for node in body.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        file.nodes += body.node
        file.initializers |= {names[tensor.name]: tensor for tensor in body.initializer}
        _hoist(file, body, names)
