"""A log: a table with a row for each step, of one series or of several."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from greycells.errors import InputError
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.groups import Rows, groups_in, note_near_duplicate_keys, series_codes
from greycells.readers.names import listed
from greycells.readers.tables import Table

DAY = 86_400  # seconds
MOST_CATEGORIES = 64  # of one column
GAP = 5  # times the usual interval between two rows

logger = logging.getLogger("greycells")


@dataclass(frozen=True, eq=False)
class Log:
    """Each series as (time, channels), in order of first appearance; and the rows of its steps."""

    table: Table
    layout: ExampleLayout
    sequences: list[NDArray[np.float64]]
    rows: list[Rows]

    @classmethod
    def of(cls, table: Table, layout: ExampleLayout) -> "Log":
        owners = series_codes(table, layout.series)
        note_near_duplicate_keys(table, layout.series)
        order = _in_time_order(table, layout, owners)
        rows = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
        values = np.column_stack([_channels(table, layout, column) for column in layout.inputs])
        # Sensors that report at different rates leave cells empty. A device holds the last reading.
        if missing := int(np.isnan(values).sum()):
            logger.info("Filling each of %d empty cell(s) with the reading before it.", missing)
            values = pd.DataFrame(values).groupby(owners).ffill().to_numpy()
        return cls(table, layout, [values[own] for own in rows], rows)

    def labels(self, column: str, read: Callable[[Table, str], Sequence[object]]) -> np.ndarray:
        """For each row, what `read` makes of its cell; None where that is blank."""
        cells, codes, firsts = groups_in(self.table, column)
        is_filled = cells != ""
        if not is_filled.any():
            raise InputError(f"{self.table.name} has no labels in {column}. Fill some in.")
        lines = self.table.lines and [self.table.lines[row] for row in firsts[is_filled]]
        filled = replace(self.table, frame=self.table.frame.iloc[firsts[is_filled]], lines=lines)
        labels = np.full(len(cells), None, object)
        labels[is_filled] = np.fromiter(read(filled, column), object)
        return labels[codes]

    def values(self, column: str) -> NDArray[np.float64]:
        """For each row, its number; NaN where the cell is blank."""
        if np.isnan(values := self.table.numbers(column)).all():
            raise InputError(f"{self.table.name} has no numbers in {column}. Fill some in.")
        return values

    def first_change(self, labels: np.ndarray) -> tuple[int, int] | None:
        """The first two rows of one series that have different labels."""
        for own in self._labelled(labels):
            if len(own) and len(other := own[labels[own] != labels[own[:1]]]):
                return own[0], other[0]
        return None

    def one_for_each(self, column: str, labels: np.ndarray, task: str) -> np.ndarray:
        """The label that all the labelled rows of each series share."""
        if change := self.first_change(labels):
            raise InputError(
                f"{self.table.place(change[1], column)}: the label changes within a sequence, from "
                f"'{labels[change[0]]}' to '{labels[change[1]]}', but this model gives each one "
                "answer. If these are two sequences, add a --series that tells them apart. "
                f"To learn an answer for each step, use `train {task}` on such a log."
            )
        labelled = self._labelled(labels)
        if 0 in (counts := list(map(len, labelled))):
            place = self.table.place(self.rows[counts.index(0)][0], column)
            raise InputError(
                f"{place}: the sequence that begins here has no label. "
                "Give it one, or remove its rows."
            )
        return labels[[own[0] for own in labelled]]

    def _labelled(self, labels: np.ndarray) -> list[Rows]:
        is_labelled = ~pd.isna(labels)
        return [own[is_labelled[own]] for own in self.rows]


def categories_in(table: Table, column: str) -> tuple[str, ...]:
    """The values of a column of texts, each of which becomes a channel of 0 and 1."""
    names = sorted(set(groups_in(table, column).names) - {""})
    if len(names) > MOST_CATEGORIES:
        raise InputError(
            f"Column {column} of {table.name} holds {len(names):,} different texts, and a column "
            f"of categories may have {MOST_CATEGORIES}. Leave it out of --input."
        )
    return tuple(names)


def _channels(table: Table, layout: ExampleLayout, column: str) -> NDArray[np.float64]:
    if column not in layout.categories:
        return table.numbers(column)
    (cells, codes, firsts), known = groups_in(table, column), layout.categories[column]
    for index in np.flatnonzero(~np.isin(cells, [*known, ""]))[:1]:
        place = table.place(firsts[index], column)
        logger.warning("%s: training never saw %r, so it is no category.", place, cells[index])
    is_each = cells[:, None] == np.array(known, object)
    return np.where(cells[:, None] == "", np.nan, is_each)[codes]


def _in_time_order(table: Table, layout: ExampleLayout, owners: Rows) -> Rows:
    """The rows, series by series. A file may run from old to new, or wholly from new to old."""
    order = np.argsort(owners, kind="stable")
    if not (columns := [column for column in layout.times if column in table.frame]):
        return order
    if not (times := _times_in(table, columns)):
        logger.warning(
            "Most cells of %s are no number or date, so the steps of %s are taken in "
            "the order of its rows.",
            *(listed(columns), table.name),
        )
        return order
    intervals = np.zeros(len(order) - 1)
    for time in times:  # the first column that changes decides
        steps = np.diff(pd.Series(time[order]).groupby(owners[order]).ffill())
        intervals = np.where(intervals == 0, np.nan_to_num(steps), intervals)
    intervals[np.diff(owners[order]) != 0] = 0
    if len(backwards := np.flatnonzero(intervals < 0)):
        if (intervals <= 0).all():
            logger.info("%s has its newest rows first, so it is read from the end.", table.name)
            return np.lexsort([-np.arange(len(order)), owners])
        above, row = order[backwards[0] : backwards[0] + 2]
        raise InputError(
            f"{table.place(row, columns[0])}: the rows are out of time order, since "
            f"this one is earlier than that at {table.place(above)}. Sort them by "
            f"{listed(columns)}; or, if a new sequence begins here, add a --series that says so."
        )
    usual = np.median(intervals[intervals > 0]) if intervals.any() else 0
    if len(times) == 1 and len(gaps := np.flatnonzero(intervals > GAP * usual)):
        logger.warning(
            "%s: time jumps, here and at %d later row(s). Each row is still read as one step.",
            *(table.place(order[gaps[0] + 1], columns[0]), len(gaps) - 1),
        )
    return order


def _times_in(table: Table, columns: list[str]) -> list[NDArray[np.float64]]:
    """(rows,) for each column, or for all as one date; NaN where unread. Empty if most are so."""
    times = [
        table.numbers(column) if table.is_numeric(column) else _seconds(table.frame[column])
        for column in columns
    ]
    if all(map(_is_mostly_read, times)):
        return times
    parts = (table.frame[column].astype("str").fillna("") for column in columns)
    texts = reduce(lambda first, second: first + " " + second, parts)
    example = texts.iloc[int(texts.str.contains(r"\d").argmax())]
    if example.count(":") == 2:  # a clock alone goes round at midnight
        clock = np.array(pd.to_timedelta(texts, errors="coerce").dt.total_seconds(), np.float64)
        if _is_mostly_read(clock):
            clock[~np.isnan(clock)] = np.unwrap(clock[~np.isnan(clock)], period=DAY)
            return [clock]
    with warnings.catch_warnings(action="ignore"):  # where the example settles the order
        formats = {guess_datetime_format(example, day_first) for day_first in (True, False)}
    readings = filter(_is_mostly_read, (_seconds(texts, f) for f in sorted(filter(None, formats))))
    # The day or the month is first, as reads the most rows and then makes the log shorter.
    return sorted(readings, key=lambda times: (np.isnan(times).sum(), np.nanmax(times)))[:1]


def _is_mostly_read(times: NDArray[np.float64]) -> bool:
    return bool(np.isnan(times).mean() < 0.5)


def _seconds(texts: pd.Series, spelling: str = "ISO8601") -> NDArray[np.float64]:
    dates = pd.to_datetime(texts, format=spelling, utc=True, errors="coerce")
    return np.asarray((dates - dates.min()).dt.total_seconds(), np.float64)
