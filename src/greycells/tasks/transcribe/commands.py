"""The transcriber on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from greycells.tasks.commands import examples
from greycells.tasks.commands.training import Training, with_training_options
from greycells.tasks.transcribe import BEAM_SIZE
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.requests import EvaluateRequest, PredictRequest

if TYPE_CHECKING:
    from greycells.tasks.transcribe.model import Transcriber


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("A table of sound files' names, and what is said in each.")],
    input: Annotated[str | None, option("The column of sound files.", "COLUMN")] = None,
    text: Annotated[
        str | None, option("The column of transcripts.", "COLUMN", "--text", "--label")
    ] = None,
    sheet: options.Sheet = None,
    tokens: Annotated[str | None, option("What the model writes: char or word.", "KIND")] = None,
    causal: examples.Causal = False,
) -> None:
    """Train a speech recogniser on recordings and their texts."""
    from greycells.readers.clips import read_clips
    from greycells.tasks.transcribe.model import Transcriber

    model = training.model(Transcriber, {"tokens": tokens, "causal": causal})
    read = partial(read_clips, sound=input, text=text, encoding=training.encoding, sheet=sheet)
    clips = read(path)
    model.layout_ = clips.layout
    valid = read(training.valid, trained=clips.layout)[:2] if training.valid else None
    training.run(model, clips[:2], valid, [path, *(each.path for each in clips.recordings)])


def predict(
    model: "Transcriber", request: PredictRequest, beam_size: int = BEAM_SIZE
) -> Iterator[str]:
    written = partial(model.predict, beam_size=beam_size)
    return examples.predict(model, request, None, written, lambda text: (text, {"text": text}))


def evaluate(
    model: "Transcriber",
    request: EvaluateRequest,
    beam_size: int = BEAM_SIZE,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
) -> dict[str, Any]:
    from greycells.readers.clips import read_clips

    reading = {"text": text or label, "encoding": request.encoding, "sheet": sheet}
    clips = read_clips(request.path, trained=model.layout_, **reading)
    return model.evaluate(clips.recordings, clips.transcripts, beam_size)


read_inspected = examples.read_inspected
