"""Read an ONNX file: whole if it is a chain, and otherwise one recurrent node at a time."""

from pathlib import Path
from typing import Any

from greycells.errors import InputError
from greycells.interop.draft import Draft, at
from greycells.interop.from_onnx.file import OnnxFile, called
from greycells.interop.from_onnx.own import own_export
from greycells.interop.from_onnx.plumbing import Constants
from greycells.interop.from_onnx.recurrent import OPERATORS, RecurrentNode, check_start
from greycells.interop.from_onnx.whole import whole_chain


def draft_of(path: Path, name: str | None) -> Draft:
    file = OnnxFile(path)
    if name is not None:
        return _one_node(file, name)
    try:
        return own_export(file) or whole_chain(file)
    except InputError as error:
        if not (count := len(_recurrent_nodes(file))):
            raise InputError(f"It has no RNN, GRU or LSTM node. {error}") from error
        raise InputError(
            f"{error} List its {count} recurrent node(s) with --list, and take one with --node."
        ) from error


def listed(path: Path) -> list[dict[str, Any]]:
    file = OnnxFile(path)
    constants, found = Constants(file), []
    for name, node in _recurrent_nodes(file).items():
        weights = [constants.find(source) for source in node.input[1:3]]
        sizes = [None if array is None else array.shape[-1] for array in weights]
        direction = next((a.s.decode() for a in node.attribute if a.name == "direction"), "forward")
        found.append(
            {"name": name, "operator": node.op_type, "direction": direction}
            | dict(zip(("input_size", "hidden_size"), sizes, strict=True))
        )
    return found


def _recurrent_nodes(file: OnnxFile) -> dict[str, Any]:
    """By name. Names need be neither given nor distinct; a node's place stands in for those."""
    found: dict[str, Any] = {}
    for place, node in enumerate(file.nodes):
        if node.op_type in OPERATORS:
            has_own_name = node.name and node.name not in found
            found[node.name if has_own_name else f"{node.op_type}#{place}"] = node
    return found


def _one_node(file: OnnxFile, name: str) -> Draft:
    """What the graph computes for the node, its state and lengths included, is now the caller's."""
    nodes, draft = _recurrent_nodes(file), Draft()
    if name not in nodes:
        raise InputError(f"It has no recurrent node {name!r}. List them with --list.")
    with at(called(nodes[name])):
        constants = Constants(file)
        node = RecurrentNode(nodes[name], constants.find)
        if node.lengths not in file.optional and constants.find(node.lengths) is not None:
            raise InputError("Fixed sequence_lens cannot be honoured. Make them an input.")
        for role, source in node.starts.items():
            check_start(role, constants.find_repeated(source))
        node.add_to(draft)
    return draft
