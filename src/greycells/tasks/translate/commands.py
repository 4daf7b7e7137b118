"""The translator on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file
from greycells.terminal.requests import EvaluateRequest, PredictRequest


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("Pairs, with a tab between; or the sources.")],
    target: Annotated[Path | None, file("Their translations, line by line.", "[TARGET]")] = None,
    sheet: options.Sheet = None,
) -> None:
    """Learn to turn one sentence into another."""
    from greycells.readers.pairs import read_pairs
    from greycells.tasks.translate.model import Translator

    model, encoding = training.model(Translator, {}), training.encoding
    pairs = read_pairs(path, target, encoding=encoding, sheet=sheet)
    valid = training.valid and read_pairs(training.valid, encoding=encoding, sheet=sheet)
    training.run(model, pairs, valid, [path, target])


def predict(model: Any, request: PredictRequest, beam_size: int = 4) -> Iterator[str]:
    from greycells.readers.pairs import read_sources

    unread = read_sources(request.source, encoding=request.encoding, sheet=request.sheet)
    for sources in request.batches(unread):
        for source, text in zip(sources, model.predict(sources, beam_size), strict=True):
            yield request.line(text, source=source, translation=text)


def evaluate(
    model: Any,
    request: EvaluateRequest,
    target: Path | None = None,
    beam_size: int = 4,
    sheet: str | None = None,
) -> Any:
    from greycells.readers.pairs import read_pairs

    return model.evaluate(
        *read_pairs(request.path, target, encoding=request.encoding, sheet=sheet), beam_size
    )


def read_inspected(model: Any, path: Path, encoding: str | None, sheet: str | None = None) -> Any:
    from greycells.readers.pairs import read_sources

    return read_sources(path, encoding=encoding, sheet=sheet)
