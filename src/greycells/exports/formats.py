"""The way into every export: a file's suffix chooses its format."""

from collections.abc import Callable
from pathlib import Path

from greycells.errors import InputError, spelled
from greycells.exports.exportable import Exportable
from greycells.exports.extras import require
from greycells.storage.atomic import write_atomically


def export(model: Exportable, path: str | Path, stateful: bool = False) -> None:
    write = _format_of(path)
    if stateful and (reason := model.why_stateless):
        raise InputError(
            f"This model has no state to carry from one call to the next: {reason}. "
            f"Leave out {spelled('stateful', True)}, and give the export whole sequences."
        )
    write_atomically(path, write(model, stateful))


def _onnx(model: Exportable, stateful: bool) -> bytes:
    require("onnx", "onnx")
    from greycells.exports.onnx.file import onnx_file

    return onnx_file(model, stateful)


_FORMATS = {".onnx": _onnx}


def _format_of(path: str | Path) -> Callable[[Exportable, bool], bytes]:
    if (suffix := Path(path).suffix.lower()) not in _FORMATS:
        raise InputError(
            f"Cannot write {path}: its suffix names no format. "
            f"End its name with {' or '.join(_FORMATS)}."
        )
    return _FORMATS[suffix]
