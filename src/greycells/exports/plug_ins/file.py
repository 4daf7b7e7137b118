"""The bytes of a plug-in's file."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from greycells.errors import InputError
from greycells.exports.exportable import Exportable
from greycells.exports.plug_ins.nam import nam_file
from greycells.exports.plug_ins.rtneural import rtneural_file


def plug_in_file(model: Exportable, path: Path) -> tuple[bytes, dict[str, Any]]:
    """The suffix is .nam or .json. Also gives a few facts, for the command to print."""
    try:
        is_nam = path.suffix.lower() == ".nam"
        document, facts = nam_file(model, path.stem) if is_nam else rtneural_file(model)
        return json.dumps(document, default=_as_lists).encode(), facts
    except InputError as error:
        raise InputError(f"Cannot write {path}. {error}") from error


def _as_lists(weights: np.ndarray) -> Any:
    if not (np.abs(weights) <= np.finfo(np.float32).max).all():
        raise InputError("A weight is not finite in float32. Train the model again.")
    return weights.astype(np.float32).tolist()
