"""From a table to regular time series, with one row for each step."""

import csv
import io
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from msgspec.structs import replace

from greycells.errors import InputError, spelled
from greycells.readers import periods, zones
from greycells.readers.calendars import Calendar
from greycells.readers.date_columns import dated_headers
from greycells.readers.dates import Dates, read_dates
from greycells.readers.groups import first_rows, labels, note_near_duplicate_keys, series_codes
from greycells.readers.names import listed
from greycells.readers.series_columns import assign_columns, find_keys, series_option
from greycells.readers.series_layout import ROW_COUNT, Layout, SeriesOptions
from greycells.readers.series_times import calendar_times, later_calendar, settle_calendar
from greycells.readers.static_columns import static_cells
from greycells.readers.tables import Table
from greycells.readers.totals import without_total
from greycells.readers.wide_tables import (
    month_headers,
    month_keys,
    row_keys,
    stacked,
    stacked_months,
)

_MOST_STEPS_PER_ROW = 10
_MOST_PERIODS_PER_ROW = 100  # with `every`, where empty periods are to be expected

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Series:
    """float64 `values` (time, columns), a row for each step from `start` on, NaN where missing.

    With several key columns, `name` is their cells as a row of CSV, such as "north,apples".
    `calendar` is the layout's, but knows of any clock change that a later table has shown.
    `static` has its cell in each static column that the table has.
    """

    name: str | None
    start: int
    values: np.ndarray
    calendar: Calendar | None = None
    static: Mapping[str, str] = field(default_factory=dict)


def read_series(table: Table, options: SeriesOptions) -> tuple[Layout, list[Series]]:
    """The table's series, in order of first appearance, and the layout that was settled on."""
    table = _with_rows(table)
    headers = [] if options.date else dated_headers(table)
    if across := bool(headers) and not set(options.target) & set(headers):
        options = row_keys(table, headers, options)
        table = stacked(table, headers, options.series, options.date[0], options.target[0])
    elif not (options.date or options.target or options.known) and (months := month_headers(table)):
        across, options = True, month_keys(table, options)
        table = stacked_months(table, months, options.series, options.date[0], options.target[0])
    table = table.with_decimal(options.decimal)
    layout = replace(assign_columns(table, options), across=across)
    if dates := _dates(table, layout):
        calendar = settle_calendar(table.name, layout, dates)
        layout = replace(layout, calendar=calendar, day_first=dates.day_first)
    series = _arrange(table, layout, dates)
    note_near_duplicate_keys(table, layout.series)
    marks = {c: table.decimal_marks[c] for c in layout.columns if c in table.decimal_marks}
    return replace(layout, decimal_marks=marks), series


def reread_series(table: Table, layout: Layout) -> list[Series]:
    """Another table's series, read as the layout says."""
    table = _with_rows(table)
    if layout.across and (headers := dated_headers(table) or month_headers(table)):
        table.require_trained(layout.series)
        stack = stacked_months if headers == month_headers(table) else stacked
        table = stack(table, headers, layout.series, layout.date[0], layout.targets[0])
    made = {*layout.indicators, *([ROW_COUNT] if layout.aggregate == "count" else [])}
    read = [column for column in layout.columns if column not in made]
    table.require_trained([*layout.time, *layout.series, *read, *layout.categories])
    table = table.with_decimal(layout.decimal_marks)
    if dates := _dates(table, layout):
        layout = replace(layout, calendar=later_calendar(layout.calendar, dates))
    return _arrange(table, layout, dates, is_later=True)


def key_cells(name: str, layout: Layout) -> list[str]:
    """What a series has in each of the layout's key columns."""
    return [name] if len(layout.series) == 1 else next(csv.reader([name]))


def _with_rows(table: Table) -> Table:
    if table.frame.empty:
        raise InputError(f"{table.name} has no rows. Give a row for each step of the series.")
    return without_total(table)


def _dates(table: Table, layout: Layout) -> Dates | None:
    """A counter's numbers stand in for dates."""
    if layout.counter is None:
        return (
            read_dates(table, layout.date, layout.day_first, layout.weeks) if layout.date else None
        )
    numbers = table.numbers(layout.counter)
    if (unread := (numbers % 1 != 0) | (np.abs(numbers) > 2**53)).any():
        place = table.place(int(unread.argmax()), layout.counter)
        raise InputError(f"{place}: expected a whole number, which counts the steps. Correct it.")
    return Dates(numbers.astype(np.int64))


