"""Audio effects on the command line: learn one from two recordings, apply it, and score it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from greycells.errors import InputError
from greycells.tasks.commands import signals
from greycells.tasks.commands.training import Training
from greycells.terminal.requests import PredictRequest

if TYPE_CHECKING:  # so that --help need not import NumPy
    from greycells.tasks.regress.model import Regressor


def train(
    training: Training,
    model: "Regressor",
    path: Path,
    target: Path | None,
    valid_target: Path | None,
) -> None:
    from greycells.readers.alignment import OWN_LAG, measured_delay, without_delay
    from greycells.readers.audio import read_recordings

    if bool(training.valid) != bool(valid_target):
        raise InputError(
            "An effect is validated on two recordings. Give its input as --valid, and its output "
            "as --valid-target."
        )
    dry, wet = read_recordings(path, target)
    delay, valid = measured_delay(dry.samples, wet.samples), None
    inputs, wanted = without_delay(dry, wet, delay)
    if training.valid:
        before, after = read_recordings(training.valid, valid_target, dry.rate)
        own = measured_delay(before.samples, after.samples)
        # So small a difference is the measurement's, and would be counted as the model's error.
        pair = without_delay(before, after, delay if abs(own - delay) <= OWN_LAG else own)
        valid = [[samples] for samples in pair]
    model.sample_rate_ = dry.rate
    training.run(model, [[inputs], [wanted]], valid, [path, target, valid_target])


def predict(model: "Regressor", request: PredictRequest) -> None:
    if not request.output or request.json:
        raise InputError("An effect writes a WAV file. Name it with -o, and leave out --json.")
    signals.write_sound(model.network_, request.source, request.output, model.sample_rate_)


def evaluate(model: "Regressor", path: Path, target: Path | None) -> dict[str, Any]:
    """The delay is measured from the model's output, which has the lag of the effect itself."""
    import numpy as np

    from greycells.readers.alignment import MEASURED, onset, remaining_delay, without_delay
    from greycells.readers.audio import read_recordings

    dry, wet = read_recordings(path, target, model.sample_rate_)
    part = slice(start := onset(dry.samples), start + MEASURED)
    (predicted,) = signals.as_sound(model.network_, iter([dry.samples[part]]), path)
    inputs, wanted = without_delay(dry, wet, remaining_delay(predicted, wet.samples[part]))
    inputs = signals.by_channel(model.network_, inputs, path)
    if wanted.shape[1] != (channels := predicted.shape[1]):
        raise InputError(
            f"{target} has {wanted.shape[1]} channel(s), but the effect gives {channels}. "
            "Give a recording with as many."
        )
    return model.evaluate(inputs, np.hsplit(wanted, len(inputs)))
