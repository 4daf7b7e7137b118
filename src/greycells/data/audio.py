"""Sound files, read to samples and written back."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from greycells.errors import InputError

_SUFFIXES = {".aif", ".aiff", ".flac", ".mp3", ".ogg", ".wav"}


@dataclass(frozen=True)
class Audio:
    """float32 `samples` of shape (time, channels), `rate` of them a second."""

    samples: np.ndarray
    rate: int


def is_audio(path: str | Path) -> bool:
    """Whether the file's suffix is that of a sound format."""
    return Path(path).suffix.lower() in _SUFFIXES


def read_recordings(dry: Path, wet: Path | None, rate: int | None = None) -> tuple[Audio, Audio]:
    """An effect's input and its output, which must match sample for sample."""
    if wet is None:
        raise InputError(f"{dry} is the effect's input. Give its output as a second file.")
    before = read_audio(dry, rate)
    after = read_audio(wet, before.rate)
    if len(before.samples) != len(after.samples):
        raise InputError(
            f"{dry} has {len(before.samples):,} samples, but {wet} has {len(after.samples):,}. "
            "Align the recordings, and trim them to one length."
        )
    return before, after


def read_audio(path: str | Path, rate: int | None = None) -> Audio:
    """A sound file, at `rate` if that is given. Whole-number samples are scaled from -1 to 1."""
    import soundfile

    try:
        with Path(path).open("rb") as file:
            samples, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"Cannot read {path} as sound: {error.error_string} Export it again as WAV."
        ) from None
    if not len(samples):
        raise InputError(f"{path} holds no samples. Give a recording.")
    if not (finite := np.isfinite(samples).all(axis=1)).all():
        raise InputError(f"{path}, sample {finite.argmin() + 1}, is not finite. Export it again.")
    if rate not in (None, own_rate):
        raise InputError(f"{path} has a sample rate of {own_rate:,} Hz, not {rate:,}. Resample it.")
    return Audio(samples, own_rate)


def wav_bytes(samples: np.ndarray, rate: int) -> bytes:
    """(time, channels) samples as a 32-bit float WAV file, which does not clip them."""
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, samples, rate, format="WAV", subtype="FLOAT")
    return file.getvalue()
