"""The recurrent nodes of a graph: list them, or take one by name."""

from collections import ChainMap
from pathlib import Path
from typing import Any

import onnx

from greycells.errors import InputError
from greycells.exports.limits import check_count
from greycells.interop.from_onnx.constants import Constants
from greycells.interop.from_onnx.file import OnnxFile, called
from greycells.interop.from_onnx.recurrent import OPERATORS, RecurrentNode, check_start
from greycells.interop.layers import Built, at, built
from greycells.networks.operations import Input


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


def one_node(file: OnnxFile, name: str) -> Built:
    """What the graph computes for the node, its state and lengths included, is now the caller's."""
    nodes = recurrent_nodes(file)
    if name not in nodes:
        raise InputError(f"It has no recurrent node {name!r}. List them with --list.")
    with at(called(nodes[name])):
        constants = Constants(file)
        node = RecurrentNode(nodes[name], constants.find)
        if node.lengths not in file.optional and constants.find(node.lengths) is not None:
            raise InputError("Fixed sequence_lens cannot be honoured. Make them an input.")
        for role, source in node.starts.items():
            node.check_state_shape(role, constants.shape_of(source))
            check_start(role, constants.find_repeated(source))
        cell, reverse = node.variant.cell(), node.direction == "reverse"
        inputs = {"x": Input(node.input_size)}
        return built(lambda layers, x: layers.recurrent(x, cell, node.sides, reverse), inputs)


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
    """Two branches may each have a value of the same name, so every inner value is renamed."""
    for body in (a.g for node in graph.node for a in node.attribute if a.g.node):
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
