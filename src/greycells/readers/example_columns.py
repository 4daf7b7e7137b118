"""Which column of a table holds the texts and which the labels, and whether a row names them."""

import logging
import statistics
from collections.abc import Iterable

from greycells.errors import InputError
from greycells.readers.grids import Grid
from greycells.readers.numerals import is_number
from greycells.readers.tables import Table

TEXT_NAMES = ("text", "sentence", "review", "message", "comment", "tweet", "content", "body")
_LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment", "intent", "y")
_VALUE_NAMES = ("label", "target", "score", "rating", "value", "y")

_SAMPLE_ROWS = 1000
_WORDS_IN_PROSE = 3
_MOST_WORDS_IN_NAME = 4

logger = logging.getLogger("greycells")


def has_header(grid: Grid, names: Iterable[str | None], *, expected: bool = True) -> bool:
    """Whether the first full row has a usual or given name, or else nothing that looks like data.

    `expected` is False where the training file had no header: then only a name makes one.
    """
    rows = [row for row in grid.rows[:_SAMPLE_ROWS] if any(row)]
    widths = [sum(map(bool, row)) for row in rows]
    if not rows:
        return True
    start = widths.index(max(statistics.multimode(widths)))
    given = {name.strip().casefold() for name in names if name and not name.isdigit()}
    known = given.union(TEXT_NAMES, _LABEL_NAMES, _VALUE_NAMES)
    repeated = {cell for row in rows[start + 1 :] for cell in row}
    opening = {cell for row in rows[: start + 1] for cell in row if cell} - repeated
    if any(cell.casefold() in known for cell in opening):
        return True
    return expected and not any(
        cell in repeated or is_number(cell) or len(cell.split()) > _MOST_WORDS_IN_NAME
        for cell in rows[start]
        if cell
    )


def text_column(table: Table, label: str | None = None) -> str:
    """The column with a usual name for texts, or the only one that could hold them."""
    others = [column for column in table.columns if column != label]
    wordy = [column for column in others if not table.is_numeric(column)]
    named = [column for column in table.matching(*TEXT_NAMES) if column != label]
    prose = [column for column in wordy if _is_prose(_sample(table, column))]
    if len(table.columns) == 2 and not named:
        unnamed = [column for column in wordy if column not in table.matching(*_LABEL_NAMES)]
        prose = sorted(unnamed, key=lambda column: _variety(_sample(table, column)))[-1:]
    return _only(table, named or prose or wordy or others, "texts", "--text")


def label_column(table: Table, text: str, *, numeric: bool) -> str:
    """The column with a usual name for labels, or the only one that could hold them."""
    others = [column for column in table.columns if column != text]
    names = _VALUE_NAMES if numeric else _LABEL_NAMES
    named = [column for column in table.matching(*names) if column != text]
    if numeric:
        shaped = [column for column in others if table.is_numeric(column)]
    else:
        shaped = [column for column in others if _has_classes(_sample(table, column))]
    return _only(table, named or shaped or others, "labels", "--label")


def _only(table: Table, candidates: list[str], role: str, option: str) -> str:
    if not candidates:
        raise InputError(f"{table.name} has one column. Give one of texts and one of labels.")
    if len(candidates) > 1:
        raise InputError(
            f"Several columns of {table.name} could hold the {role}: {', '.join(candidates)}. "
            f"Choose one with {option}."
        )
    logger.info("Taking the %s from column %s. %s chooses another.", role, candidates[0], option)
    return candidates[0]


def _sample(table: Table, column: str) -> list[str]:
    return table.texts(column)[:: len(table) // _SAMPLE_ROWS + 1]


def _is_prose(cells: list[str]) -> bool:
    return statistics.fmean(len(cell.split()) for cell in cells) >= _WORDS_IN_PROSE


def _has_classes(cells: list[str]) -> bool:
    return 1 < len(set(cells)) <= len(cells) / 2


def _variety(cells: list[str]) -> int:
    """The characters in distinct cells: few for labels, many for texts."""
    return sum(map(len, set(cells)))
