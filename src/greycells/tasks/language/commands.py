"""The language model on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from greycells.errors import InputError
from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.output import as_json, printable
from greycells.terminal.requests import EvaluateRequest, PredictRequest

if TYPE_CHECKING:  # so that --help need not import NumPy
    from greycells.readers.corpus import Corpus
    from greycells.tasks.language.model import LanguageModel


@with_training_options
def train(
    training: Training,
    files: Annotated[list[Path], file("Text files, folders, .gz files, or -.", "FILE...")],
    tokens: options.Tokens = None,
    tokenizer: options.Tokenizer = None,
    vocabulary_size: options.VocabularySize = None,
    lines: Annotated[bool, option("Each line is an example.", None, "--lines")] = False,
    window: options.Window = None,
    stride: options.Stride = None,
    tied: Annotated[bool | None, option("Tie the softmax's weights to the embedding's.")] = None,
    softmax: Annotated[
        str, option("The softmax in training: auto (the default), full or sampled.", "KIND")
    ] = "auto",
) -> None:
    """Train a language model, which generates text like yours."""
    own = locals()
    from greycells.readers.corpus import Corpus
    from greycells.tasks.language.model import LanguageModel

    model, corpus = training.model(LanguageModel, own), Corpus.from_paths(files, training.encoding)
    valid = Corpus.from_paths([training.valid], training.encoding) if training.valid else None
    training.run(
        model, [corpus], valid, [*corpus.paths, *(valid.paths if valid else ()), tokenizer]
    )


def predict(
    model: "LanguageModel", request: PredictRequest, prompt: str | None = None, top_k: int = 10
) -> Iterator[str]:
    from greycells.readers.line_stream import LineStream

    if request.path and prompt is not None:
        raise InputError("There is both a FILE of prompts and --prompt. Give one of them.")
    prompts = LineStream.read(request.source, request.encoding) if prompt is None else [prompt]
    for batch in request.batches(prompts):
        for text, tokens in zip(batch, model.predict(batch, top_k), strict=True):
            listed = [{"token": token, "probability": p} for token, p in tokens]
            plain = "  ".join(f"{token!r} {p:.3f}" for token, p in tokens)
            yield request.line(plain, prompt=text, next=listed)


def evaluate(
    model: "LanguageModel",
    request: EvaluateRequest,
    context: int | None = None,
    per_line: bool = False,
) -> dict[str, Any] | None:
    from greycells.readers.corpus import Corpus

    corpus = Corpus.from_paths([request.path], request.encoding)
    if not per_line:
        return model.evaluate(corpus, context)
    if context is not None:
        raise InputError("--per-line restarts the state at every line. Leave out --context.")
    for score in model.score_lines(corpus):
        print(
            as_json(score) if request.json else f"{score['loss']:.4f}\t{printable(score['line'])}"
        )
    return None


def read_inspected(model: "LanguageModel", path: Path, encoding: str | None) -> "Corpus":
    from greycells.readers.corpus import Corpus

    return Corpus.from_paths([path], encoding)
