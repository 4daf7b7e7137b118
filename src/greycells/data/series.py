"""From a table to regular series: what each column is for, and one row for each step."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from greycells.data.calendars import Calendar
from greycells.data.dates import Dates, find_date_columns, read_dates
from greycells.data.tables import Table
from greycells.errors import InputError

AGGREGATES = ("sum", "mean", "count", "last", "min", "max")

_ROW_COUNT = "count"  # the target when rows are counted and no column is named
_MOST_STEPS_PER_ROW = 10
_MOST_PERIODS_PER_ROW = 100  # with --every, where empty periods are to be expected
_AGGREGATE_FIX = "--every and --aggregate, as in --every day --aggregate mean"

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class SeriesOptions:
    """What the user says about a table. Whatever is left out is inferred."""

    target: Sequence[str] = ()
    date: Sequence[str] = ()
    series: str | None = None
    known: Sequence[str] = ()
    missing: Sequence[str] = ()
    every: str | None = None
    aggregate: str | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        if self.aggregate not in (None, *AGGREGATES):
            raise InputError(
                f"--aggregate must be one of {', '.join(AGGREGATES)}, not {self.aggregate!r}."
            )


@dataclass(frozen=True)
class Layout:
    """How a table was read, with nothing left to infer."""

    targets: tuple[str, ...]
    inputs: tuple[str, ...]
    known: tuple[str, ...]
    date: tuple[str, ...]
    series: str | None
    missing: tuple[str, ...]
    every: str | None
    aggregate: str | None
    day_first: bool | None
    calendar: Calendar

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns of `Series.values`."""
        return self.targets + self.inputs + self.known

    def to_json(self) -> dict[str, Any]:
        """The fields, as `json.dumps` takes them."""
        return asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        tuples = {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
        restored: dict[str, Any] = {**fields, **tuples, "calendar": Calendar(**fields["calendar"])}
        return cls(**restored)


@dataclass(frozen=True)
class Series:
    """float64 `values` (time, columns), a row for each step from `start` on, NaN where missing."""

    name: str | None
    start: int
    values: np.ndarray


def read_series(table: Table, options: SeriesOptions) -> tuple[Layout, list[Series]]:
    """The table's series, in order of first appearance, and the layout that was settled on."""
    _refuse_empty(table)
    layout = _assign_columns(table, options)
    dates = read_dates(table, layout.date, layout.day_first) if layout.date else None
    if dates:
        layout = replace(
            layout, calendar=_calendar(table, layout, dates), day_first=dates.day_first
        )
    series = _arrange(table, layout, dates)
    if dates:
        step = layout.calendar.description + ", in UTC" * layout.calendar.utc
        logger.info("Dates are in %s. The step is: %s.", _listed(layout.date), step)
    else:
        logger.info("Found no dates, so each row is one step. If there are some, pass --date.")
    logger.info("Forecasting %s.", _listed(layout.targets))
    if layout.inputs:
        logger.info("Also reading %s.", _listed(layout.inputs))
    return layout, series


def reread_series(table: Table, layout: Layout) -> list[Series]:
    """Another table's series, with the same columns and on the same calendar."""
    _refuse_empty(table)
    needed = [*layout.date, *filter(None, [layout.series]), *layout.columns]
    if layout.aggregate == "count":
        needed = [column for column in needed if column != _ROW_COUNT]
    if absent := [column for column in needed if column not in table.columns]:
        raise InputError(
            f"{table.name} lacks {_listed(absent)}, which the model was trained with. "
            f"Give a table with the columns {_listed(needed)}."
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


def _assign_columns(table: Table, options: SeriesOptions) -> Layout:
    """The layout, but for its calendar."""
    targets = [table.find(name, "--target") for name in options.target]
    known = [table.find(name, "--known") for name in options.known]
    date = [table.find(name, "--date") for name in options.date]
    series = [table.find(name, "--series") for name in filter(None, [options.series])]
    named = targets + known + date + series
    if twice := [column for column in named if named.count(column) > 1]:
        raise InputError(f"The column {twice[0]!r} is named twice. Give it only one role.")
    free = [column for column in table.columns if column not in named]
    date = date or list(find_date_columns(table, free))
    if not date and (options.every or options.aggregate):
        raise InputError(f"Grouping {table.name} by period needs dates. Name them with --date.")
    free = [column for column in free if column not in date]
    if options.aggregate == "count" and not targets:
        targets, inputs = [_ROW_COUNT], []
    else:
        inputs = _measurements(table, free, options.missing, needed=not targets)
    if not targets:
        targets, inputs = inputs, []
    return Layout(
        targets=tuple(targets),
        inputs=tuple(inputs),
        known=tuple(known),
        date=tuple(date),
        series=series[0] if series else None,
        missing=tuple(options.missing),
        every=options.every,
        aggregate=options.aggregate,
        day_first=options.day_first,
        calendar=Calendar(),
    )


def _measurements(
    table: Table, columns: list[str], missing: Sequence[str], needed: bool
) -> list[str]:
    """The columns of numbers. One that counts the rows is taken only as a last resort."""
    numeric = [column for column in columns if table.is_numeric(column, missing)]
    chosen = [column for column in numeric if not _counts_rows(table.numbers(column, missing))]
    if needed and not numeric:
        raise InputError(
            f"{table.name} has no column of numbers to forecast, among {_listed(table.columns)}. "
            "Name one with --target, or count rows with --every and --aggregate count."
        )
    if needed and not chosen:
        chosen = numeric[-1:]
    if texts := [column for column in columns if column not in numeric]:
        logger.warning("Leaving out what is not all numbers: %s.", _listed(texts))
    if counters := [column for column in numeric if column not in chosen]:
        logger.info("Leaving out what only counts the rows: %s.", _listed(counters))
    return chosen


def _counts_rows(numbers: np.ndarray) -> bool:
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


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
        steps = _steps(table, layout, _times(dates, layout.calendar))
        order = np.lexsort((_times(dates, layout.calendar), owners))
    else:
        steps = pd.Series(owners).groupby(owners).cumcount().to_numpy()
        order = np.argsort(owners, kind="stable")
    values = np.column_stack([_values(table, layout, column) for column in layout.columns])
    blanks = int(np.isnan(values).sum())
    if dates and layout.every and layout.aggregate in ("sum", "count"):
        _note_unfinished(table, layout.calendar, _times(dates, layout.calendar), steps)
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


def _listed(columns: Sequence[str], limit: int = 10) -> str:
    names = ", ".join(map(repr, columns[:limit]))
    return names if len(columns) <= limit else f"{names} and {len(columns) - limit} more"
