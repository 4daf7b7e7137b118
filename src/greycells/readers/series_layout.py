"""What each column of a table of series is for: a target, an input, a date or a name."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from greycells.errors import InputError
from greycells.readers.calendars import Calendar
from greycells.readers.dates import find_date_columns
from greycells.readers.tables import Table

AGGREGATES = ("sum", "mean", "count", "last", "min", "max")
ROW_COUNT = "count"  # the target when rows are counted and no column is named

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


def assign_columns(table: Table, options: SeriesOptions) -> Layout:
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
        targets, inputs = [ROW_COUNT], []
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
            f"{table.name} has no column of numbers to forecast, among {listed(table.columns)}. "
            "Name one with --target, or count rows with --every and --aggregate count."
        )
    if needed and not chosen:
        chosen = numeric[-1:]
    if texts := [column for column in columns if column not in numeric]:
        logger.warning("Leaving out what is not all numbers: %s.", listed(texts))
    if counters := [column for column in numeric if column not in chosen]:
        logger.info("Leaving out what only counts the rows: %s.", listed(counters))
    return chosen


def _counts_rows(numbers: np.ndarray) -> bool:
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def listed(columns: Sequence[str], limit: int = 10) -> str:
    names = ", ".join(map(repr, columns[:limit]))
    return names if len(columns) <= limit else f"{names} and {len(columns) - limit} more"
