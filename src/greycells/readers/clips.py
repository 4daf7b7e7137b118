"""Recordings with their transcripts, and recordings that a model is to answer for."""

import logging
from functools import partial
from pathlib import Path
from typing import NamedTuple

from greycells.errors import InputError
from greycells.readers.audio import is_audio
from greycells.readers.example_columns import TEXT_NAMES
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.grids import Grid
from greycells.readers.names import listed
from greycells.readers.recordings import Recording, recordings_below, recordings_in, sound_column
from greycells.readers.tables import Table, read_table

TRANSCRIPT_NAMES = ("transcript", "transcription", "words", *TEXT_NAMES, "label")

logger = logging.getLogger("greycells")


class Clips(NamedTuple):
    recordings: list[Recording]
    transcripts: list[str]
    layout: ExampleLayout


def read_clips(
    path: Path,
    *,
    sound: str | None = None,
    text: str | None = None,
    trained: ExampleLayout | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Clips:
    """A table with a column of `sound` files' names, and one of `text`."""
    if path.is_dir() or is_audio(path):
        raise InputError(
            f"{path} has no transcripts. Give a table with a column of sound files' names, and a "
            "column of what is said in each."
        )
    table = _table(path, encoding=encoding, sheet=sheet)
    sound = sound_column(table, sound, trained.sound if trained else None)
    text = table.find(text, "text") if text else _transcripts(table, sound, trained)
    if text == sound:
        raise InputError(
            f"Column {text} names the sound files. Give --text the transcripts' column."
        )
    logger.info("%s has recordings in %r, and their transcripts in %r.", table.name, sound, text)
    transcripts = table.texts(text)
    if empty := [row for row, transcript in enumerate(transcripts) if not transcript.strip()]:
        place = table.place(empty[0], text)
        logger.warning("Reading empty transcripts as silence: %d, first at %s.", len(empty), place)
    layout = ExampleLayout(sound=sound, label=text)
    return Clips(recordings_in(table, sound, path.parent), transcripts, layout)


def read_recordings_to_predict(
    path: Path, trained: ExampleLayout | None, encoding: str | None, sheet: str | None
) -> list[Recording]:
    """One sound file, those below a folder, or those that a table or a list names."""
    if path.is_dir():
        if not (found := recordings_below(path)):
            raise InputError(f"{path} is not a folder of sound files. Check the path.")
        return found
    if is_audio(path):
        return [Recording(path)]
    table = _table(path, encoding=encoding, sheet=sheet)
    column = sound_column(table, None, trained.sound if trained else None)
    return recordings_in(table, column, path.parent)


def _to_table(grid: Grid) -> Table:
    """A header names no sound file."""
    first = next(filter(any, grid.rows), ())
    return Table.from_grid(grid, header=not any(map(is_audio, first)))


_table = partial(read_table, to_table=_to_table)


def _transcripts(table: Table, sound: str, trained: ExampleLayout | None) -> str:
    """The column that training used, or the one with the most usual name, or the only one left."""
    others = [column for column in table.columns if column != sound]
    for name in filter(None, (trained.label if trained else None, *TRANSCRIPT_NAMES)):
        if named := [column for column in table.matching(name) if column != sound]:
            return named[0]
    if len(others) != 1:
        raise InputError(
            f"{table.name} has no column that is clearly the transcripts, among "
            f"{listed(table.columns)}. Add one, or name it with --text."
        )
    return others[0]
