"""Which columns of a table hold the time, and whether it runs across the header instead."""

import re
from collections.abc import Sequence
from itertools import takewhile

import pandas as pd

from greycells.errors import InputError, spelled
from greycells.readers.dates import (
    CLOCK,
    COMPACT,
    SPREADSHEET_DAY,
    UNIX_TIME,
    WEEK_NUMBER,
    are_dates,
)
from greycells.readers.names import listed
from greycells.readers.tables import Table

_DATE_HEADER = re.compile(r"(?i)(.*[ _])?(date|datetime|timestamp)|year|month|period|ds|time|day")
_WEEK_HEADER = re.compile(r"(?i)(iso|epi|year|calendar)?[ _]?(week|wk|kw)[ _]?(number|no|num|id)?")
_CLOCK_HEADER = re.compile(r"(?i)time|(uhr)?zeit|heure|h?ora|tijd|tid|aika|klo")
_OTHER_CLOCK = r"[0-2]?\d(?:\.[0-5]\d){1,2}|[0-2]?\d ?h ?(?:[0-5]\d)?"
_PARTS = ("year", "month", "day", "hour", "minute", "second")
_SAMPLE_ROWS = 50


def find_date_columns(table: Table, candidates: Sequence[str]) -> tuple[str, ...]:
    """A date column, one with a time column, or year, month and so on; or none."""
    candidates = [column for column in candidates if _may_hold_times(table, column)]
    samples = {column: _sample(table, column) for column in candidates}
    dated = [column for column in candidates if _holds_dates(column, samples[column])]
    if not dated and len(table.columns) > 1 and table.columns[0] in candidates:
        dated = [column for column in table.columns[:1] if _are_dates_in_digits(samples[column])]
    by_name = {column.strip().lower(): column for column in candidates}
    year, month = by_name.get("year"), by_name.get("month")
    dated = [column for column in dated if column not in (year, month)] or dated
    if year in dated and month not in dated:
        weeks = filter(_WEEK_HEADER.fullmatch, candidates)
        if "day" not in by_name and (week := next(weeks, None)):
            return by_name["year"], week
        if not month and "quarter" in by_name:
            return by_name["year"], by_name["quarter"]
        return tuple(takewhile(bool, (by_name.get(part, "") for part in _PARTS)))
    dated = [column for column in dated if column != year]
    dated = [column for column in dated if not holds_weeks(table, [column])] or dated
    if len(dated) > 1:
        raise InputError(
            f"{table.name} has dates in several columns: {listed(dated)}. "
            f"Choose one with {spelled('date')}."
        )
    if not dated or samples[dated[0]].str.contains(r":(?!00)|[1-9]:").any():
        return tuple(dated)
    repeats = not samples[dated[0]].is_unique
    clocks = [c for c in candidates if c not in dated and _holds_clocks(c, samples[c], repeats)]
    return (dated[0], clocks[0]) if len(clocks) == 1 else tuple(dated)


def holds_weeks(table: Table, columns: Sequence[str]) -> bool:
    """Whether the number after the year is a week: the header says so, or many are above 12."""
    if len(columns) != 1:
        return len(columns) == 2 and bool(_WEEK_HEADER.fullmatch(columns[1]))
    if not _sample(table, columns[0]).str.fullmatch(WEEK_NUMBER).all():
        return False
    numbers = pd.Series(table.texts(columns[0])).str.extract(WEEK_NUMBER)[1].astype(float)
    return bool(_WEEK_HEADER.fullmatch(columns[0]) or (numbers > 12).mean() > 0.25)


def counts_steps(table: Table, column: str) -> bool:
    """Whether a column holds whole numbers that are no dates, such as 1, 2, 3."""
    sample = _sample(table, column)
    if sample.empty or not sample.str.fullmatch(r"-?\d{1,15}(\.0)?").all():
        return False
    numbers = sample.astype(float)
    if numbers.max() >= 100_000:
        return not _holds_dates("date", sample)
    are_years = numbers.between(1000 if column.lower() == "year" else 1700, 2200).all()
    are_days = column.lower() != "ds" and sample.str.fullmatch(SPREADSHEET_DAY).all()
    return not (are_years or are_days)


