"""Networks in and out of PyTorch, Keras and ONNX. Each library is imported only when needed."""

from pathlib import Path
from typing import Any

from greycells.exports.extras import require


def export(model: Any, path: str | Path) -> None:
    """Write a layer, an imported network or a task's network as an ONNX file."""
    require("onnx", "onnx")
    from greycells.interop.to_onnx.models import onnx_model
    from greycells.storage.atomic import write_atomically

    write_atomically(path, onnx_model(model).SerializeToString())
