"""The regressor on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from greycells.tasks.commands import examples
from greycells.tasks.commands.training import Training, with_training_options
from greycells.tasks.regress import effects
from greycells.terminal import options
from greycells.terminal.options import file, option, refuse_options
from greycells.terminal.requests import Answer, EvaluateRequest, PredictRequest

if TYPE_CHECKING:
    from greycells.tasks.regress.model import Regressor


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
        refuse_options("sound", **reading)
        effects.train(training, model, path, target, valid_target)
    else:
        refuse_options("text or sequence", valid_target=valid_target)
        examples.train(training, model, path, **reading)


def predict(
    model: "Regressor", request: PredictRequest, text: str | None = None
) -> Iterator[str] | None:
    if model.sample_rate_ is None:
        return examples.predict(model, request, text, model.predict, _answer)
    refuse_options("sound", text=text)
    effects.predict(model, request)
    return None


def _answer(value: Any) -> Answer:
    return ",".join(f"{number:.12g}" for number in value.ravel()), {"value": value.tolist()}


def evaluate(
    model: "Regressor",
    request: EvaluateRequest,
    target: Path | None = None,
    text: str | None = None,
    label: str | None = None,
    sheet: str | None = None,
) -> dict[str, Any]:
    given = {"text": text, "label": label, "sheet": sheet}
    if not target and model.sample_rate_ is None:
        return model.evaluate(*examples.read_scored(model, request, **given).pair)
    refuse_options("sound", **given)
    return effects.evaluate(model, request.path, target)


read_inspected = examples.read_inspected
