"""Sound files, read to samples and written back."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from greycells.errors import InputError
from greycells.readers.text_file import STANDARD_INPUT, unreadable
from greycells.storage.atomic import replacing

_SUFFIXES = {".aif", ".aiff", ".flac", ".mp3", ".ogg", ".opus", ".wav"}
_BLOCK = 1 << 16  # samples
_LARGEST_WAV = 2**32 - 2**16  # bytes of samples

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Audio:
    """float32 `samples` of shape (time, channels), `rate` of them a second."""

    samples: np.ndarray
    rate: int


def is_audio(path: str | Path) -> bool:
    """Whether the file's suffix is that of a sound format."""
    return Path(path).suffix.lower() in _SUFFIXES


def read_recordings(dry: Path, wet: Path | None, rate: int | None = None) -> tuple[Audio, Audio]:
    """An effect's input and its output, at one length. A short extra tail is trimmed."""
    if wet is None:
        raise InputError(f"{dry} is the effect's input. Give its output as a second file.")
    before = read_audio(dry, rate)
    after = read_audio(wet, before.rate)
    lengths = len(before.samples), len(after.samples)
    shared, extra = min(lengths), abs(lengths[0] - lengths[1])
    counts = f"{dry} has {lengths[0]:,} samples, but {wet} has {lengths[1]:,}."
    if extra > min(shared / 2, max(before.rate, shared / 10)):
        raise InputError(f"{counts} Check that they are one take, and trim them to one length.")
    if extra:
        logger.warning(f"{counts} The last {extra:,} of the longer are trimmed.")
    return Audio(before.samples[:shared], before.rate), Audio(after.samples[:shared], after.rate)


def read_audio(path: str | Path, rate: int | None = None) -> Audio:
    """A sound file, at `rate` if that is given. Whole-number samples are scaled from -1 to 1."""
    with sound_blocks(path, rate) as (own_rate, blocks):
        return Audio(np.concatenate(list(blocks)), own_rate)


@contextmanager
def sound_blocks(
    path: str | Path, rate: int | None = None, most_minutes: int | None = None
) -> Iterator[tuple[int, Iterator[np.ndarray]]]:
    """The rate of a file, or of WAV on a pipe, and its samples a few seconds at a time."""
    with _recording(path, rate) as sound:
        if most_minutes and sound.frames > 60 * most_minutes * sound.samplerate:
            raise InputError(
                f"{path} lasts more than {most_minutes} minutes, which is the limit for one "
                "example. Cut it into shorter recordings."
            )
        yield sound.samplerate, _blocks(path, sound)


def write_wav(path: str | Path, blocks: Iterable[np.ndarray], rate: int) -> None:
    """(time, channels) or (time,) blocks, at least one, as 32-bit floats, which do not clip."""
    import soundfile

    first, written = next(blocks := iter(blocks)), 0
    with replacing(path) as file:
        try:
            with soundfile.SoundFile(
                file.fileno(), "w", rate, first[0].size, "FLOAT", format="WAV", closefd=False
            ) as sound:
                for block in chain([first], blocks):
                    if (written := written + 4 * block.size) > _LARGEST_WAV:
                        raise InputError(f"{path} would pass WAV's 4 GB. Split the recording.")
                    sound.write(block)
        except (soundfile.LibsndfileError, AssertionError):  # the latter for a short write
            raise InputError(f"Cannot write {path}. Check that its disk has room.") from None


@contextmanager
def _recording(path: str | Path, rate: int | None) -> Iterator[Any]:
    import soundfile

    try:
        with ExitStack() as stack:
            is_piped = Path(path) == STANDARD_INPUT
            file = sys.stdin if is_piped else stack.enter_context(Path(path).open("rb"))
            # libsndfile closes the descriptor when it fails, whatever it is told.
            sound = stack.enter_context(soundfile.SoundFile(os.dup(file.fileno())))
            if rate not in (None, sound.samplerate):
                found = f"{sound.samplerate:,} Hz"
                raise InputError(f"{path} has a sample rate of {found}, not {rate:,}. Resample it.")
            yield sound
    except OSError as error:
        raise unreadable(path, error) from None
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"Cannot read {path} as sound: {error.error_string} Export it again as WAV."
        ) from None


def _blocks(path: str | Path, sound: Any) -> Iterator[np.ndarray]:
    done = 0
    while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
        if not (finite := np.isfinite(block).all(axis=1)).all():
            place = done + finite.argmin() + 1
            raise InputError(f"{path}, sample {place}, is not finite. Export it again.")
        done += len(block)
        yield block
    if not done:
        raise InputError(f"{path} holds no samples. Give a recording.")
