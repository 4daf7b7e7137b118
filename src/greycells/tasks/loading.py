"""Open a saved model of any kind."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from greycells.errors import InputError
from greycells.migration import open_model
from greycells.tasks.registry import TASKS

_LAYERS = {
    "network": "greycells.models.network:Network",
    "recurrent": "greycells.models.recurrent:Recurrent",
}
_CLASSES = _LAYERS | {kind: task.model for kind, task in TASKS.items()}


def load(path: str | Path, threads: int | None = None) -> Any:
    """The model or layer in a file, which is checked and never run. A checkpoint opens too."""
    file = open_model(path)
    if file.kind not in _CLASSES:
        raise InputError(f"{path} holds a {file.kind!r} model, which this greycells cannot open.")
    try:
        return resolve_name(_CLASSES[file.kind]).from_file(file, threads)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        reason = str(error) if isinstance(error, InputError) else repr(error)
        raise InputError(f"Cannot use the model {path}: {reason}") from error
