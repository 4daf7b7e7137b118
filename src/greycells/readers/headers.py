"""Where a grid's table starts, below any title, and what its columns are called."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from greycells.errors import InputError
from greycells.readers.grids import Grid
from greycells.readers.numerals import is_number, present_rows

_SAMPLE_ROWS = 1000
_MOST_HEADER_ROWS = 4
_YEAR = re.compile(r"[12]\d{3}")
_STARTS_WITH_DIGIT = re.compile(r"[-+−]?[.,]?\d")

logger = logging.getLogger("greycells")


def header_rows(grid: Grid, cells: pd.DataFrame) -> range:
    """The positions in `cells`, a part of the grid, of the rows that name its columns."""
    filled = cells.iloc[:_SAMPLE_ROWS].to_numpy() != ""
    counts = filled.sum(axis=1)
    # A header with only its last cell filled stands above an index column, as pandas writes it.
    is_title = (2 * counts <= np.median(counts)) & ~filled[:, -1]
    start = int(is_title.argmin())
    if _is_data(cells.iloc[start].tolist()):
        start = 0
    first, *below = cells.iloc[start : start + _MOST_HEADER_ROWS + 1].to_numpy().tolist()
    if _is_data(first) and not numbers_columns(first, below):
        return range(0)
    is_indexed = np.mean([bool(_STARTS_WITH_DIGIT.match(c)) for c in cells.iloc[:100, 0]]) > 0.5
    rows = range(start, start + 1 + (_stacked_rows(below) if is_indexed else 0))
    top, bottom = (grid.lines[cells.index[row]] for row in (rows[0], rows[-1]))
    if start:
        logger.info("The header of %s is line %d. Skipping the title above it.", grid.name, top)
    if len(rows) > 1:
        logger.info("The header of %s takes lines %d to %d.", grid.name, top, bottom)
    return rows


def numbers_columns(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row counts 0, 1, 2, 3 or 1, 2, 3, 4 above fractions, as a header of steps does."""
    counts = {i: int(cell) for i, cell in enumerate(row) if cell.isdecimal() and len(cell) < 9}
    is_count = len(counts) > 3 and min(counts.values()) < 2 and not any("." in c for c in row)
    has_fractions = any("." in cell for other in below[:3] for cell in other)
    return is_count and has_fractions and set(np.diff(list(counts.values()))) == {1}


def column_names(levels: Sequence[Sequence[str]]) -> list[str]:
    """One name for each column, from the first row of a header that tells them apart, or all."""
    *upper, last = levels
    if upper and last[0] and not any(last[1:]):  # pandas gives an index's name a row of its own
        return [last[0], *column_names([level[1:] for level in upper])]
    for level in levels:
        if all(level[1:]) and len(set(level)) == len(level):
            return list(level)
    return [" ".join(filter(None, parts)) for parts in zip(*levels, strict=True)]


def distinct(table_name: str, names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several columns of {table_name} are called {repeated[0]!r}. Rename one.")
    return names


def _stacked_rows(rows: list[list[str]]) -> int:
    """How many rows of words, such as tickers or units, stand above the dates and numbers."""
    for count, row in enumerate(rows):
        if _STARTS_WITH_DIGIT.match(row[0]):
            return count if any(map(is_number, row[1:])) else 0
        if any(map(is_number, row)) or not present_rows(row):
            break
    return 0


def _is_data(row: list[str]) -> bool:
    """Whether a row is all numbers and dates, and so no header."""
    # pandas leaves a blank above its index, and heads columns by their numbers or their years.
    start = int(row[1]) if len(row) > 3 and _YEAR.fullmatch(row[1]) else 0
    if row == ["", *map(str, range(start, start + len(row) - 1))]:
        return False
    present = [row[i] for i in present_rows(row)]
    return any(map(is_number, present)) and all(map(_STARTS_WITH_DIGIT.match, present))
