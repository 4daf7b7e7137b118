"""Calendars: evenly numbered steps, and the dates on which they fall."""

import re
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from greycells.errors import InputError

# Durations are in microseconds, which reach far beyond the year 9999.
_SECOND = 1_000_000
_MINUTE = 60 * _SECOND
_HOUR = 60 * _MINUTE
DAY = 24 * _HOUR
_WEEK = 7 * DAY
_YEAR = 1461 * DAY // 4
_FIRST_MONDAY = 4 * DAY  # 1970 began on a Thursday
_EPOCH = np.datetime64("1970-01-01")
_MONTH_END = 31

_DURATIONS = {
    "week": _WEEK,
    "day": DAY,
    "hour": _HOUR,
    "minute": _MINUTE,
    "second": _SECOND,
    "millisecond": 1000,
    "microsecond": 1,
}
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_ABBREVIATIONS = {"w": "week", "d": "day", "h": "hour", "min": "minute", "s": "second"}


@dataclass(frozen=True)
class Calendar:
    """Step `n` falls `offset + n * stride` units after the start of 1970.

    Months fall on `day`, or on their last if they are shorter. Months and weekdays fall `time`
    microseconds after midnight. Times are datetime64[us]: in UTC if `utc`, or else as written.
    """

    unit: Literal["row", "microsecond", "weekday", "month"] = "row"
    stride: int = 1
    offset: int = 0
    day: int = 1
    time: int = 0
    utc: bool = False

    @classmethod
    def every(cls, step: str) -> Self:
        """Periods such as "month" or "15min", dated by their starts. Weeks start on Monday."""
        match = re.fullmatch(r"([1-9]\d{0,3})? *([a-z]+?)s?", step.strip().lower())
        count, word = (int(match[1] or 1), match[2]) if match else (1, "")
        word = _ABBREVIATIONS.get(word, word)
        if word in _MONTHS:
            return cls("month", count * _MONTHS[word])
        if word in _DURATIONS:
            stride = count * _DURATIONS[word]
            return cls("microsecond", stride, _FIRST_MONDAY % stride)
        raise InputError(
            f"--every does not know the step {step!r}. Give minute, hour, day, week, month, "
            "quarter or year, or a multiple such as 15min or 6h."
        )

    @classmethod
    def infer(cls, times: np.ndarray) -> Self:
        """The calendar that most of the times keep. At least two of them must differ."""
        times = np.sort(pd.unique(times))
        ticks = times.astype(np.int64)
        stride, time = _usual_gap(ticks), _commonest(ticks % DAY)
        if stride >= 28 * DAY:
            dates = pd.DatetimeIndex(times)
            days = np.asarray(dates.day)
            day = _MONTH_END if np.mean(dates.is_month_end) > 0.8 else _commonest(days)
            if np.mean(days == np.minimum(day, dates.days_in_month)) > 0.8:
                months = times.astype("datetime64[M]").astype(np.int64)
                stride = _usual_gap(np.unique(months))
                return cls("month", stride, _commonest(months % stride), day, time)
        spans_weekend = np.ptp((ticks - _FIRST_MONDAY) // _WEEK) > 0
        if stride == DAY and spans_weekend and np.is_busday(times.astype("datetime64[D]")).all():
            return cls("weekday", time=time)
        return cls("microsecond", stride, _commonest(ticks % stride))

    @property
    def description(self) -> str:
        """The step in words, such as "1 hour", "weekdays" or "month ends"."""
        if self.unit in ("row", "weekday"):
            return f"{self.unit}s"
        sizes = _MONTHS if self.unit == "month" else _DURATIONS
        word = next(word for word, size in sizes.items() if self.stride % size == 0)
        count = self.stride // sizes[word]
        if self.day == _MONTH_END:
            return f"{word} ends" if count == 1 else f"{count} {word}s, at month ends"
        length = f"1 {word}" if count == 1 else f"{count} {word}s"
        return length if self.day == 1 else f"{length}, on day {self.day}"

    @property
    def sub_daily(self) -> bool:
        """Whether the time of day differs from step to step."""
        return self.unit == "microsecond" and self.stride % DAY != 0

    @property
    def seasons(self) -> tuple[int, ...]:
        """The lengths in steps of the day, the week and the year, where each spans several."""
        return tuple(self._cycles().values())

    def phases(self, steps: np.ndarray) -> np.ndarray:
        """Each step's place in each season, from 0 to 1: float64 (steps, seasons)."""
        phases = np.empty((len(steps), len(self.seasons)))
        for i, cycle in enumerate(self._cycles()):
            phases[:, i] = self._phase(self.times(steps), cycle)
        return phases

    def steps(self, times: np.ndarray) -> np.ndarray:
        """The number of the period that each time falls in."""
        if self.unit == "month":
            units = times.astype("datetime64[M]").astype(np.int64)
        elif self.unit == "weekday":
            units = np.busday_count(_EPOCH, times.astype("datetime64[D]"))
        else:
            units = times.astype(np.int64)
        return np.asarray((units - self.offset) // self.stride)

    def times(self, steps: np.ndarray) -> np.ndarray:
        """When each step falls, as datetime64[us]. The calendar must have dates."""
        units = self.offset + np.asarray(steps, np.int64) * self.stride
        if self.unit == "month":
            first, following = (
                (units + i).astype("datetime64[M]").astype("datetime64[D]") for i in (0, 1)
            )
            days = np.minimum(first + (self.day - 1), following - 1)
        elif self.unit == "weekday":
            days = np.busday_offset(_EPOCH, units)
        else:
            return units.astype("datetime64[us]")
        return np.asarray(days + np.timedelta64(self.time, "us"))

    def dates(self, steps: np.ndarray) -> pd.DatetimeIndex | None:
        """When each step falls, or None if steps are only rows."""
        if self.unit == "row":
            return None
        return pd.DatetimeIndex(self.times(steps), tz="UTC" if self.utc else None)

    def iso(self, steps: np.ndarray) -> list[str]:
        """ISO 8601 dates, with times if they differ; or the steps' numbers if they are rows."""
        if self.unit == "row":
            return [str(step) for step in steps]
        whole_seconds = self.stride % _SECOND == self.offset % _SECOND == 0
        precision = "D" if not self.sub_daily else "s" if whole_seconds else "us"
        texts = self.times(steps).astype(f"datetime64[{precision}]").astype(str).tolist()
        return [text + "Z" * self.utc for text in texts]

    def _cycles(self) -> dict[int, int]:
        """Steps in each cycle, by the cycle's duration."""
        if self.unit == "row":
            return {}
        if self.unit == "weekday":
            return {_WEEK: 5, _YEAR: 261}
        step = self.stride * (_YEAR // 12 if self.unit == "month" else 1)
        return {cycle: round(cycle / step) for cycle in (DAY, _WEEK, _YEAR) if cycle >= 2 * step}

    def _phase(self, times: np.ndarray, cycle: int) -> np.ndarray:
        if self.unit == "month":
            return times.astype("datetime64[M]").astype(np.int64) % 12 / 12
        if cycle == _YEAR:
            years = times.astype("datetime64[Y]")
            start, end = years.astype(times.dtype), (years + 1).astype(times.dtype)
            return np.asarray((times - start) / (end - start))
        elapsed = (times.astype(np.int64) - _FIRST_MONDAY) % cycle
        return elapsed / (5 * DAY if self.unit == "weekday" else cycle)


def _usual_gap(ticks: np.ndarray) -> int:
    """The shortest gap that is common, so that neither holes nor a stray time set the step."""
    gaps, counts = np.unique(np.diff(ticks), return_counts=True)
    return int(gaps[4 * counts >= counts.max()][0])


def _commonest(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
