"""The regressor on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from greycells.tasks.commands import examples, logs
from greycells.tasks.commands.training import Training, with_training_options
from greycells.tasks.regress import effects
from greycells.terminal import options
from greycells.terminal.options import file, option, refuse_unused
from greycells.terminal.requests import EvaluateRequest, PredictRequest


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("Examples with numbers, as for classify; or an effect's input.")],
    target: Annotated[Path | None, file("The effect's output, a WAV file.", "[TARGET]")] = None,
    valid_target: Annotated[Path | None, option("The effect's output for --valid.", "FILE")] = None,
    text: options.Text = None,
    label: options.Label = None,
    series: examples.Series = None,
    input: examples.Input = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    members: options.Members = None,
    reservoir_size: examples.ReservoirSize = None,
) -> None:
    """Train a regressor of texts or sequences, or an audio effect."""
    from greycells.readers.audio import is_audio
    from greycells.tasks.regress.model import Regressor

    model = training.model(Regressor, {"members": members, "reservoir_size": reservoir_size})
    reading = {"text": text, "label": label, "series": series, "input": input}
    reading |= {"decimal": decimal, "sheet": sheet}
    if target or is_audio(path):
        refuse_unused(reading, effects.train, "sound")
        effects.train(training, model, path, target, valid_target)
    else:
        refuse_unused({"valid_target": valid_target}, examples.train, "text or sequence")
        examples.train(training, model, path, **reading)


def predict(model: Any, request: PredictRequest, text: str | None = None) -> Iterator[str] | None:
    if model.sample_rate_ is None:
        return _numbers(model, request, text)
    refuse_unused({"text": text}, effects.predict, "sound")
    effects.predict(model, request)
    return None


def _numbers(model: Any, request: PredictRequest, text: str | None = None) -> Iterator[str]:
    def answer(value: Any) -> logs.Answer:
        return ",".join(f"{number:.12g}" for number in value.ravel()), {"value": value.tolist()}

    return examples.predict(model, request, text, model.predict, answer)


def evaluate(
    model: Any,
    request: EvaluateRequest,
    target: Path | None = None,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
) -> Any:
    if not target and model.sample_rate_ is None:
        return examples.evaluate(model, request, text, label, sheet)
    refuse_unused({"text": text, "label": label, "sheet": sheet}, effects.evaluate, "sound")
    return effects.evaluate(model, request.path, target)


read_inspected = examples.read_inspected
