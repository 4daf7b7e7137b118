"""The commands that only a language model has."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from greycells.errors import InputError
from greycells.terminal import options
from greycells.terminal.options import option
from greycells.terminal.output import as_json

if TYPE_CHECKING:
    from greycells.tasks.language.model import LanguageModel


def language_model(path: Path, threads: int | None = None) -> "LanguageModel":
    from greycells.tasks.language.model import LanguageModel
    from greycells.tasks.loading import load

    model = load(path, threads)
    if not isinstance(model, LanguageModel):
        raise InputError(
            f"{path} holds a {model.kind} model, and this command needs a language model."
        )
    return model


def sample(
    model: options.Model,
    prompt: options.Prompt = None,
    length: Annotated[
        int | None, option("How many tokens to generate; by default 300, or a whole line.", "N")
    ] = None,
    count: Annotated[int, option("How many samples to generate.", "N")] = 1,
    temperature: Annotated[
        float, option("Divides the logits. The default is 1, and 0 is greedy decoding.", "T")
    ] = 1.0,
    top_k: Annotated[int | None, option("Draw from the K likeliest tokens.", "K")] = None,
    top_p: Annotated[
        float | None, option("Draw from the likeliest tokens whose probabilities sum to P.", "P")
    ] = None,
    beam_size: options.BeamSize = None,
    stop: Annotated[
        list[str] | None, option("End just before this text; may be repeated.", "TEXT")
    ] = None,
    novel: Annotated[
        Path | None, option("Leave out samples that are lines of this file.", "FILE")
    ] = None,
    weights: Annotated[
        str, option("float32 (the default), or quantise to bfloat16 or int8 for speed.", "KIND")
    ] = "float32",
    seed: options.Seed = None,
    threads: options.Threads = None,
    encoding: options.Encoding = None,
    json: options.AsJson = False,
) -> None:
    """Print a prompt and its continuation."""
    given = locals()
    from greycells.readers.corpus import Corpus
    from greycells.tasks.language.writing import Options

    names = ("length", "count", "temperature", "top_k", "top_p", "beam_size", "seed", "weights")
    settings: dict[str, Any] = {name: given[name] for name in names} | {"stop": stop or ()}
    Options(**settings)
    prompt, writer = prompt or "", language_model(model, threads)
    if count == 1 and not (novel or json):
        pieces = writer.iter_tokens(prompt, **settings)
        print(prompt, end="")
        for piece in pieces:
            print(piece, end="", flush=True)
        print()
        return
    known = Corpus.from_paths([novel], encoding) if novel else None
    for index, text in enumerate(writer.iter_samples(prompt, novel=known, **settings)):
        if index and not (json or writer.schema_.lines):
            print("-" * 20)
        print(as_json({"text": text}) if json else text)


def neighbours(
    model: options.Model,
    word: Annotated[str, typer.Argument(help="One of the model's tokens.")],
    count: Annotated[int, option("How many to list; 10 by default.", "N")] = 10,
    metric: Annotated[
        str, option("The distance: cosine (the default) or euclidean.", "NAME")
    ] = "cosine",
    json: options.AsJson = False,
) -> None:
    """List the tokens whose embeddings are nearest to a word's."""
    for token, distance in language_model(model).neighbours(word, count, metric):
        print(
            as_json({"token": token, "distance": distance}) if json else f"{distance:.3f}\t{token}"
        )
