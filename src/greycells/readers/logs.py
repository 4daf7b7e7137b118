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
from greycells.readers.names import listed
from greycells.readers.tables import Table

Rows = NDArray[np.intp]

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
        owners = owners_in(table, layout.series)
        order = _in_time_order(table, layout, owners)
        rows = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
        values = np.column_stack([_channels(table, layout, column) for column in layout.inputs])
        if missing := int(np.isnan(values).sum()):
            logger.info("Filling each of %d empty cell(s) with the reading before it.", missing)
            return cls(table, layout, [_held(values[own]) for own in rows], rows)
        return cls(table, layout, [values[own] for own in rows], rows)

    def labels(self, column: str, read: Callable[[Table, str], Sequence[object]]) -> np.ndarray:
        """For each row, what `read` makes of its cell; None where that is blank."""
        codes, firsts, cells = _distinct(self.table, column)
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
        for own in (rows for rows, own in zip(self.rows, labelled, strict=True) if not len(own)):
            raise InputError(
                f"{self.table.place(own[0], column)}: the sequence that begins here has no label. "
                "Give it one, or remove its rows."
            )
        return labels[[own[0] for own in labelled]]

    def _labelled(self, labels: np.ndarray) -> list[Rows]:
        is_labelled = ~pd.isna(labels)
        return [own[is_labelled[own]] for own in self.rows]


def owners_in(table: Table, series: Sequence[str]) -> Rows:
    """The number of each row's series."""
    owners = np.zeros(len(table), np.intp)
    for column in series:
        codes, firsts, cells = _distinct(table, column)
        for row in firsts[cells == ""][:1]:
            raise InputError(
                f"{table.place(row, column)}: the cell is blank. Name the sequence on every row."
            )
        owners = pd.factorize(owners * len(cells) + pd.factorize(cells)[0][codes])[0]
    return owners


def categories_in(table: Table, column: str) -> tuple[str, ...]:
    """The values of a column of texts, each of which becomes a channel of 0 and 1."""
    names = sorted(set(_distinct(table, column)[2]) - {""})
    if len(names) > MOST_CATEGORIES:
        raise InputError(
            f"Column {column} of {table.name} holds {len(names):,} different texts, and a column "
            f"of categories may have {MOST_CATEGORIES}. Leave it out of --input."
        )
    return tuple(names)


def _distinct(table: Table, column: str) -> tuple[Rows, Rows, np.ndarray]:
    """Each row's place among the distinct cells; each one's first row; and its text, stripped."""
    codes = pd.factorize(table.frame[column], use_na_sentinel=False)[0]
    firsts = np.unique(codes, return_index=True)[1]
    cells = table.frame[column].iloc[firsts].astype("str").fillna("").str.strip()
    return codes, firsts, cells.to_numpy(object)


def _channels(table: Table, layout: ExampleLayout, column: str) -> NDArray[np.float64]:
    if column not in layout.categories:
        return table.numbers(column)
    (codes, firsts, cells), known = _distinct(table, column), layout.categories[column]
    for index in np.flatnonzero(~np.isin(cells, [*known, ""]))[:1]:
        place = table.place(firsts[index], column)
        logger.warning("%s: training never saw %r, so it is no category.", place, cells[index])
    is_each = cells[:, None] == np.array(known, object)
    return np.where(cells[:, None] == "", np.nan, is_each)[codes]


def _held(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sensors that report at different rates leave cells empty; a device holds the last reading."""
    latest = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(latest), axis=0)


def _in_time_order(table: Table, layout: ExampleLayout, owners: Rows) -> Rows:
    """The rows, series by series. A file may run from old to new, or wholly from new to old."""
    order = np.argsort(owners, kind="stable")
    columns = [column for column in layout.times if column in table.frame]
    times = [_times(table, column) for column in columns]
    if any(np.isnan(time).any() for time in times):
        times = _spelled_times(table, columns)
    if columns and not times:
        logger.warning(
            "Not every cell of %s is a number or a date, so the steps of %s are taken in "
            "the order of its rows.",
            *(listed(columns), table.name),
        )
        return order
    intervals = np.zeros(len(order) - 1)
    for time in times:  # the first column that changes decides
        intervals = np.where(intervals == 0, np.diff(time[order]), intervals)
    intervals[np.diff(owners[order]) != 0] = 0
    if (intervals < 0).any() and (intervals <= 0).all():
        logger.info("%s has its newest rows first, so it is read from the end.", table.name)
        return np.lexsort([-np.arange(len(order)), owners])
    for index in np.flatnonzero(intervals < 0)[:1]:
        raise InputError(
            f"{table.place(order[index + 1], columns[0])}: the rows are out of time order, since "
            f"this one is earlier than that at {table.place(order[index])}. Sort them by "
            f"{listed(columns)}; or, if a new sequence begins here, add a --series that says so."
        )
    if len(times) == 1 and intervals.any():
        gaps = np.flatnonzero(intervals > GAP * np.median(intervals[intervals > 0]))
        for index in gaps[:1]:
            logger.warning(
                "%s: time jumps, here and at %d later row(s). Each row is still read as one step.",
                *(table.place(order[index + 1], columns[0]), len(gaps) - 1),
            )
    return order


def _times(table: Table, column: str) -> NDArray[np.float64]:
    if table.is_numeric(column):
        return table.numbers(column)
    return _seconds(table.frame[column], "ISO8601")


def _spelled_times(table: Table, columns: list[str]) -> list[NDArray[np.float64]]:
    """The columns as one, if they spell times. Day or month is first as makes the log shorter."""
    parts = (table.frame[column].astype("str").fillna("") for column in columns)
    texts = reduce(lambda first, second: first + " " + second, parts)
    if texts.iloc[0].count(":") == 2:  # a clock alone goes round at midnight
        clock = np.asarray(pd.to_timedelta(texts, errors="coerce").dt.total_seconds(), np.float64)
        if not np.isnan(clock).any():
            return [np.unwrap(clock, period=DAY)]
    with warnings.catch_warnings(action="ignore"):  # where the first row settles the order
        formats = {guess_datetime_format(texts.iloc[0], day_first) for day_first in (True, False)}
    readings = [_seconds(texts, each) for each in sorted(filter(None, formats))]
    return sorted((times for times in readings if not np.isnan(times).any()), key=np.max)[:1]


def _seconds(texts: pd.Series, spelling: str) -> NDArray[np.float64]:
    dates = pd.to_datetime(texts, format=spelling, utc=True, errors="coerce")
    return np.asarray((dates - dates.min()).dt.total_seconds(), np.float64)