def dated_headers(table: Table) -> list[str]:
    """The headers that are dates, if most are and no other column holds dates."""
    numbered = [column for column in table.columns if re.search(r"\d\d", column)]
    if len(numbered) < 3 or 2 * len(numbered) <= len(table.columns):
        return []
    headers = pd.Series(numbered, dtype=str)
    is_code = headers.str.fullmatch(r"\d{4}") & ~headers.between("1700", "2200")
    dated = headers[are_dates(headers.str.lower()) & ~is_code].tolist()
    if 2 * len(dated) <= len(table.columns):
        return []
    others = sorted(set(table.columns) - set(dated))
    return [] if any(_holds_dates(c, _sample(table, c)) for c in others) else dated


def _may_hold_times(table: Table, column: str) -> bool:
    """Numbers do only in the first column, or under such a header. This spares a wide table."""
    name = column.strip().lower()
    is_named = any(header.fullmatch(name) for header in (_DATE_HEADER, _WEEK_HEADER, _CLOCK_HEADER))
    is_first = column == table.frame.columns[0]
    return is_named or is_first or name in (*_PARTS, "quarter") or not table.is_numeric(column)


def _sample(table: Table, column: str) -> pd.Series:
    texts = table.frame[column].head(_SAMPLE_ROWS).dropna().astype(str).str.strip().str.lower()
    return texts[texts != ""]


def _holds_dates(column: str, sample: pd.Series) -> bool:
    """Numbers such as 1999 are dates only under a header that says so. Text under "date" is."""
    if sample.empty:
        return False
    says_week = _WEEK_HEADER.fullmatch(column)
    if (says_week or _DATE_HEADER.fullmatch(column)) and sample.str.fullmatch(WEEK_NUMBER).all():
        return True
    if sample.str.fullmatch(r"[-+]?\d*[.,]?\d+").mean() > 0.5:
        if not (says_week or _DATE_HEADER.fullmatch(column.strip())):
            return False
        if sample.str.fullmatch(f"(?:{UNIX_TIME}|{COMPACT})").all():
            return True
        if sample.str.fullmatch(SPREADSHEET_DAY).all():
            # A minute is no round part of a day: 10:00 is .41667, unlike a count of seconds.
            return "date" in column.lower() or bool(sample.str.contains(r"\.\d{5}").any())
        if column.lower() in ("time", "day") or says_week:  # 1500 may be a duration or a count
            return False
    elif column.strip().lower() in ("date", "datetime"):
        return True
    return bool(are_dates(sample).mean() > 0.5)


def _are_dates_in_digits(sample: pd.Series) -> bool:
    """Under any header, evenly spaced numbers such as 1990, 202011 or 20200314 are dates."""
    pattern = rf"(?:1[7-9]|20)\d\d(?:0[1-9]|[1-5]\d)?|{COMPACT}|(?:19|20)\d{{6}}|1\d{{9}}(?:000)?"
    if len(sample) < 12 or not sample.str.fullmatch(f"(?:{pattern})").all():
        return False
    rises = sample.astype("int64").diff()
    is_even = (rises == rises.median()).mean() > 0.7 and rises.median() != 0
    return bool(is_even) and _holds_dates("date", sample)


def _holds_clocks(column: str, sample: pd.Series, dates_repeat: bool) -> bool:
    """A number such as 14 or 14.30 is a time only under such a header, beside repeated dates."""
    pattern = CLOCK + r"|[0-2]?\dh[0-5]\d"
    if dates_repeat and _CLOCK_HEADER.fullmatch(column):
        pattern += f"|{_OTHER_CLOCK}"
    if dates_repeat and column.lower() == "hour":
        pattern += r"|[01]?\d|2[0-4]"
    return bool(sample.str.fullmatch(f"(?:{pattern})").mean() > 0.5)