def _arrange(
    table: Table, layout: Layout, dates: Dates | None, is_later: bool = False
) -> list[Series]:
    """Sort the rows into series, and spread each over its steps."""
    owners, names = _owners(table, layout)
    if dates:
        times = calendar_times(table.name, layout.calendar, dates, owners)
    else:
        times = pd.Series(owners).groupby(owners).cumcount().to_numpy()
    steps, order = _steps(table, layout, times, is_later), np.lexsort((times, owners))
    cells = _values(table, layout)[order]
    opens_step = np.r_[True, (np.diff(steps[order]) != 0) | (np.diff(owners[order]) != 0)]
    if not (layout.aggregate or opens_step.all()):
        _require_clock_change(table, layout, dates, steps, order, opens_step)
    values = cells
    if layout.aggregate or not opens_step.all():
        values = periods.aggregated(cells, opens_step.cumsum(), layout)
    rows = order[opens_step]
    cuts = np.flatnonzero(np.diff(owners[rows])) + 1
    _refuse_sparse(table, layout, steps, rows, cuts)
    parts = zip(names, np.split(steps[rows], cuts), np.split(values, cuts), strict=True)
    static = static_cells(table, layout.static, owners)
    series = [_spread(*part, layout, own) for part, own in zip(parts, static, strict=True)]
    blanks, absent = np.isnan(cells).sum(), sum(len(one.values) for one in series) - len(rows)
    if blanks or absent:
        logger.warning("%s has %d blank cell(s) and %d absent step(s).", table.name, blanks, absent)
    if layout.every and layout.totals and layout.whole_periods:
        _blank_incomplete(table.name, layout, series, owners[order], times[order], cells)
    return series


def _owners(table: Table, layout: Layout) -> tuple[np.ndarray, Sequence[str | None]]:
    """The number of each row's series, and the series' names."""
    owners = series_codes(table, layout.series, may_be_blank=layout.across)
    firsts = first_rows(owners)
    keys = [labels(table, column).iloc[firsts].tolist() for column in layout.series]
    if len(keys) < 2:
        return owners, keys[0] if keys else [None]
    return owners, list(map(_csv_row, zip(*keys, strict=True)))


def _csv_row(cells: Sequence[str]) -> str:
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _steps(table: Table, layout: Layout, times: np.ndarray, is_later: bool) -> np.ndarray:
    calendar = layout.calendar
    steps = calendar.steps(times)
    if is_later and not layout.every:
        gaps = np.diff(np.unique(steps))
        if len(gaps) > 1 and gaps.min() > 1:
            raise InputError(
                f"The step of {table.name} ({Calendar.infer(times).description}) is not the "
                f"model's ({calendar.description}). Give such data, or train on this."
            )
    starts = times
    if layout.every:
        grid = replace(calendar, slots=())
        starts = grid.times(grid.steps(times))
    if (stray := ~calendar.holds(starts)).any():
        row, period = int(stray.argmax()), _period_around(calendar)
        raise InputError(
            f"{table.place(row, layout.time[0])}: {pd.Index(times)[row]} falls between the steps "
            f"({calendar.description}). Correct it, or train on it with {_aggregating(period)}."
        )
    return steps


def _values(table: Table, layout: Layout) -> np.ndarray:
    """float64 (rows, columns). Where targets are counted, each filled cell is 1."""
    categories = {column: _categories(table, layout, column) for column in layout.categories}
    indicators, columns = layout.indicators, []
    for name in layout.columns:
        if name in indicators:
            column, category = indicators[name]
            columns.append(
                np.where(categories[column].isna(), np.nan, categories[column] == category)
            )
        elif layout.aggregate != "count" or name not in layout.targets:
            columns.append(table.numbers(name, layout.missing))
        elif name in table.columns:
            columns.append(~labels(table, name).isin(["", *layout.missing]).to_numpy())
        else:
            columns.append(np.ones(len(table)))
    return np.column_stack(columns).astype(np.float64, copy=False)


def _categories(table: Table, layout: Layout, column: str) -> pd.Series:
    cells, categories = labels(table, column), layout.categories[column]
    if (unseen := ~cells.isin([*categories, "", *layout.missing]).to_numpy()).any():
        row = int(unseen.argmax())
        raise InputError(
            f"{table.place(row, column)}: the effect of {cells[row]!r} is unknown, since the "
            f"training history has only {listed(categories)}. Use one of those, or train on a "
            "history that has it."
        )
    return cells.where(cells.isin(categories))


