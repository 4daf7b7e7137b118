"""How a table of time series was read: what each column is for, and how it is written."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

from msgspec.structs import replace

from greycells.errors import InputError, spelled
from greycells.readers.calendars import Calendar
from greycells.readers.numerals import DecimalMark
from greycells.storage.structs import Struct, require

Aggregate = Literal["sum", "mean", "count", "last", "min", "max"]
ROW_COUNT = "count"  # the target when rows are counted and no column is named


@dataclass(frozen=True)
class SeriesOptions:
    """What the user says about a table. Whatever is left out is inferred."""

    target: Sequence[str] = ()
    date: Sequence[str] = ()
    series: Sequence[str] = ()
    known: Sequence[str] = ()
    static: Sequence[str] = ()
    missing: Sequence[str] = ()
    every: str | None = None
    aggregate: Aggregate | None = None
    day_first: bool | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.aggregate not in (None, *get_args(Aggregate)):
            raise InputError(
                f"{spelled('aggregate')} must be one of {', '.join(get_args(Aggregate))}, "
                f"not {self.aggregate!r}."
            )


class Layout(Struct, frozen=True):
    """How a table was read, with nothing left to infer.

    known:         the columns known in advance, with an indicator such as "promo=flyer" for each
                   category of a column of text but its first
    static:        the categories of each column that has one for a whole series
    date, counter: the columns that spell the time, or the one that numbers the steps
    series:        the columns that together name a row's series
    across:        whether the dates were the header, with a series in each row
    weeks:         whether the number after the year is a week
    whole_periods: whether the total of an incomplete period counts as missing
    """

    targets: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = {}  # noqa: RUF012, since msgspec copies it
    static: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    date: tuple[str, ...] = ()
    counter: str | None = None
    series: tuple[str, ...] = ()
    across: bool = False
    missing: tuple[str, ...] = ()
    decimal_marks: dict[str, DecimalMark] = {}  # noqa: RUF012
    day_first: bool | None = None
    weeks: bool = False
    every: str | None = None
    aggregate: Aggregate | None = None
    whole_periods: bool = True
    calendar: Calendar = Calendar()

    def __post_init__(self) -> None:
        require(self.targets, "It has no target")
        require(len(set(self.columns)) == len(self.columns), "Two of its columns have one name")
        names = "".join((*self.columns, *self.series, *self.date, self.counter or ""))
        require(not re.search("[\ud800-\udfff]", names), "A column's name is not Unicode")
        require(self.counter != "", "Its counter has no name")
        require(not (self.date and self.counter), "It has both dates and a counter")
        is_row_by_row = self.calendar.stride == 1 and not self.calendar.slots
        require(self.time or is_row_by_row, "Without a time, each row must be a step")
        require(bool(self.date) == (self.calendar.unit != "row"), "Only dates have a calendar")
        require(self.date or not (self.aggregate or self.across), "It has periods but no dates")

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns of `Series.values`."""
        return self.targets + self.inputs + self.known

    @property
    def time(self) -> tuple[str, ...]:
        """The columns that say when a row is. With none, each row is the next step."""
        return (self.counter,) if self.counter else self.date

    @property
    def indicators(self) -> dict[str, tuple[str, str]]:
        """The column and the category that each indicator stands for."""
        return {
            indicator(column, category): (column, category)
            for column, categories in self.categories.items()
            for category in categories[1:]
        }

    @property
    def totals(self) -> bool:
        """Whether a step's targets add up the rows of a period."""
        return self.aggregate in ("sum", "count")

    def without(self, columns: Collection[str]) -> Self:
        """The layout that reads all but these of its `columns`."""
        roles = {"targets": self.targets, "inputs": self.inputs, "known": self.known}
        kept = {role: tuple(c for c in own if c not in columns) for role, own in roles.items()}
        marks = {c: mark for c, mark in self.decimal_marks.items() if c not in columns}
        return replace(self, **kept, decimal_marks=marks)


def indicator(column: str, category: str) -> str:
    return f"{column}={category}"
