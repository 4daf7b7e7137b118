"""From a table to regular series, with one row for each step."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from greycells.errors import InputError
from greycells.readers.calendars import Calendar
from greycells.readers.dates import Dates, read_dates
from greycells.readers.series_layout import ROW_COUNT, Layout, SeriesOptions, assign_columns, listed
from greycells.readers.tables import Table

_MOST_STEPS_PER_ROW = 10
_MOST_PERIODS_PER_ROW = 100  # with --every, where empty periods are to be expected
_AGGREGATE_FIX = "--every and --aggregate, as in --every day --aggregate mean"

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Series:
    """float64 `values` (time, columns), a row for each step from `start` on, NaN where missing."""

    name: str | None
    start: int
    values: np.ndarray


def read_series(table: Table, options: SeriesOptions) -> tuple[Layout, list[Series]]:
    """The table's series, in order of first appearance, and the layout that was settled on."""
    _refuse_empty(table)
    layout = assign_columns(table, options)
    dates = read_dates(table, layout.date, layout.day_first) if layout.date else None
    if dates:
        layout = replace(
            layout, calendar=_calendar(table, layout, dates), day_first=dates.day_first
        )
    series = _arrange(table, layout, dates)
    if dates:
        step = layout.calendar.description + (", in UTC" if layout.calendar.utc else "")
        logger.info("Dates are in %s. The step is: %s.", listed(layout.date), step)
    else:
        logger.info("Found no dates, so each row is one step. If there are some, pass --date.")
    logger.info("Forecasting %s.", listed(layout.targets))
    if layout.inputs:
        logger.info("Also reading %s.", listed(layout.inputs))
    return layout, series


def reread_series(table: Table, layout: Layout) -> list[Series]:
    """Another table's series, with the same columns and on the same calendar."""
    _refuse_empty(table)
    needed = [*layout.date, *filter(None, [layout.series]), *layout.columns]
    if layout.aggregate == "count":
        needed = [column for column in needed if column != ROW_COUNT]
    if absent := [column for column in needed if column not in table.columns]:
        raise InputError(
            f"{table.name} lacks {listed(absent)}, which the model was trained with. "
            f"Give a table with the columns {listed(needed)}."
        )
    dates = read_dates(table, layout.date, layout.day_first) if layout.date else None
    if dates and not layout.every:
        steps = np.unique(layout.calendar.steps(times := _times(dates, layout.calendar)))
        if len(steps) > 2 and np.diff(steps).min() > 1:
            raise InputError(
                f"The step of {table.name} ({Calendar.infer(times).description}) is not the "
                f"model's ({layout.calendar.description}). Give such data, or train on this."
            )
    return _arrange(table, layout, dates)


def _refuse_empty(table: Table) -> None:
    if table.frame.empty:
        raise InputError(f"{table.name} has no rows. Give a row for each step of the series.")


def _calendar(table: Table, layout: Layout, dates: Dates) -> Calendar:
    """Steps within a day follow UTC, where zones are given, since local clocks jump."""
    if layout.every:
        calendar = Calendar.every(layout.every)
    elif (dates.local == dates.local[0]).all():
        raise InputError(f"{table.name} has only one date. Give a longer history.")
    else:
        calendar = Calendar.infer(dates.local)
    if dates.utc is None or not calendar.sub_daily:
        return calendar
    return replace(calendar if layout.every else Calendar.infer(dates.utc), utc=True)


def _times(dates: Dates, calendar: Calendar) -> np.ndarray:
    return dates.utc if calendar.utc and dates.utc is not None else dates.local


def _arrange(table: Table, layout: Layout, dates: Dates | None) -> list[Series]:
    """Sort the rows into series, and spread each over its steps."""
    owners, names = _owners(table, layout.series)
    if dates:
        times = _times(dates, layout.calendar)
        steps, order = _steps(table, layout, times), np.lexsort((times, owners))
    else:
        steps = pd.Series(owners).groupby(owners).cumcount().to_numpy()
        order = np.argsort(owners, kind="stable")
    values = np.column_stack([_values(table, layout, column) for column in layout.columns])
    blanks = int(np.isnan(values).sum())
    if dates and layout.every and layout.aggregate in ("sum", "count"):
        _note_unfinished(table, layout.calendar, times, steps)
    opens_step = np.r_[True, (np.diff(steps[order]) != 0) | (np.diff(owners[order]) != 0)]
    if layout.aggregate:
        values = _aggregated(values[order], opens_step.cumsum(), layout)
    elif opens_step.all():
        values = values[order]
    else:
        repeat = opens_step.argmin()
        raise _repeated_date(table, layout, steps, int(order[repeat - 1]), int(order[repeat]))
    rows = order[opens_step]
    cuts = np.flatnonzero(np.diff(owners[rows])) + 1
    _refuse_sparse(table, layout, steps, rows, cuts)
    parts = zip(names, np.split(steps[rows], cuts), np.split(values, cuts), strict=True)
    series = [_spread(name, own_steps, part, layout) for name, own_steps, part in parts]
    absent = sum(len(one.values) for one in series) - len(rows)
    if blanks or absent:
        logger.warning("%s has %d blank cell(s) and %d absent step(s).", table.name, blanks, absent)
    return series