def _spread(
    name: str | None, steps: np.ndarray, values: np.ndarray, layout: Layout, static: dict[str, str]
) -> Series:
    grid = np.full((steps[-1] - steps[0] + 1, values.shape[1]), np.nan)
    if layout.totals:
        grid[:, : len(layout.targets)] = 0
    grid[steps - steps[0]] = values
    return Series(name, int(steps[0]), grid, layout.calendar, static)


def _blank_incomplete(
    name: str,
    layout: Layout,
    series: list[Series],
    owners: np.ndarray,
    times: np.ndarray,
    cells: np.ndarray,
) -> None:
    """The total of a part of a period would pass for a slump. Changes the series in place."""
    readings = periods.reading_calendar(times, owners) if layout.aggregate == "sum" else None
    cuts, count = np.flatnonzero(np.diff(owners)) + 1, len(layout.targets)
    named: list[str] = []
    parts = zip(series, np.split(times, cuts), np.split(cells[:, :count], cuts), strict=True)
    for one, own_times, own_cells in parts:
        totals = one.values[:, :count]
        lacking = periods.incomplete(layout.calendar, readings, own_times, ~np.isnan(own_cells))
        rows = np.flatnonzero((lacking & ~np.isnan(totals)).any(axis=1))
        dates = layout.calendar.iso(one.start + rows) if len(rows) else []
        named += dates if one.name is None else [f"{date} of {one.name}" for date in dates]
        totals[lacking] = np.nan
    if named:
        logger.warning(
            "%s has incomplete periods, which count as missing: %s.", name, listed(named)
        )


def _require_clock_change(
    table: Table,
    layout: Layout,
    dates: Dates | None,
    steps: np.ndarray,
    order: np.ndarray,
    opens_step: np.ndarray,
) -> None:
    """Two rows of a series may share a step only where the clocks went back."""
    repeats = np.flatnonzero(~opens_step)
    row, earlier = int(order[repeats[0]]), int(order[repeats[0] - 1])
    [date] = layout.calendar.iso(steps[[row]])
    are_pairs = opens_step[repeats - 1].all() and len(repeats) < 0.25 * len(steps)
    if dates and layout.calendar.sub_daily and not layout.every and are_pairs:
        is_local = dates.utc is None or not layout.calendar.utc
        if is_local and zones.are_shown_twice(dates.local[order[repeats]]):
            logger.warning(
                "%s: the clocks go back, so %s comes twice. Each such step is the mean of its two "
                "rows. To keep both, write the times with their offsets.",
                table.place(row, layout.time[0]),
                date,
            )
            return
    fix = f"To combine such rows, train with {_aggregating()}."
    spare = [c for c in table.columns if c not in (*layout.time, *layout.series)]
    if keys := find_keys(table, [*layout.series, *spare], steps):
        fix = f"If the rows are of several series, train with {series_option(keys)}. {fix}"
    place, first = (table.place(at, layout.time[0]) for at in (row, earlier))
    raise InputError(f"{place}: the date {date} repeats that of {first}. {fix}")


def _refuse_sparse(
    table: Table, layout: Layout, steps: np.ndarray, rows: np.ndarray, cuts: np.ndarray
) -> None:
    """Stop before a mistyped year or irregular events fill memory with absent steps."""
    gaps = np.diff(steps[rows])
    gaps[cuts - 1] = 1
    span = int(gaps.sum()) + 1
    if span > len(rows) * (_MOST_PERIODS_PER_ROW if layout.every else _MOST_STEPS_PER_ROW):
        widest = int(gaps.argmax())
        before, after = layout.calendar.iso(steps[rows[widest : widest + 2]])
        row = rows[widest] if 2 * widest < len(gaps) else rows[widest + 1]
        raise InputError(
            f"{table.place(int(row), layout.time[0])}: the dates jump from {before} to {after}, "
            f"and fill only {len(rows):,} of {span:,} steps ({layout.calendar.description}). "
            f"Correct a mistyped date, or train on longer periods with {_aggregating()}."
        )


def _period_around(calendar: Calendar) -> str:
    """One that suits times which stray from the calendar, as a reading late in each month does."""
    first, second = calendar.times(np.arange(2)) if calendar.unit != "row" else (0, 0)
    days = pd.Timedelta(second - first).days
    return "month" if days > 7 else "week" if days == 7 else "day"


def _aggregating(period: str = "day") -> str:
    example = f"{spelled('every', period)} {spelled('aggregate', 'mean')}"
    return f"{spelled('every')} and {spelled('aggregate')}, as in {example}"
