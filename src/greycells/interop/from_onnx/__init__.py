"""Read an ONNX file: whole, or one recurrent node at a time.

`whole_graph.py` reads a graph as a model of `sequences.py`, or else as one of `frames.py`. Both run
it through `interpreter.py`, with the operators' rules in `arithmetic.py`, `layers.py`, `lists.py`,
`movement.py` and `signals.py`.
"""

from pathlib import Path

from greycells.errors import InputError, spelled
from greycells.interop.from_onnx.file import OnnxFile
from greycells.interop.from_onnx.nodes import how_to_list, one_node
from greycells.interop.from_onnx.own_export import own_export
from greycells.interop.from_onnx.recurrent import OPERATORS
from greycells.interop.from_onnx.signature import GraphOptions
from greycells.interop.from_onnx.whole_graph import whole_graph
from greycells.interop.layers import Imported


def read_onnx(path: Path, node: str | None = None, **options: object) -> Imported:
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
            f"{error} Or list its {count} recurrent node(s) with {how_to_list()}, and take one "
            f"with {spelled('node')}."
        ) from error
