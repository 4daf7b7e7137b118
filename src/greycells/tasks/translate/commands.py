"""The translator on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.requests import EvaluateRequest, PredictRequest

if TYPE_CHECKING:
    from greycells.tasks.translate.model import Translator


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("Pairs, with a tab between or in a table; or the sources.")],
    target: Annotated[Path | None, file("Their translations, line by line.", "[TARGET]")] = None,
    text: Annotated[str | None, option("The sources' column: a name or number.", "COLUMN")] = None,
    label: Annotated[str | None, option("The translations' column.", "COLUMN")] = None,
    sheet: options.Sheet = None,
) -> None:
    """Train a sequence-to-sequence model on pairs of sentences."""
    from greycells.readers.pair_columns import PairColumns
    from greycells.readers.pairs import read_pairs
    from greycells.tasks.translate.model import Translator

    model, encoding, valid = training.model(Translator, {}), training.encoding, None
    columns = PairColumns(text, label)
    pairs = read_pairs(path, target, columns=columns, encoding=encoding, sheet=sheet)
    model.layout_ = pairs.layout
    if training.valid:
        columns = PairColumns(trained=pairs.layout)
        valid = read_pairs(training.valid, columns=columns, encoding=encoding, sheet=sheet)[:2]
    training.run(model, pairs[:2], valid, [path, target])


def predict(
    model: "Translator", request: PredictRequest, beam_size: int = 4, text: str | None = None
) -> Iterator[str]:
    unread = read_inspected(model, request.source, request.encoding, request.sheet, text)
    for sources in request.batches(unread):
        for source, written in zip(sources, model.predict(sources, beam_size), strict=True):
            yield request.line(written, source=source, translation=written)


def evaluate(
    model: "Translator",
    request: EvaluateRequest,
    target: Path | None = None,
    beam_size: int = 4,
    sheet: str | None = None,
    text: str | None = None,
    label: str | None = None,
) -> dict[str, Any]:
    from greycells.readers.pair_columns import PairColumns
    from greycells.readers.pairs import read_pairs

    columns = PairColumns(text, label, model.layout_)
    pairs = read_pairs(
        request.path, target, columns=columns, encoding=request.encoding, sheet=sheet
    )
    return model.evaluate(pairs.sources, pairs.targets, beam_size)


def read_inspected(
    model: "Translator",
    path: Path,
    encoding: str | None,
    sheet: str | None = None,
    text: str | None = None,
) -> Iterator[str]:
    from greycells.readers.pair_columns import PairColumns
    from greycells.readers.pairs import read_sources

    columns = PairColumns(text, trained=model.layout_)
    return read_sources(path, columns=columns, encoding=encoding, sheet=sheet)
