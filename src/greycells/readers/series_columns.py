"""Give each column of a table of time series its role, from the options or from evidence."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, combinations

import numpy as np
import pandas as pd

from greycells.errors import InputError, on_command_line, spelled
from greycells.readers.calendars import Calendar
from greycells.readers.date_columns import counts_steps, find_date_columns, holds_weeks
from greycells.readers.groups import labels
from greycells.readers.names import listed
from greycells.readers.series_layout import ROW_COUNT, Layout, SeriesOptions, indicator
from greycells.readers.static_columns import MOST_CATEGORIES, static_categories
from greycells.readers.tables import Table

_MOST_KEYS, _MOST_KEY_CANDIDATES = 3, 8
_ID_HEADER = re.compile(r"(?i:(.*[ _.])?(id|code|sku|zip|postcode))|.*[a-z](Id|ID)")
_CALENDAR_HEADER = re.compile(
    r"(?i)year|quarter|month|week|weekday|day|hour|minute|"
    r"(day|week|month|hour)[ _]?(of[ _]?(day|week|month|year)|number|num|no)"
)
_TIME_HEADER = re.compile(r"(?i)(t|time|timestamp|elapsed|step|period|year)([ _(\[].*)?|seconds?")

logger = logging.getLogger("greycells")


def assign_columns(table: Table, options: SeriesOptions) -> Layout:
    """The layout, but for what only reading the rows settles."""
    targets, known, time, series, static = (
        [table.find(name, role) for name in getattr(options, role)]
        for role in ("target", "known", "date", "series", "static")
    )
    named = targets + known + time + series + [c for c in static if c not in series]
    if twice := [column for column, count in Counter(named).items() if count > 1]:
        raise InputError(f"The column {twice[0]!r} is named twice. Give it only one role.")
    free = [column for column in table.columns if column not in named]
    time = time or list(find_date_columns(table, free))
    time = time or [c for c in table.matching("ds") if c in free and counts_steps(table, c)]
    counter = time[0] if len(time) == 1 and counts_steps(table, time[0]) else None
    date = () if counter else tuple(time)
    if not date and (options.every or options.aggregate):
        raise InputError(
            f"Grouping {table.name} by period needs dates. Name them with {spelled('date')}."
        )
    free = [column for column in free if column not in time]
    texts = (c for c in known + free if series and table.kind(c, options.missing) == "text")
    described = static_categories(table, series, static, [*series, *texts])
    known, free = ([c for c in columns if c not in described] for columns in (known, free))
    if options.aggregate == "count" and not targets:
        targets, inputs = [ROW_COUNT], []
    else:
        inputs = _measurements(table, free, options, has_time=bool(time))
    if not targets:
        targets, inputs = inputs, []
    categories = {
        column: _categories(table, column, targets, options.missing)
        for column in known
        if table.kind(column, options.missing) == "text"
    }
    encoded = (
        [indicator(c, category) for category in categories[c][1:]] if c in categories else [c]
        for c in known
    )
    return Layout(
        targets=tuple(targets),
        inputs=tuple(inputs),
        known=tuple(chain.from_iterable(encoded)),
        categories=categories,
        static=described,
        date=date,
        counter=counter,
        series=tuple(series),
        missing=tuple(options.missing),
        day_first=options.day_first,
        weeks=holds_weeks(table, date),
        every=options.every,
        aggregate=options.aggregate,
        calendar=Calendar("microsecond" if date else "row"),
    )


def find_keys(table: Table, columns: Sequence[str], times: np.ndarray) -> tuple[str, ...]:
    """The fewest columns that tell apart the rows of each time, if many rows share theirs.

    A column of numbers names series only if it has no more values than a time has rows.
    """
    rows_at = pd.Series(times).value_counts()
    if len(rows_at) > 0.75 * len(times):
        return ()
    sizes = {column: table.frame[column].nunique() for column in columns if not _says_time(column)}
    candidates = [
        column
        for column in sorted(sizes, key=lambda c: (table.is_numeric(c), sizes[c]))
        if 1 < sizes[column] <= (rows_at.max() if table.is_numeric(column) else len(times) / 2)
    ][:_MOST_KEY_CANDIDATES]
    codes = pd.DataFrame({c: pd.factorize(table.frame[c])[0] for c in candidates} | {0: times})
    choices = chain.from_iterable(combinations(candidates, n + 1) for n in range(_MOST_KEYS))
    return next((keys for keys in choices if not codes.duplicated([*keys, 0]).any()), ())


def series_option(keys: Sequence[str]) -> str:
    """The option that makes these columns name the series."""
    if on_command_line.get() or len(keys) == 1:
        return " ".join(spelled("series", key) for key in keys)
    return spelled("series", list(keys))


def _measurements(
    table: Table, columns: list[str], options: SeriesOptions, has_time: bool
) -> list[str]:
    """The columns of numbers that are no time, counter or id. Flags are inputs, but no targets."""
    kinds = ("number", "flag") if options.target else ("number",)
    numeric = [column for column in columns if table.kind(column, options.missing) in kinds]
    values = {column: table.numbers(column, options.missing) for column in numeric}
    ids = [c for c in numeric if _ID_HEADER.fullmatch(c) and _are_whole(values[c])]
    if not (has_time or options.target):
        ids += [c for c in numeric if c not in ids and _names_blocks(c, values[c])]
    counters = [c for c in numeric if c not in ids and _tells_time(c, values[c], has_time)]
    chosen = [column for column in numeric if column not in ids + counters]
    others = [column for column in columns if column not in values]
    if not (options.target or chosen):
        # A straight line is a series too, where its header does not say otherwise.
        chosen = [c for c in numeric[-1:] if not (_says_time(c) or _ID_HEADER.fullmatch(c))]
    if not (options.target or chosen):
        raise InputError(
            f"{table.name} has no column of measurements to forecast, among "
            f"{listed(table.columns)}. Name one with {spelled('target')}, or count rows with "
            f"{spelled('every')} and {spelled('aggregate', 'count')}."
        )
    if not has_time:
        _refuse_years_as_data(table, np.array([numbers[0] for numbers in values.values()]))
        counts = {column: values[column] for column in counters if column not in chosen}
        _require_steps(table, [c for c in others + ids if c not in chosen], counts, options)
    if others:
        logger.warning("Leaving out what is not all numbers: %s.", listed(others))
    if unused := [column for column in ids + counters if column not in chosen]:
        logger.info("Leaving out times, counters and ids: %s.", listed(unused))
    return chosen


def _require_steps(
    table: Table, names: list[str], counts: dict[str, np.ndarray], options: SeriesOptions
) -> None:
    """Without dates, the rows are successive steps only if no column suggests something else."""
    names = [column for column in names if table.frame[column].nunique() > 1]
    for column, count in counts.items():
        if (np.diff(count) < 0).all():
            raise InputError(
                f"The column {column!r} of {table.name} counts down, so the rows may be newest "
                f"first. Reverse them, or order them with {spelled('date', column)}."
            )
        restarts = not options.series and (np.diff(count) < 0).any()
        if restarts and (keys := find_keys(table, names, count)):
            raise InputError(
                f"{table.name} counts its steps afresh for each {listed(keys)}. "
                f"To forecast each by itself, train with {series_option(keys)}."
            )
    if options.target or options.series or any((np.diff(c) > 0).all() for c in counts.values()):
        return
    numbered = (labels(table, c).str.extract(r"(\d+)\D*$")[0].astype(float) for c in names)
    if names and not any((np.diff(numbers) == 1).mean() > 0.9 for numbers in numbered):
        raise InputError(
            f"Found no dates in {table.name}, so its rows may not be steps in time: the column "
            f"{names[0]!r} holds {listed(labels(table, names[0]).unique()[:3].tolist())}. "
            f"Name the column of the time with {spelled('date')}, or that of the series with "
            f"{spelled('series')}. If the rows are successive steps, name a {spelled('target')}."
        )


def _refuse_years_as_data(table: Table, first_row: np.ndarray) -> None:
    """A header of nothing but years looks like a row of numbers."""
    if len(first_row) > 3 and (np.diff(first_row) == 1).all() and 1700 <= first_row[0] <= 2100:
        raise InputError(
            f"{table.place(0)} seems to be a header of years. If each row is a series, add a first "
            "column that names the rows, under a header such as 'name'."
        )


def _says_time(column: str) -> bool:
    return bool(_CALENDAR_HEADER.fullmatch(column) or _TIME_HEADER.fullmatch(column))


def _tells_time(column: str, numbers: np.ndarray, has_time: bool) -> bool:
    """Beside dates, a steady rise is a measurement, unless it numbers the rows."""
    if _CALENDAR_HEADER.fullmatch(column) and _are_whole(numbers):
        return True
    rises = np.diff(numbers)
    if not len(rises) or np.isnan(numbers).any():
        return False
    if _TIME_HEADER.fullmatch(column) and (rises > 0).mean() > 0.9:
        return True
    if has_time:
        return bool((rises == 1).all())
    is_even = rises[0] != 0 and np.allclose(rises, rises[0], rtol=1e-6, atol=0)
    return bool(is_even) or _are_years(numbers) or _counts(numbers)


def _counts(numbers: np.ndarray) -> bool:
    """Whether numbers go up by one at a steady pace, perhaps skipping some or starting again."""
    changes = np.flatnonzero(np.diff(numbers)) + 1
    if not _are_whole(numbers) or len(changes) < 2:
        return False
    rises = numbers[changes] - numbers[changes - 1]
    is_steady = np.ptp(np.diff(changes)) <= 0.1 * np.diff(changes).min()
    starts_again = (numbers[changes][rises < 0] <= 1).all()
    return bool(is_steady and starts_again and np.mean(rises == 1) > 0.7)


def _are_years(numbers: np.ndarray) -> bool:
    return set(np.diff(numbers)) == {0, 1} and 1900 <= numbers[0] < numbers[-1] <= 2100


def _names_blocks(column: str, numbers: np.ndarray) -> bool:
    """Whether whole numbers divide the rows into equal blocks, as those of stores would."""
    changes = np.flatnonzero(np.diff(numbers)) + 1
    if not len(changes) or _says_time(column) or not _are_whole(numbers) or _are_years(numbers):
        return False
    sizes = np.diff(changes, prepend=0, append=len(numbers))
    return bool(len(sizes) == len(np.unique(numbers)) and sizes.min() == sizes.max() > 3)


def _are_whole(numbers: np.ndarray) -> bool:
    return not (numbers % 1 > 0).any()


def _categories(
    table: Table, column: str, targets: Sequence[str], missing: Sequence[str]
) -> tuple[str, ...]:
    """Those of the rows that have a target, the commonest first.

    A blank is a category only where it is the commonest, as in a column of holidays' names.
    """
    cells = labels(table, column)
    numeric = [target for target in targets if target in table.columns and table.is_numeric(target)]
    if numeric:
        blank = np.isnan([table.numbers(target, missing) for target in numeric]).all(axis=0)
        cells = cells.iloc[np.flatnonzero(~blank)]
    counts = cells[~cells.isin(missing)].value_counts().sort_index()
    if len(counts) > MOST_CATEGORIES:
        raise InputError(
            f"The column {column!r} of {table.name} has {len(counts):,} different texts, and a "
            f"known column may have {MOST_CATEGORIES}. Merge the rare ones, or leave it out."
        )
    usual = [str(counts.idxmax())] if len(counts) else []
    return (*usual, *(name for name in counts.index if name and name not in usual))
