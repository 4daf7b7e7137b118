"""Recordings as examples: the sound files of a folder, or those that a table names."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from greycells.errors import InputError
from greycells.readers.audio import is_audio, sound_blocks
from greycells.readers.corpus import files_below
from greycells.readers.names import listed

if TYPE_CHECKING:  # it brings pandas, which every model would wait for
    from greycells.readers.tables import Table

LOWEST_RATE = 100  # hertz; from far below that, resampling would fill the memory
MOST_MINUTES = 60  # a recording is held whole, and a small FLAC file can hold hours

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Recording:
    """A sound file, which is read when it is needed. `place` is where a table names it."""

    path: Path
    place: str | None = None

    @classmethod
    def of(cls, name: Recording | str | os.PathLike[str]) -> Recording:
        return name if isinstance(name, Recording) else cls(Path(name))

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return f"{self.path} ({self.place})" if self.place else str(self.path)

    def rate(self) -> int:
        with self._opened() as (rate, _):
            return rate

    def samples(self, rate: int) -> np.ndarray:
        """(time,) in float32 at this rate, as the mean of its channels."""
        import soxr

        with self._opened() as (own, blocks):
            mono = np.concatenate([block.mean(axis=1) for block in blocks])
        resampled = mono if own == rate else soxr.resample(mono, own, rate)
        return resampled if len(resampled) else mono[:1]

    def checksum(self) -> str:
        with self._opened(), self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @contextmanager
    def _opened(self) -> Iterator[tuple[int, Iterator[np.ndarray]]]:
        try:
            with sound_blocks(self.path, most_minutes=MOST_MINUTES) as (rate, blocks):
                if rate < LOWEST_RATE:
                    raise InputError(
                        f"{self.path} has {rate} samples a second, which is too few for sound. "
                        "Give such a signal as a table."
                    )
                yield rate, blocks
        except InputError as error:
            raise InputError(f"{self.place}: {error}" if self.place else str(error)) from None


def recordings_below(folder: Path) -> list[Recording]:
    """In order; or none, unless most of its files are sound."""
    files = files_below(folder)
    others = [str(path.relative_to(folder)) for path in files if not is_audio(path)]
    if 2 * len(others) >= len(files):
        return []
    if others:
        logger.warning("Skipping what is not WAV, FLAC, Ogg, MP3 or AIFF: %s.", listed(others))
    return [Recording(path) for path in files if is_audio(path)]


def sound_columns(table: Table) -> list[str]:
    """Those in which most cells are the names of sound files."""

    def names_sounds(cells: list[str]) -> bool:
        return 2 * sum(is_audio(cell.strip()) for cell in cells) > len(cells)

    return [column for column in table.columns if names_sounds(table.sample(column)[:50])]


def sound_column(table: Table, asked: str | None = None, trained: str | None = None) -> str:
    """The one that was asked for, or else the only one, or the one that training used."""
    if asked:
        return table.find(asked, "input")
    found = sound_columns(table)
    found = [column for column in found if column in table.matching(trained or "")] or found
    if len(found) != 1:
        raise InputError(
            f"{table.name} has {len(found) or 'no'} columns of sound files' names, such as "
            f"clips/1.wav, among {listed(table.columns)}. Give it one, or choose one with --input."
        )
    return found[0]


def recordings_in(table: Table, column: str, folder: Path) -> list[Recording]:
    """Names are relative to the table's `folder`, with either kind of slash."""
    names = [name.strip().replace("\\", "/") for name in table.texts(column)]
    if wrong := [row for row, name in enumerate(names) if not name or "\0" in name]:
        place = table.place(wrong[0], column)
        raise InputError(f"{place}, names no sound file. Name one, or remove the row.")
    return [Recording(folder / name, table.place(row)) for row, name in enumerate(names)]
