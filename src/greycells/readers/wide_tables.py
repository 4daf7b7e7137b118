"""Tables with dates or months across the header, turned into a row for each step."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from greycells.errors import InputError, spelled
from greycells.readers.month_names import MONTHS
from greycells.readers.names import listed
from greycells.readers.series_layout import SeriesOptions
from greycells.readers.tables import Table

logger = logging.getLogger("greycells")


class _Stacked(Table):
    """Its last two columns are the date and the value."""

    def place(self, row: int, column: str | None = None) -> str:
        """Where the cell was before it was stacked."""
        was_dated = column in self.columns[-2:]
        return super().place(row, str(self.frame.iloc[row, -2]) if was_dated else column)


def row_keys(table: Table, headers: Sequence[str], options: SeriesOptions) -> SeriesOptions:
    """The options for the stacked table. A target only gives the values their name.

    Unless they are named, the keys are the first columns that tell the rows apart.
    """
    dated = set(headers)
    others = [column for column in table.columns if column not in dated]
    keys = [table.find(name, "series") for name in options.series]
    if not keys:
        prefixes = (others[: count + 1] for count in range(len(others)))
        keys = next((own for own in prefixes if not table.frame.duplicated(own).any()), others)
    is_named = not table.frame.duplicated(keys).any() if keys else len(table) == 1
    if not (is_named or options.aggregate) or len(options.target) > 1 or options.known:
        raise InputError(
            f"The header of {table.name} holds dates, so each row is one series. Give each row a "
            f"name of its own, in the column for {spelled('series')}, and leave out "
            f"{spelled('target')} and {spelled('known')}."
        )
    logger.info("The header of %s holds dates, so each row is a series.", table.name)
    if unused := [column for column in others if column not in keys]:
        logger.info("Leaving out %s.", listed(unused))
    return _with_names(options, keys)


def month_headers(table: Table) -> list[str]:
    """The twelve months' columns, if each row is a year, as statistical offices lay them out."""
    months = [column for column in table.columns if column.strip().lower()[:3] in MONTHS]
    is_year = tuple(column.strip().lower()[:3] for column in months) == MONTHS
    return months if is_year and table.matching("year") else []


def month_keys(table: Table, options: SeriesOptions) -> SeriesOptions:
    """As `row_keys`, for a table with a row for each year."""
    logger.info("%s has a row for each year, so its months are read one after another.", table.name)
    return _with_names(options, [table.find(name, "series") for name in options.series])


def stacked_months(
    table: Table, months: Sequence[str], keys: Sequence[str], date: str, target: str
) -> Table:
    """As `stacked`. Blank cells are left out, since the last year is seldom complete."""
    year = table.matching("year")[0]
    whole = stacked(table, months, keys, date, target)
    whole.frame[date] = [f"{month} {cell}" for cell in table.texts(year) for month in MONTHS]
    rows = np.flatnonzero([bool(cell.strip()) for cell in whole.texts(target)])
    lines = None if whole.lines is None else np.asarray(whole.lines)[rows].tolist()
    frame = whole.frame.iloc[rows].reset_index(drop=True)
    return _Stacked(table.name, frame, lines, table.separator)


def _with_names(options: SeriesOptions, keys: list[str]) -> SeriesOptions:
    target = options.target[0] if options.target else _unused("value", keys)
    return replace(options, series=keys, target=[target], date=[_unused("date", [*keys, target])])


def stacked(
    table: Table, headers: Sequence[str], keys: Sequence[str], date: str, target: str
) -> Table:
    """The columns `keys`, `date` and `target`, with a row for each cell under the headers."""
    rows = np.repeat(np.arange(len(table)), len(headers))
    frame = table.frame[list(keys)].iloc[rows].reset_index(drop=True)
    frame[date] = np.tile(np.array(headers, object), len(table))
    frame[target] = table.frame[list(headers)].to_numpy().ravel()
    lines = None if table.lines is None else np.asarray(table.lines)[rows].tolist()
    return _Stacked(table.name, frame, lines, table.separator)


def _unused(name: str, taken: Sequence[str]) -> str:
    return _unused(name + "_", taken) if name in taken else name
