"""Open a model file of any released format version as one of today's.

Nothing outside this package knows an older version. A module for each kind of model rewrites the
description and the tensors, and gives the model the rules that it was trained with, as data.
"""

from importlib import import_module
from pathlib import Path

from greycells.errors import InputError
from greycells.storage.model_file import FORMAT_VERSION, ModelFile, read_model

_TASKS = ("language", "classify", "regress", "tag", "forecast", "translate")
_LAYERS = ("chain", "recurrent")


def open_model(path: str | Path) -> ModelFile:
    """Read a file, verify its checksum and bring it up to date. Nothing in it is run."""
    file = read_model(path)
    if file.version == FORMAT_VERSION or file.kind not in _TASKS + _LAYERS:
        return file
    try:
        return _from_version_1(file)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        reason = str(error) if isinstance(error, InputError) else repr(error)
        raise InputError(
            f"{path} is not a valid model: {reason:.200}. Restore it from a copy."
        ) from error


def _from_version_1(old: ModelFile) -> ModelFile:
    if old.kind == "chain":
        return import_module(f"{__name__}.chain").upgraded(old)
    file = ModelFile(old.kind, old.description, old.tensors)
    if file.kind in _TASKS:
        for module in ("training", file.kind):
            import_module(f"{__name__}.{module}").upgrade(file)
        file.description.pop("cell", None)  # which is in the graph now
    return file
