"""Open a saved model of any kind."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from greycells.errors import InputError
from greycells.storage.model_file import read_model

# By name, so that opening one kind imports nothing that only another needs.
_CLASSES = {
    "chain": "greycells.layers.chain:Chain",
    "classify": "greycells.tasks.classify:Classifier",
    "forecast": "greycells.tasks.forecast.model:Forecaster",
    "language": "greycells.tasks.language.model:LanguageModel",
    "recurrent": "greycells.layers.recurrent:Recurrent",
    "regress": "greycells.tasks.regress.model:Regressor",
    "tag": "greycells.tasks.tag.model:Tagger",
    "translate": "greycells.tasks.translate.model:Translator",
}


def load(path: str | Path, threads: int | None = None) -> Any:
    """The model or layer in a file, which is checked and never run. A checkpoint opens too."""
    file = read_model(path)
    if file.kind not in _CLASSES:
        raise InputError(f"{path} holds a {file.kind!r} model, which this greycells cannot open.")
    try:
        return resolve_name(_CLASSES[file.kind]).from_file(file, threads)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        reason = str(error) if isinstance(error, InputError) else repr(error)
        raise InputError(f"Cannot use the model {path}: {reason}") from error
