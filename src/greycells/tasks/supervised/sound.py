"""Recordings as a task's inputs: their spectrograms are computed once, and then augmented."""

import os
from collections.abc import Sequence
from statistics import median_low
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.randomness import new_seed
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.errors import InputError
from greycells.networks.operations.log_mel import MelSpectrogram
from greycells.networks.tape import Steps, Tensor
from greycells.readers.recordings import Recording
from greycells.tasks.summary import counted, excerpt
from greycells.tasks.supervised.feeding import gaussian_noise, uniform_draws
from greycells.tasks.supervised.network import STANDARDIZED
from greycells.tasks.supervised.scaling import Scaling
from greycells.training.ensemble import Batch

# Frames of 32 ms, at every 10 ms.
NARROWBAND, WIDEBAND = MelSpectrogram(8_000, 256, 80, 40), MelSpectrogram(16_000, 512, 160, 40)
STUDIED, STUDIED_SECONDS = 200, 30  # recordings, and how much of each, that set the scaling
LOUDEST = 1e9  # times full scale; float32 can still square that

# The most that training varies a recording by.
TEMPO = 0.15  # of its duration
PITCH = 0.5  # bands
GAIN, TILT = 0.5, 0.3  # standard deviations: of every band, and of the lowest against the highest
MASKED_BANDS, NOISE = 6, 0.2


def as_recordings(items: Sequence[Any], name: str) -> list[Recording]:
    for index, item in enumerate(items):
        if not isinstance(item, str | os.PathLike):
            raise InputError(f"{name}[{index}] is {item!r:.60}, among the paths of sound files.")
    return list(map(Recording.of, items))


def study_recordings(recordings: Sequence[Recording]) -> dict[str, Any]:
    """The fields of an `InputSchema`. Most recordings must have all that the spectrogram shows."""
    some = recordings[:: -(-len(recordings) // STUDIED)]
    is_wide = median_low(each.rate() for each in some) >= WIDEBAND.sample_rate
    mel = WIDEBAND if is_wide else NARROWBAND
    frames = [mel.of(samples_of(each, mel)[: STUDIED_SECONDS * mel.sample_rate]) for each in some]
    found = Scaling.of(np.concatenate(frames, dtype=np.float64))
    # A band that the training data left empty must not swell any noise in it.
    return {"sound": mel, "numbers": Scaling(found.centre, [max(1.0, s) for s in found.spread])}


def samples_of(item: Recording | str | Array, mel: MelSpectrogram) -> Array:
    """(time,) in float32, from a sound file, or from (time, 1) samples that have the right rate."""
    if isinstance(item, np.ndarray):
        if item.shape[1] != 1 or np.isnan(item).any():
            raise InputError(
                f"This model reads sound: the paths of files, or arrays of the shape (time,) at "
                f"{mel.sample_rate:,} Hz with no value missing. It got the shape {item.shape}."
            )
        samples = item[:, 0]
        if (peak := np.abs(samples).max()) > 1 and not (samples % 1).any():
            raise InputError(
                f"This model reads samples from -1 to 1, but got whole numbers up to {peak:,.0f}. "
                "Divide them by their full scale, which is 32768 for 16 bits."
            )
    else:
        samples = Recording.of(item).samples(mel.sample_rate)
    return samples.clip(-LOUDEST, LOUDEST).astype(np.float32, copy=False)


def spectrograms(items: Sequence[Any], mel: MelSpectrogram, scaling: Scaling) -> Ragged:
    """What the network's front end would give. Only one recording's samples are held at a time."""
    return Ragged.of([scaling.apply(mel.of(samples_of(item, mel))) for item in items])


def describe_recordings(recordings: Sequence[Recording], frames: Sequences) -> tuple[str, str]:
    seconds = frames.lengths * WIDEBAND.stride / WIDEBAND.sample_rate
    return (
        f"{counted(len(recordings), 'recording')} of {seconds.min():.1f} to {seconds.max():.1f} "
        f"seconds, and {seconds.sum() / 60:,.1f} minutes in all.",
        excerpt(recordings[0].path.name),
    )


def feed_sound(batch: Batch, shortest: Array | int = 1) -> dict[str, Tensor]:
    """In training, each is a little faster or slower, higher or lower, and louder or softer.

    Some of its bands are masked, as in SpecAugment (Park et al., 2019). `shortest` is the fewest
    frames that each may be left with, those of earlier ranks first.
    """
    taken = batch.examples.inputs.take(batch.which)
    if not batch.rng:
        values, steps = taken.values, batch.steps(taken.sequences)
    else:
        whole, own = np.append(batch.earlier, batch.which), slice(len(batch.earlier), None)
        seed = new_seed(batch.rng)
        tempo, *others = (2 * uniform_draws(seed, np.arange(len(whole)), 6) - 1).astype(np.float32)
        lengths = np.rint(batch.examples.lengths(whole) * (1 + TEMPO * tempo)).astype(np.int64)
        lengths = np.maximum(lengths, shortest)
        steps = Steps(Sequences.end_to_end(lengths[own]), lengths[: own.start])
        values = _augmented(_stretched(taken, steps.sequences), *(draw[own] for draw in others))
        values += NOISE * gaussian_noise(seed, steps, values.shape[1])
    values = values.astype(batch.backend.dtype, copy=False)
    return {STANDARDIZED: Tensor(values, steps, needs_gradient=False)}


def _stretched(frames: Ragged, wanted: Sequences) -> Ragged:
    """To the wanted lengths, by repeating frames or leaving them out."""
    old, owners = frames.sequences, wanted.owners
    nearest = ((wanted.steps_in + 0.5) * (old.lengths / wanted.lengths)[owners]).astype(np.int64)
    return Ragged(frames.values[old.starts[owners] + nearest], wanted)


def _augmented(frames: Ragged, *draws: Array) -> Array:
    """Each draw has a number from -1 to 1 for each recording."""
    pitch, gain, tilt, mask_place, mask_width = (draw[:, None] for draw in draws)
    x, owners, bands = frames.values, frames.sequences.owners, frames.values.shape[1]
    across = np.linspace(-1, 1, bands, dtype=np.float32)
    x = (
        x
        + (PITCH * pitch)[owners] * np.gradient(x, axis=1)
        + (GAIN * gain + TILT * tilt * across)[owners]
    )
    is_kept = np.abs(across - mask_place) * bands > MASKED_BANDS * np.abs(mask_width)
    return x * is_kept[owners]
