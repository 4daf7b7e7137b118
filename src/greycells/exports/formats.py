"""The way into every export: a file's suffix chooses its format."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from greycells.checks import one_of
from greycells.errors import InputError, spelled
from greycells.exports.exportable import Exportable
from greycells.exports.streamed import Streamed
from greycells.extras import require
from greycells.storage.atomic import write_atomically

MOST_AS_TEXT = 2**24  # weights, which make a file of about 300 MB in decimals
MOST_AS_BASE64 = 2**26  # so that the module is within the 512 MB of a JavaScript string

Figures = dict[str, Any]  # what the command prints


class Request(NamedTuple):
    model: Exportable
    path: Path
    weights: str
    stateful: bool


class Format(NamedTuple):
    write: Callable[[Request], tuple[bytes, Figures]]
    most_weights: int | None = None
    holds_int8: bool = False


def export(
    model: Exportable, path: str | Path, weights: str = "float32", stateful: bool = False
) -> Figures:
    chosen = _format_of(path)
    if one_of("weights", weights, ("float32", "int8")) == "int8" and not chosen.holds_int8:
        able = [suffix for suffix, other in _FORMATS.items() if other.holds_int8]
        raise InputError(
            f"Cannot write {path} with int8 weights. Leave out {spelled('weights', weights)}, "
            f"or end its name with {' or '.join(able)}."
        )
    if chosen.most_weights and (count := model.executor.parameters.count) > chosen.most_weights:
        raise InputError(
            f"Cannot write {path}: this model has {count:,} weights, and the format's limit is "
            f"{chosen.most_weights:,}. Export it as ONNX (.onnx)."
        )
    if stateful and (reason := model.why_stateless):
        raise InputError(
            f"This model has no state to carry from one call to the next: {reason}. "
            f"Leave out {spelled('stateful', True)}, and give the export whole sequences."
        )
    content, figures = chosen.write(Request(model, Path(path), weights, stateful))
    write_atomically(path, content)
    return figures


def _onnx(request: Request) -> tuple[bytes, Figures]:
    require("onnx", "onnx")
    from greycells.exports.onnx.file import onnx_file

    return onnx_file(request.model, request.stateful), {}


def _c(request: Request) -> tuple[bytes, Figures]:
    from greycells.exports.c.header import Header

    model = Streamed.of(request.model, request.weights, "C")
    header = Header(model, request.path.stem)
    return header.text().encode(), header.figures() | model.rounding_error()


def _module(request: Request) -> tuple[bytes, Figures]:
    from greycells.exports.javascript.module import module_text

    model = Streamed.of(request.model, request.weights, "JavaScript")
    return module_text(model).encode(), model.rounding_error()


def _page(request: Request) -> tuple[bytes, Figures]:
    from greycells.exports.javascript.page import page_text

    model = Streamed.of(request.model, request.weights, "a JavaScript page")
    return page_text(model, request.path.stem).encode(), model.rounding_error()


def _plug_in(request: Request) -> tuple[bytes, Figures]:
    from greycells.exports.plug_ins.file import plug_in_file

    return plug_in_file(request.model, request.path)


_FORMATS = {
    ".onnx": Format(_onnx),
    ".h": Format(_c, MOST_AS_TEXT, holds_int8=True),
    ".mjs": Format(_module, MOST_AS_BASE64, holds_int8=True),
    ".html": Format(_page, MOST_AS_BASE64, holds_int8=True),
    ".nam": Format(_plug_in, MOST_AS_TEXT),
    ".json": Format(_plug_in, MOST_AS_TEXT),
}


def _format_of(path: str | Path) -> Format:
    if (suffix := Path(path).suffix.lower()) not in _FORMATS:
        raise InputError(
            f"Cannot write {path}: its suffix names no format. "
            f"End its name with {' or '.join(_FORMATS)}."
        )
    return _FORMATS[suffix]
