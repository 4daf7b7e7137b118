"""The commands that put a trained model to work."""

import sys
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from greycells.cli import options
from greycells.cli.options import option
from greycells.cli.output import as_json, print_fields, printable
from greycells.errors import InputError

if TYPE_CHECKING:
    from greycells.tasks.language.model import LanguageModel


def language_model(path: Path, threads: int | None = None) -> "LanguageModel":
    from greycells.tasks.language.model import LanguageModel
    from greycells.tasks.loading import load

    model = load(path, threads)
    if not isinstance(model, LanguageModel):
        raise InputError(f"{path} holds a {model.kind} layer, not a language model.")
    return model


def sample(
    model: options.Model,
    prompt: options.Prompt = None,
    length: Annotated[int | None, option("New tokens; 300, or a whole line.", "N")] = None,
    count: Annotated[int, option("How many samples.", "N")] = 1,
    temperature: Annotated[float, option("0 is greedy; the default is 1.", "T")] = 1.0,
    top_k: Annotated[int | None, option("Draw from the K likeliest tokens.", "K")] = None,
    top_p: Annotated[float | None, option("Draw from the likeliest that sum to P.", "P")] = None,
    beam_size: Annotated[int | None, option("Search for the likeliest text.", "N")] = None,
    stop: Annotated[list[str] | None, option("End before this; may be repeated.", "TEXT")] = None,
    novel: Annotated[Path | None, option("Leave out lines that this file has.", "FILE")] = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    encoding: options.Encoding = None,
    json: options.AsJson = False,
) -> None:
    """Print a prompt and its continuation."""
    given = locals()
    from greycells.data.corpus import Corpus
    from greycells.tasks.language.writing import Options

    names = ("length", "count", "temperature", "top_k", "top_p", "beam_size", "seed")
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
        if index and not (json or writer.plan_.lines):
            print("-" * 20)
        print(as_json({"text": text}) if json else text)


def predict(
    model: options.Model,
    file: Annotated[Path | None, typer.Argument(help="Prompts, one a line; or -.")] = None,
    prompt: options.Prompt = None,
    top_k: Annotated[int, option("How many tokens to list; 10 by default.", "K")] = 10,
    output: Annotated[Path | None, option("Write to this file.", "FILE", "-o", "--output")] = None,
    encoding: options.Encoding = None,
    force: options.Force = False,
    json: options.AsJson = False,
) -> None:
    """List the likeliest next tokens, with their probabilities, on one line for each prompt."""
    from greycells.data.corpus import Corpus
    from greycells.storage.atomic import check_output, write_atomically

    if file and prompt is not None:
        raise InputError("There is both a FILE of prompts and --prompt. Give one of them.")
    if not file and prompt is None and sys.stdin.isatty():
        raise InputError("There is nothing to continue. Give --prompt TEXT, or a FILE of prompts.")
    corpus = Corpus.from_paths([file or "-"], encoding) if prompt is None else None
    if output:
        check_output(output, inputs=[model, *(corpus.paths if corpus else ())], force=force)
    reader, prompts = language_model(model), corpus.lines() if corpus else iter([prompt or ""])
    results: list[str] = []
    emit = results.append if output else print
    while batch := list(islice(prompts, 1024)):
        for text, tokens in zip(batch, reader.predict(batch, top_k), strict=True):
            if json:
                listed = [{"token": token, "probability": p} for token, p in tokens]
                emit(as_json({"prompt": text, "next": listed}))
            else:
                emit("  ".join(f"{token!r} {p:.3f}" for token, p in tokens))
    if output:
        write_atomically(output, "".join(line + "\n" for line in results).encode(errors="replace"))


def evaluate(
    model: options.Model,
    file: Annotated[Path, typer.Argument(help="The text to score, or -.")],
    context: Annotated[int | None, option("Restart the state every N tokens.", "N")] = None,
    per_line: Annotated[bool, option("Score each line on its own.", None, "--per-line")] = False,
    threads: options.Threads = None,
    encoding: options.Encoding = None,
    json: options.AsJson = False,
) -> None:
    """Measure how well a model predicts a text, in nats per token."""
    from greycells.data.corpus import Corpus

    if per_line and context is not None:
        raise InputError("--per-line restarts the state at every line. Leave out --context.")
    judge, corpus = language_model(model, threads), Corpus.from_paths([file], encoding)
    if per_line:
        for score in judge.score_lines(corpus):
            print(as_json(score) if json else f"{score['loss']:.4f}\t{printable(score['line'])}")
    elif json:
        print(as_json(judge.evaluate(corpus, context)))
    else:
        print_fields(judge.evaluate(corpus, context))


def neighbours(
    model: options.Model,
    word: Annotated[str, typer.Argument(help="One of the model's tokens.")],
    count: Annotated[int, option("How many to list; 10 by default.", "N")] = 10,
    metric: Annotated[str, option("cosine (the default) or euclidean.", "NAME")] = "cosine",
    json: options.AsJson = False,
) -> None:
    """List the tokens whose embeddings are nearest to a word's."""
    for token, distance in language_model(model).neighbours(word, count, metric):
        print(
            as_json({"token": token, "distance": distance}) if json else f"{distance:.3f}\t{token}"
        )
