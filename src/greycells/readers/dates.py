"""Dates and times, in the spellings that people use."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from greycells.errors import InputError, on_command_line, spelled
from greycells.readers.groups import labels
from greycells.readers.month_names import MONTHS, in_english
from greycells.readers.numerals import Place
from greycells.readers.tables import Table

CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\.?)?|\d{1,2}\s?[ap]m"
# Hours east of UTC. CST, IST and others name several zones, unless their winter or summer twin
# is beside them.
_ZONE_HOURS = {
    **{"wet": 0, "west": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3},
    **{"msk": 3, "sast": 2, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "awst": 8, "acst": 9.5},
    **{"acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13, "brt": -3, "adt": -3},
    **{"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"akst": -9, "akdt": -8, "hst": -10},
}
_TWINS = {"cst": ("cdt", -6), "ast": ("adt", -4), "bst": ("gmt", 1), "ist": ("gmt", 1)}
_ZONE = "|".join([r"z|utc|gmt|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?", *_ZONE_HOURS, *_TWINS])
_CLOCK_AND_ZONE = re.compile(rf"[\st]({CLOCK})\s?({_ZONE})?$")
_PLAIN_ISO = r"\d{4}-\d\d-\d\d(?:[ T](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d+)?)?)?"
COMPACT = r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)[Tt]?([0-2]\d(?:[0-5]\d){0,2})"
SPREADSHEET_DAY = r"[1-6]\d{4}(?:\.\d+)?"
UNIX_TIME = r"\d{9,10}(?:\.\d+)?|\d{12,13}"
WEEK_NUMBER = r"((?:19|20)\d\d)[-/. ]?([0-5]?\d)(?:\.0)?"

# Rewritten in this order, the times of day of other locales become those of CLOCK.
_OTHER_CLOCKS = {
    r"[\u00a0\u202f]": " ",
    r" ?\b(?:uhr|uur|hrs?)\b\.?": "",
    r",? (?:at|um|om|à|às|a las|alle|ore|kl\.?|klo|в|-) (?=\d\d?[:.h ])": " ",
    r"(?<=\d)( ?[ap])\. m\.": r"\1m",
    r"(?<= )(\d\d?) ?[h時时시] ?(\d\d)[m分분]?": r"\1:\2",
    r"(?<= )(\d\d?) ?[h時时시]$": r"\1:00",
    r"(\d[.,]?[ t])(\d\d?)\.(\d\d)\.(\d\d)\b": r"\1\2:\3:\4",
    r"(\d[.,]?[ t])(\d\d?)\.(\d\d)(?![\d.])": r"\1\2:\3",
    r"(?:午前|上午|오전) ?([\d:]+)": r"\1am",
    r"(?:午後|下午|오후) ?([\d:]+)": r"\1pm",
}

# Rewritten in this order, a day becomes numbers and three-letter months with spaces between.
_TIDYING = {
    r"^fy ?(?=\d{4}$)| \[yr\d{4}\]$": "",  # a fiscal year, and the World Bank's
    r"/\d{4}-\d\d-\d\d$": "",  # a period is dated by its start
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\.0$(?<=^\d{4}\.0)": "",
    r"[-/.,'\s年月日년월일]+": " ",
    r"^ | $": "",
    rf"({'|'.join(MONTHS)})[a-z]*": r"\1",
    r"^(\d\d?)([a-z]{3})(\d+)$": r"\1 \2 \3",
    r"^(\d{4})(\d\d)(\d\d)$": r"\1 \2 \3",
    r"^((?:19|20)\d\d)m?(\d\d)$": r"\1 \2",
    r"^(q\d) ?(\d{4})$": r"\2 \1",
    **{rf"^(\d{{4}}) ?q{quarter + 1}$": rf"\1 {3 * quarter + 1}" for quarter in range(4)},
    r"^k?w ?(\d\d?) (\d{4})$": r"\2 w\1",
    r"^(\d{4}) ?k?w ?(\d\d?)$": r"\1 w\2 1",
}
_DAY_FORMATS = (
    *("%Y %m %d", "%Y %m", "%m %Y", "%Y", "%G w%V %u", "%Y %b %d", "%Y %b"),
    *("%d %b %Y", "%b %d %Y", "%b %Y", "%d %b %y", "%b %d %y", "%b %y"),
)
_DAY_FIRST = (*_DAY_FORMATS, "%d %m %Y", "%d %m %y")
_MONTH_FIRST = (*_DAY_FORMATS, "%m %d %Y", "%m %d %y")
_CLOCK_FORMATS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S%p", "%I:%M%p", "%I%p")

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Dates:
    """Each row's time as written and, if zones were given, in UTC: datetime64[us] (rows,).

    `day_first` is the order that was asked for or that the rows settled, if any.
    `zone` is the name of the time zone, where a DataFrame has one.
    """

    local: np.ndarray
    utc: np.ndarray | None = None
    day_first: bool | None = None
    zone: str | None = None


def are_dates(texts: pd.Series) -> np.ndarray:
    """For each of some lower-case texts, whether it spells a date."""
    days = pd.Series(_days_clocks_zones(texts)[:, 0], dtype=str)
    return ~np.isnat(_parsed(_tidied(days), _DAY_FIRST + _MONTH_FIRST))


def read_dates(
    table: Table, columns: Sequence[str], day_first: bool | None, weeks: bool = False
) -> Dates:
    """The dates that the columns spell between them. With `weeks`, 2021-03 is an ISO week."""
    cells = table.frame[columns[0]]
    if len(columns) == 1 and cells.dtype.kind == "M" and cells.notna().all():
        index = pd.DatetimeIndex(cells).as_unit("us")
        if index.tz is None:
            return Dates(index.to_numpy(), None, day_first)
        local, utc = index.tz_localize(None).to_numpy(), index.tz_convert(None).to_numpy()
        return Dates(local, utc, day_first, getattr(index.tz, "key", None))
    texts = _joined([_part(table, column) for column in columns])
    if weeks:
        texts = texts.str.replace(f"^{WEEK_NUMBER}$", r"\1-W\2", regex=True)
    if _all_match(texts, _PLAIN_ISO):
        dates = Dates(_microseconds(pd.to_datetime(texts, format="ISO8601", errors="coerce")))
    elif _all_match(texts, COMPACT):
        digits = texts.str.upper().str.replace("T", "").str.ljust(14, "0")
        dates = Dates(_parsed(digits, ["%Y%m%d%H%M%S"]))
    elif _all_match(texts, UNIX_TIME):
        dates = _unix_times(texts.to_numpy(float))
    elif _all_match(texts, SPREADSHEET_DAY):
        dates = _spreadsheet_days(texts.to_numpy(float))
    else:
        dates = _spelled_dates(texts, day_first, lambda row: table.place(row, columns[0]))
    if (unread := np.isnat(dates.local)).any():
        row = int(unread.argmax())
        raise InputError(
            f"{table.place(row, columns[0])}: cannot read {texts[row]!r:.60} as a date. Write it "
            "as in 2020-12-31 or 2020-12-31 23:59, remove the row, or name another column with "
            f"{spelled('date')}."
        )
    return dates if day_first is None else replace(dates, day_first=day_first)


def _all_match(texts: pd.Series, pattern: str) -> bool:
    return all(map(re.compile(pattern).fullmatch, texts.tolist()))


def _part(table: Table, column: str) -> pd.Series:
    texts = labels(table, column)
    if column in table.matching("quarter"):
        return texts.str.replace(r"^(\d)$", r"Q\1", regex=True)
    return texts


def _joined(parts: list[pd.Series]) -> pd.Series:
    """One text a row from a date, a date and a time or an hour, or year, month and so on."""
    if len(parts) == 1:
        return parts[0]
    parts = [part.str.removesuffix(".0") for part in parts]
    day_parts = 3 if parts[0].str.fullmatch(r"\d{4}").mean() > 0.5 else 1
    day, clock = parts[0], parts[day_parts:]
    for part in parts[1:day_parts]:
        day = day + "-" + part.replace("", "?")
    if not clock:
        return day
    time = clock[0]
    for part in clock[1:]:
        time = time + ":" + part.str.zfill(2)
    time = time.str.replace(r"^(\d\d?)$", r"\1:00", regex=True).replace("", "?")
    return day.str.replace(r"[ T]00:00:00$", "", regex=True) + " " + time


def _unix_times(numbers: np.ndarray) -> Dates:
    unit, scale = ("milliseconds", 1e3) if numbers.max() >= 1e11 else ("seconds", 1e6)
    logger.info("Reading the dates as %s since 1970, in UTC.", unit)
    times = np.rint(numbers * scale).astype(np.int64).astype("datetime64[us]")
    return Dates(times, times)


def _spreadsheet_days(numbers: np.ndarray) -> Dates:
    logger.info("Reading the dates as a spreadsheet's day numbers, in which 43831 is 2020-01-01.")
    seconds = np.rint(numbers * 86_400).astype(np.int64).astype("timedelta64[s]")
    return Dates(np.datetime64("1899-12-30", "us") + seconds)


def _spelled_dates(texts: pd.Series, day_first: bool | None, place: Place) -> Dates:
    """Days, clocks and zones repeat far more than whole dates do, so each is read only once."""
    pieces = _days_clocks_zones(texts.str.lower())
    (day_of, days), (clock_of, clocks), (zone_of, zones) = map(pd.factorize, pieces.T)

    def quoted(day: int) -> str:
        row = int((day_of == day).argmax())
        return f"{place(row)}: {texts[row]!r}"

    midnights, day_first = _midnights(_tidied(pd.Series(days, dtype=str)), day_first, quoted)
    local = midnights[day_of] + _times_of_day(pd.Series(clocks, dtype=str))[clock_of]
    for index, zone in enumerate(zones):
        if zone in _TWINS and len(zones) == 1:  # whichever it is, the steps are even as written
            return Dates(local, None, day_first)
        if zone in _TWINS and _TWINS[zone][0] not in zones:
            raise InputError(
                f"{place(int((zone_of == index).argmax()))}: {zone.upper()} is the name of several "
                "time zones. Write its offset instead, as in +01:00."
            )
    offsets = np.array([_zone_minutes(zone) for zone in zones], "timedelta64[m]")
    return Dates(local, local - offsets[zone_of] if any(zones) else None, day_first)


def _midnights(
    days: pd.Series, day_first: bool | None, place: Place
) -> tuple[np.ndarray, bool | None]:
    """The start of each tidied day, and the order of day and month if anything settles it."""
    as_day, as_month = _parsed(days, _DAY_FIRST), _parsed(days, _MONTH_FIRST)
    has_centuries = days.str.contains(r"\d{4}").any()
    if day_first is None and not has_centuries and _has_year_first(days, as_day, as_month):
        raise InputError(
            f"{place(0)} seems to have the year first, since only so are the rows in order. "
            f"Write the years in four digits, or pass {_either_order()}."
        )
    differ = as_day.astype(np.int64) != as_month.astype(np.int64)
    if day_first is None and differ.any():
        if not (np.isnat(as_day) | np.isnat(as_month))[differ].any():
            raise InputError(
                f"{place(int(differ.argmax()))} could have the day or the month first, "
                f"and no row settles which. Pass {_either_order()}."
            )
        day_first = bool(np.isnat(as_day).sum() <= np.isnat(as_month).sum())
        logger.info("Reading dates with the %s first.", "day" if day_first else "month")
    midnights = as_day if day_first else as_month
    if not has_centuries and not np.isnat(midnights).any():
        midnights = _in_nearest_centuries(midnights)
    return midnights, day_first


def _has_year_first(days: pd.Series, *other_readings: np.ndarray) -> bool:
    """As in 20-03-14, which is also a day in 2014."""

    def in_order(times: np.ndarray) -> bool:
        index = pd.DatetimeIndex(times)  # which is in no order if a time is missing
        return index.is_monotonic_increasing or index.is_monotonic_decreasing

    return in_order(_parsed(days, ["%y %m %d"])) and not any(map(in_order, other_readings))


def _either_order() -> str:
    return "--day-first or --month-first" if on_command_line.get() else "day_first=True or False"


def _days_clocks_zones(texts: pd.Series) -> np.ndarray:
    """Each text cut in three: object (texts, 3)."""
    sample = texts.iloc[:: len(texts) // 50 + 1]
    if _rewritten(sample, _OTHER_CLOCKS).tolist() != sample.tolist():  # most files need no rule
        texts = _rewritten(texts, _OTHER_CLOCKS)
    return np.array([_day_clock_zone(text) for text in texts.tolist()], object)


def _day_clock_zone(text: str) -> tuple[str, str, str]:
    match = _CLOCK_AND_ZONE.search(text)
    return (text[: match.start()], match[1], match[2] or "") if match else (text, "", "")


def _tidied(days: pd.Series) -> pd.Series:
    """Only words that English does not explain are looked up in other languages."""
    tidied = _rewritten(days, _TIDYING)
    if _all_match(tidied, rf"(?:[\d w]|{'|'.join(MONTHS)})*"):
        return tidied
    return _rewritten(in_english(days), _TIDYING)


def _rewritten(texts: pd.Series, rules: dict[str, str]) -> pd.Series:
    rewritten = texts.tolist()
    for pattern, replacement in rules.items():
        rewritten = list(map(partial(re.compile(pattern).sub, replacement), rewritten))
    return pd.Series(rewritten, texts.index, dtype=str)


def _parsed(texts: pd.Series, formats: Sequence[str]) -> np.ndarray:
    """Each text by the first format that fits it, or else NaT."""
    times = np.full(len(texts), "NaT", "datetime64[us]")
    for spelling in formats:
        # pandas would read "now" and "today" by the clock, whatever the format.
        unread = np.isnat(times) & ~texts.isin(["now", "today"]).to_numpy()
        attempt = pd.to_datetime(texts[unread], format=spelling, errors="coerce")
        times[unread] = _microseconds(attempt)
    return times


def _in_nearest_centuries(days: np.ndarray) -> np.ndarray:
    """Two-digit years are read as 1969 to 2068, which would cut a series of the 1960s in two."""
    dates = pd.DatetimeIndex(days)
    years = np.unique(dates.year)
    last = years[np.diff(years, append=years[0] + 100).argmax()]
    dates = dates.where(dates.year <= last, dates - pd.DateOffset(years=100))
    logger.info("Reading two-digit years as %d to %d.", dates.min().year, dates.max().year)
    return dates.to_numpy("datetime64[us]")


def _times_of_day(clocks: pd.Series) -> np.ndarray:
    clocks = clocks.replace("", "0:00").str.replace(r"\s|\.(?!\d)", "", regex=True)
    times = _parsed(clocks.str.replace(",", "."), _CLOCK_FORMATS) - np.datetime64("1900-01-01")
    return np.where(clocks.isin(["24:00", "24:00:00"]), np.timedelta64(1, "D"), times)


def _zone_minutes(zone: str) -> int:
    if zone in _ZONE_HOURS or zone in _TWINS:
        return int(60 * (_TWINS[zone][1] if zone in _TWINS else _ZONE_HOURS[zone]))
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-1 if "-" in zone else 1) * (60 * int(digits[:2]) + int(digits[2:]))


def _microseconds(times: pd.Series) -> np.ndarray:
    return times.to_numpy("datetime64[us]")
