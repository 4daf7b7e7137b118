"""The arguments and options that several commands take."""

import inspect
import os
import sys
from collections.abc import Callable
from glob import glob
from pathlib import Path
from typing import Annotated, Any

import typer

from greycells.errors import InputError


def expanded(value: Any) -> Any:
    """In paths alone, what a Unix shell would expand: ~, and patterns among several files."""
    if isinstance(value, Path):
        return Path(os.path.expanduser(value))  # noqa: PTH111  # Path's fails on an unknown user
    if isinstance(value, list) and value and isinstance(value[0], Path):
        paths = map(expanded, value)
        found = ([p] if p.exists() else sorted(glob(str(p))) or [p] for p in paths)  # noqa: PTH207
        return [Path(path) for each in found for path in each]
    return value


_EXPAND = expanded if sys.platform == "win32" else None


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, callback=_EXPAND)


def file(help: str, metavar: str = "FILE") -> Any:
    return typer.Argument(help=help, metavar=metavar, show_default=False, callback=_EXPAND)


def options_for(handler: Callable[..., Any], kind: str, /, **options: Any) -> dict[str, Any]:
    """The options that were given, if the handler for this kind of model takes them all."""
    taken = inspect.signature(handler).parameters
    refuse_options(kind, **{name: value for name, value in options.items() if name not in taken})
    return {name: value for name, value in options.items() if value is not None}


def refuse_options(kind: str, /, **options: Any) -> None:
    """Refuse any of these that was given, since this kind of model has no use for it."""
    for name, value in options.items():
        if value is not None:
            shown = "TARGET" if name == "target" else "--" + name.replace("_", "-")
            raise InputError(f"{shown} means nothing to a {kind} model. Leave it out.")


Model = Annotated[Path, file("A trained model.", "MODEL")]
AsJson = Annotated[bool, option("Print JSON.", None, "--json")]
Force = Annotated[bool, option("Replace the output if it exists.", None, "--force")]
Encoding = Annotated[str | None, option("The files' text encoding; detected if left out.", "NAME")]
Sheet = Annotated[str | None, option("The sheet to read from a workbook.", "NAME")]
Seed = Annotated[int | None, option("The same seed gives the same result.", "N")]
Threads = Annotated[
    int | None, option("The most threads to use; by default, one for each core.", "N")
]
Prompt = Annotated[str | None, option("The text to continue.", "TEXT")]
BeamSize = Annotated[int | None, option("Decode by beam search, keeping N candidates.", "N")]

Tokens = Annotated[
    str | None, option("The tokeniser: char (the default), byte, word or subword.", "KIND")
]
Tokenizer = Annotated[str | None, option("A published tokeniser's name or file.", "NAME")]
VocabularySize = Annotated[int | None, option("The most words or subwords to learn.", "N")]
Window = Annotated[
    int | None, option("How many tokens back the gradient reaches (truncated BPTT).", "N")
]
Stride = Annotated[int | None, option("Train on overlapping windows this far apart.", "N")]

Text = Annotated[str | None, option("The column of texts.", "COLUMN")]
Label = Annotated[str | None, option("The column of targets.", "COLUMN")]
Labels = Annotated[
    list[str] | None,
    option("The column of labels. Repeat it for multi-label columns of 0 and 1.", "COLUMN"),
]
Embeddings = Annotated[
    str | None,
    option("Pretrained vectors: a .vec or GloVe file, or a published model.", "NAME_OR_PATH"),
]
Members = Annotated[int | None, option("The number of networks in the ensemble.", "N")]
Decimal = Annotated[
    str | None, option("The decimal mark, . or , where 1.234 is ambiguous.", "MARK")
]
