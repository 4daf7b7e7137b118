"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A trained model.")]
AsJson = Annotated[bool, option("Print JSON.", None, "--json")]
Force = Annotated[bool, option("Replace the output if it exists.", None, "--force")]
Encoding = Annotated[str | None, option("Of the files; detected if left out.", "NAME")]
Seed = Annotated[int | None, option("The same seed gives the same result.", "N")]
Threads = Annotated[int | None, option("At most so many; by default, every core.", "N")]
Prompt = Annotated[str | None, option("The text to continue.", "TEXT")]

Tokens = Annotated[str | None, option("char (the default), byte, word or subword.", "KIND")]
Tokenizer = Annotated[str | None, option("A published tokeniser's name or file.", "NAME")]
VocabularySize = Annotated[int | None, option("The most words or subwords to learn.", "N")]
Window = Annotated[int | None, option("How many tokens back the gradient reaches.", "N")]
Stride = Annotated[int | None, option("Train on overlapping windows this far apart.", "N")]
