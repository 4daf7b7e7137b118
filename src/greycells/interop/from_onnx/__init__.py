"""Read an ONNX file: whole, or one recurrent node at a time.

whole -> sequences | frames -> interpreter -> moving | arithmetic | layers | signals | lists
"""

from pathlib import Path

from greycells.errors import InputError, spelled
from greycells.interop.from_onnx.file import OnnxFile
from greycells.interop.from_onnx.nodes import one_node
from greycells.interop.from_onnx.own import own_export
from greycells.interop.from_onnx.ports import GraphOptions
from greycells.interop.from_onnx.recurrent import OPERATORS
from greycells.interop.from_onnx.whole import whole_graph
from greycells.interop.layers import Built


def read_onnx(path: Path, node: str | None = None, **options: object) -> Built:
    """The options are those of `GraphOptions` that were given."""
    file = OnnxFile(path)
    if node is not None:
        if options:
            raise InputError(f"One node is taken as it is. Leave out {spelled(min(options))}.")
        return one_node(file, node)
    try:
        own = None if options else own_export(file)
        return own or whole_graph(file, GraphOptions(**options))  # type: ignore[arg-type]
    except InputError as error:
        if not (count := sum(each.op_type in OPERATORS for each in file.every_node)):
            raise
        raise InputError(
            f"{error} Or list its {count} recurrent node(s) with --list, and take one with --node."
        ) from error
