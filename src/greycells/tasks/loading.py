"""Open a saved model of any kind."""

from pathlib import Path
from typing import Any

from greycells.errors import InputError
from greycells.layers.recurrent import Recurrent
from greycells.storage.model_file import read_model
from greycells.tasks.language.model import LanguageModel


def load(path: str | Path, threads: int | None = None) -> Any:
    """The model or layer in a file, which is checked and never run. A checkpoint opens too."""
    file = read_model(path)
    try:
        match file.kind:
            case LanguageModel.kind:
                return LanguageModel.from_file(file, threads)
            case Recurrent.kind:
                file.description["settings"]["threads"] = threads
                return Recurrent.from_file(file)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        reason = str(error) if isinstance(error, InputError) else repr(error)
        raise InputError(f"Cannot use the model {path}: {reason}") from error
    raise InputError(f"{path} holds a {file.kind!r} model, which this greycells cannot open.")
