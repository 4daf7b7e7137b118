"""The regressor on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from greycells.errors import InputError
from greycells.tasks.commands import examples
from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, refuse_unused
from greycells.terminal.output import as_json
from greycells.terminal.requests import EvaluateRequest, PredictRequest


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("Examples with numbers, as for classify; or an effect's input.")],
    target: Annotated[Path | None, file("The effect's output, a WAV file.", "[TARGET]")] = None,
    text: options.Text = None,
    label: options.Label = None,
    sheet: options.Sheet = None,
    members: options.Members = None,
) -> None:
    """Learn a number for each text or sequence, or an audio effect from two recordings."""
    from greycells.readers.audio import is_audio, read_recordings
    from greycells.tasks.regress.model import Regressor

    model = training.model(Regressor, {"members": members})
    if not (target or is_audio(path)):
        examples.train(training, model, path, text=text, label=label, sheet=sheet, numeric=True)
        return
    if training.valid:
        raise InputError("An effect is validated on parts of its recordings. Leave out --valid.")
    dry, wet = read_recordings(path, target)
    model.layout_ = {"format": "audio", "rate": dry.rate}
    training.run(model, [[dry.samples], [wet.samples]], None, [path, target])


def predict(model: Any, request: PredictRequest, text: str | None = None) -> Iterator[str] | None:
    if (model.layout_ or {}).get("format") != "audio":
        return _numbers(model, request, text)
    refuse_unused({"text": text}, _apply_effect, model.kind)
    _apply_effect(model, request)
    return None


def _numbers(model: Any, request: PredictRequest, text: str | None = None) -> Iterator[str]:
    for batch in examples.inputs(model, request, text):
        for value in model.predict(batch):
            plain = ",".join(f"{number:.12g}" for number in value.ravel())
            yield (as_json({"value": value.tolist()}) if request.json else plain) + "\n"


def _apply_effect(model: Any, request: PredictRequest) -> None:
    from greycells.readers.audio import sound_blocks, write_wav

    if not request.output or request.json:
        raise InputError("An effect writes a WAV file. Name it with -o, and leave out --json.")
    with sound_blocks(request.source, model.layout_["rate"]) as (rate, blocks):
        write_wav(request.output, map(model.stream().process, blocks), rate)


def evaluate(
    model: Any,
    request: EvaluateRequest,
    target: Path | None = None,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
) -> Any:
    from greycells.readers.audio import read_recordings

    if not target and (model.layout_ or {}).get("format") != "audio":
        return examples.evaluate(model, request, text, label, sheet)
    dry, wet = read_recordings(request.path, target, (model.layout_ or {}).get("rate"))
    return model.evaluate([dry.samples], [wet.samples])


read_inspected = examples.read_inspected
