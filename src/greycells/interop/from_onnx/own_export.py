"""Read back a network that greycells exported, from its metadata and its named weights."""

import json
import re

import onnx

from greycells.backends import make_backend
from greycells.errors import InputError
from greycells.exports.blocks import Weights
from greycells.exports.onnx.description import KEY, described_graph
from greycells.exports.onnx.rules import VECTOR
from greycells.exports.onnx_layout import NATIVE, from_operands
from greycells.exports.variants import stock_name
from greycells.interop.from_onnx.file import OnnxFile, subgraphs
from greycells.interop.layers import Imported
from greycells.interop.limits import Budget, check_count
from greycells.migration.chain import graph_of, links_of
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.operations import Recurrence


def own_export(file: OnnxFile) -> Imported | None:
    """The network that the metadata describes, unless the file has been edited since."""
    metadata = {entry.key: entry.value for entry in file.model.metadata_props}
    if file.model.producer_name != "greycells" or "kind" not in metadata:
        return None
    if KEY not in metadata:
        raise InputError(
            f"It is the export of a {metadata['kind']:.20} model, which is more than a network. "
            "Use the file that it was exported from."
        )
    parts, described = [file.model.graph, *subgraphs(file.nodes)], json.loads(metadata[KEY])
    if "links" not in described:
        graph = described_graph(described, file.model.graph)
    elif _is_numbered_in_full(parts):
        graph = graph_of(links_of(described["links"]), described["input_size"])
    else:
        graph = None
    if graph is None:
        return None
    stored, budget = [tensor for part in parts for tensor in part.initializer], Budget(file.size)
    check_count("tensors", len(stored))
    tensors = {tensor.name.removesuffix(VECTOR): file.array(tensor, budget) for tensor in stored}
    return Imported(graph, _weights(graph, tensors))


def _is_numbered_in_full(parts: list[onnx.GraphProto]) -> bool:
    """Version 1 wrote no digest, but it numbered everything, and named a node by its operator.

    So this finds a node that was added, removed or replaced.
    """
    nodes = [node for part in parts for node in part.node]
    names = [node.name for node in nodes]
    names += [t.name for part in parts for t in part.initializer if t.name.startswith("constant_")]
    names += [port.name for body in parts[1:] for port in (*body.input, *body.output)]
    numbers = sorted(name.rpartition("_")[2] for name in names)
    is_named = all(re.fullmatch(rf"{re.escape(node.op_type)}_\d+", node.name) for node in nodes)
    return is_named and numbers == sorted(map(str, range(len(names))))


def _weights(graph: Graph, tensors: Weights) -> Weights:
    """The file's tensors are those of the state dict, except in ONNX's recurrent operators."""
    executor, found = Executor(graph, make_backend()), dict(tensors)
    for value, recurrence in graph.all(Recurrence):
        if recurrence.heads == 1 and (native := NATIVE.get(stock_name(recurrence.projected_cell))):
            for level in executor.weights[value].layers:
                keys = {role: f"{level[0].name}.{role}" for role in "WRBP"}
                operands = {role: tensors[key] for role, key in keys.items() if key in tensors}
                sides = from_operands(native[0], operands, len(level))
                for side, own in zip(level, sides, strict=True):
                    found |= {f"{side.name}.{name}": array for name, array in own.items()}
    declared = executor.parameters.declared
    return {name: found[name] for parameter in declared for name in parameter.pieces}
