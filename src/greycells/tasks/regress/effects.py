"""Audio effects on the command line: learn one from two recordings, apply it, and score it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greycells.errors import InputError
from greycells.tasks.commands.training import Training
from greycells.terminal.requests import PredictRequest

if TYPE_CHECKING:  # so that --help need not import NumPy
    from greycells.backends.protocol import Array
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
    from greycells.readers.audio import sound_blocks, write_wav

    if not request.output or request.json:
        raise InputError("An effect writes a WAV file. Name it with -o, and leave out --json.")
    with sound_blocks(request.source, model.sample_rate_) as (rate, blocks):
        write_wav(request.output, _processed(model, blocks, request.source), rate)


def evaluate(model: "Regressor", path: Path, target: Path | None) -> dict[str, Any]:
    """The delay is measured from the model's output, which has the lag of the effect itself."""
    import numpy as np

    from greycells.readers.alignment import MEASURED, onset, remaining_delay, without_delay
    from greycells.readers.audio import read_recordings

    dry, wet = read_recordings(path, target, model.sample_rate_)
    part = slice(start := onset(dry.samples), start + MEASURED)
    (predicted,) = _processed(model, iter([dry.samples[part]]), path)
    inputs, wanted = without_delay(dry, wet, remaining_delay(predicted, wet.samples[part]))
    inputs = _by_channel(model, inputs, path)
    if wanted.shape[1] != (channels := predicted.shape[1]):
        raise InputError(
            f"{target} has {wanted.shape[1]} channel(s), but the effect gives {channels}. "
            "Give a recording with as many."
        )
    return model.evaluate(inputs, np.hsplit(wanted, len(inputs)))


def _processed(model: "Regressor", blocks: Iterator["Array"], path: Path) -> Iterator["Array"]:
    """From (time, channels) blocks to the effect's."""
    from greycells.tasks.finite import first_not_finite, not_finite

    stream, done = None, 0
    for block in blocks:
        inputs = _by_channel(model, block, path)
        stream = stream or model.stream(batch=len(inputs))
        each = stream.process(inputs).reshape(len(inputs), len(block), -1)
        outputs = each.swapaxes(0, 1).reshape(len(block), -1)
        if (row := first_not_finite(outputs)) is not None:
            raise not_finite(f"at step {done + row + 1:,} of {path}")
        done += len(block)
        yield outputs


def _by_channel(model: "Regressor", samples: "Array", path: Path) -> "Array":
    """(batch, time, features). An effect of one input takes each channel by itself."""
    channels = model.reader_.channels
    if channels not in (1, samples.shape[1]):
        raise InputError(
            f"{path} has {samples.shape[1]} channel(s), but this effect reads {channels}. "
            "Give a recording with as many."
        )
    return samples.T[..., None] if channels == 1 else samples[None]
