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


def read_audio(path: str | Path) -> Audio:
    """A sound file, with whole-number samples scaled to run from -1 to 1."""
    import soundfile

    try:
        with Path(path).open("rb") as file:
            samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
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
    return Audio(samples, rate)


def wav_bytes(samples: np.ndarray, rate: int) -> bytes:
    """(time, channels) samples as a 32-bit float WAV file, which does not clip them."""
    import soundfile

    file = io.BytesIO()
    soundfile.write(file, samples, rate, format="WAV", subtype="FLOAT")
    return file.getvalue()