def _owners(table: Table, column: str | None) -> tuple[np.ndarray, Sequence[str | None]]:
    """The number of each row's series, and the series' names."""
    if column is None:
        return np.zeros(len(table.frame), np.int64), [None]
    texts = pd.Series(table.texts(column), dtype=str).str.strip()
    if (blank := (texts == "").to_numpy()).any():
        place = table.place(int(blank.argmax()), column)
        raise InputError(f"{place}: the cell is blank. Name the series on every row.")
    owners, names = pd.factorize(texts)
    return owners, names.tolist()


def _steps(table: Table, layout: Layout, times: np.ndarray) -> np.ndarray:
    calendar = layout.calendar
    steps = calendar.steps(times)
    if not layout.every and (stray := calendar.times(steps) != times).any():
        row = int(stray.argmax())
        raise InputError(
            f"{table.place(row, layout.date[0])}: {pd.Timestamp(times[row])} falls between the "
            f"steps ({calendar.description}). Mend it, or train with {_AGGREGATE_FIX}."
        )
    return steps


def _values(table: Table, layout: Layout, column: str) -> np.ndarray:
    """A column's numbers; or, where it is counted, 1 for each cell that is filled."""
    if layout.aggregate != "count" or column not in layout.targets:
        return table.numbers(column, layout.missing)
    if column not in table.columns:
        return np.ones(len(table.frame))
    return (~pd.Series(table.texts(column)).isin(["", *layout.missing])).to_numpy(float)


def _note_unfinished(
    table: Table, calendar: Calendar, times: np.ndarray, steps: np.ndarray
) -> None:
    """A last period that stops well before the others do would pass for a slump."""
    start = calendar.times(steps)
    reached = pd.Series((times - start) / (calendar.times(steps + 1) - start)).groupby(steps).max()
    if reached.iloc[-1] < reached.quantile(0.1) - 0.15:
        logger.warning(
            "%s ends early in its last period, %s, so that total may be too low. "
            "If the period is unfinished, remove its rows.",
            table.name,
            calendar.iso(steps[[steps.argmax()]])[0],
        )


def _aggregated(values: np.ndarray, periods: np.ndarray, layout: Layout) -> np.ndarray:
    """Targets are combined as asked. Other columns, such as a price, are averaged."""
    count = len(layout.targets)
    targets = pd.DataFrame(values[:, :count]).groupby(periods)
    others = pd.DataFrame(values[:, count:]).groupby(periods).mean()
    totals = layout.aggregate in ("sum", "count")
    combined = targets.sum(min_count=1) if totals else targets.agg(str(layout.aggregate))
    return np.hstack([combined.to_numpy(float), others.to_numpy(float)])


def _spread(name: str | None, steps: np.ndarray, values: np.ndarray, layout: Layout) -> Series:
    grid = np.full((steps[-1] - steps[0] + 1, values.shape[1]), np.nan)
    if layout.aggregate in ("sum", "count"):
        grid[:, : len(layout.targets)] = 0
    grid[steps - steps[0]] = values
    return Series(name, int(steps[0]), grid)


def _repeated_date(
    table: Table, layout: Layout, steps: np.ndarray, first: int, second: int
) -> InputError:
    fix = f"To combine such rows, train with {_AGGREGATE_FIX}."
    if layout.series is None:
        spare = [column for column in table.columns if column not in layout.date]
        sizes = {column: table.frame[column].nunique() for column in spare}
        labels = (c for c in sorted(spare, key=sizes.__getitem__) if 2 * sizes[c] <= len(steps))
        likely = next((c for c in labels if _tells_apart(table.frame[c], steps)), "COLUMN")
        fix = f"If the rows belong to several series, train with --series {likely}. {fix}"
    [date] = layout.calendar.iso(steps[[second]])
    place, earlier = (table.place(row, layout.date[0]) for row in (second, first))
    return InputError(f"{place}: the date {date} repeats that of {earlier}. {fix}")


def _tells_apart(labels: pd.Series, steps: np.ndarray) -> bool:
    return not pd.DataFrame({"label": labels.to_numpy(), "step": steps}).duplicated().any()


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
            f"{table.place(int(row), layout.date[0])}: the dates jump from {before} to {after}, "
            f"and fill only {len(rows):,} of {span:,} steps ({layout.calendar.description}). "
            f"Mend a mistyped date, or train on longer periods with {_AGGREGATE_FIX}."
        )
