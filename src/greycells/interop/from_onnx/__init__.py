"""Read an ONNX file: whole if it is a chain, and otherwise one recurrent node at a time."""

from pathlib import Path

from greycells.errors import InputError
from greycells.interop.draft import Imported
from greycells.interop.from_onnx.file import OnnxFile
from greycells.interop.from_onnx.nodes import one_node, recurrent_nodes
from greycells.interop.from_onnx.own import own_export
from greycells.interop.from_onnx.whole import whole_chain


def draft_of(path: Path, name: str | None) -> Imported:
    file = OnnxFile(path)
    if name is not None:
        return one_node(file, name)
    try:
        return own_export(file) or whole_chain(file)
    except InputError as error:
        if not (count := len(recurrent_nodes(file))):
            raise InputError(f"It has no RNN, GRU or LSTM node. {error}") from error
        raise InputError(
            f"{error} List its {count} recurrent node(s) with --list, and take one with --node."
        ) from error
