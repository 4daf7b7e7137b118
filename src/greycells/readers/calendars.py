"""Calendars: the times at which a series has a step, numbered without gaps."""

import re
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from msgspec import Meta
from msgspec.structs import replace

from greycells.errors import InputError, spelled
from greycells.readers import zones
from greycells.storage.structs import Count, Struct, require

# Durations are in microseconds, which reach far beyond the year 9999.
_SECOND = 1_000_000
_MINUTE = 60 * _SECOND
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_WEEK = 7 * _DAY
_YEAR = 1461 * _DAY // 4
_MONTH_END = 31
_HOLIDAYS = 4 * _DAY  # the most by which they move a month's first or last working day

# 1970 began on a Thursday, so the weeks that are counted from it do.
_DAY_NAMES = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")
_FIRST_MONDAY = 4 * _DAY
_WEEKEND = slice(2, 4)
_WEEKDAYS = (0, 1, 4, 5, 6)

_DURATIONS = {
    "week": _WEEK,
    "day": _DAY,
    "hour": _HOUR,
    "minute": _MINUTE,
    "second": _SECOND,
    "millisecond": 1000,
    "microsecond": 1,
}
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_ABBREVIATIONS = {"w": "week", "d": "day", "h": "hour", "min": "minute", "s": "second"}


class Calendar(Struct, frozen=True):
    """A grid of times, `offset + n * stride` units after the start of 1970.

    Times are datetime64[us], or whole numbers where the unit is "row".

    day, time: months fall on this day, or on their last, this many microseconds after midnight
    business:  whether months fall on their first weekday instead, or for day 31 on their last
    slots:     the grid's places within a week that are steps, such as opening hours; or else all
    utc:       whether the grid is in UTC, and not on the local clock
    zone:      that of the local clock, which seasons follow
    fixed_at:  where the zone is only an offset, the last time in UTC at which it was seen
    """

    unit: Literal["row", "microsecond", "month"] = "row"
    stride: Annotated[int, Meta(ge=1, le=2**60)] = 1
    offset: Count = 0
    day: Annotated[int, Meta(ge=1, le=_MONTH_END)] = 1
    time: Count = 0
    slots: tuple[Count, ...] = ()
    utc: bool = False
    zone: str | None = None
    fixed_at: Annotated[int, Meta(ge=-(2**58), le=2**58)] | None = None
    business: bool = False

    def __post_init__(self) -> None:
        require(self.zone is None or zones.is_zone(self.zone), "Its time zone is unknown")
        require(self.unit == "microsecond" or not self.utc, "Only durations are counted in UTC")
        is_month_edge = self.unit == "month" and self.day in (1, _MONTH_END)
        require(is_month_edge or not self.business, "Only a month's ends move to weekdays")
        if self.slots:
            in_order = (np.diff([*self.slots, _WEEK // self.stride]) > 0).all()
            require(self._divides_day and in_order, "Its calendar's slots do not fit a week")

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
            f"{spelled('every')} does not know the step {step!r}. Give minute, hour, day, week, "
            "month, quarter or year, or a multiple such as 15min or 6h."
        )

    @classmethod
    def infer(cls, times: np.ndarray) -> Self:
        """The calendar that most of the times keep. At least two of them must differ."""
        times = np.sort(pd.unique(times))
        ticks = times.astype(np.int64)
        stride = _usual_gap(ticks)
        if times.dtype.kind != "M":
            return cls("row", stride, _commonest(ticks % stride))
        if stride >= 28 * _DAY - _HOLIDAYS and (monthly := cls._of_months(times)):
            return monthly
        calendar = cls("microsecond", stride, _commonest(ticks % stride))
        if calendar.holds(times).all():
            return calendar.keeping_to(times)
        # Uneven gaps, as from Monday to Wednesday to Friday to Monday, lie on a finer grid.
        stride = int(np.gcd.reduce(np.diff(ticks), initial=_DAY))
        finer = cls("microsecond", stride, int(ticks[0] % stride)).keeping_to(times)
        if finer.slots:
            steps = finer.steps(times)
            repeats = np.bincount(steps % len(finer.slots), minlength=len(finer.slots))
            if 2 * repeats.min() > np.median(repeats) and len(steps) > 0.8 * np.ptp(steps):
                return finer
        return calendar

    @classmethod
    def _of_months(cls, times: np.ndarray) -> Self | None:
        """The monthly calendar that nearly all the times keep, if there is one."""
        days, months = times.astype("datetime64[D]"), times.astype("datetime64[M]").astype(np.int64)
        usual_day = _commonest(np.asarray(pd.DatetimeIndex(times).day))
        candidates = [cls("month", day=day) for day in (_MONTH_END, usual_day)]
        candidates += [cls("month", day=day, business=True) for day in (_MONTH_END, 1)]
        shares = [np.mean(candidate.times(months) == days) for candidate in candidates]
        if max(shares) <= 0.8:
            return None
        stride, time = _usual_gap(np.unique(months)), _commonest(times.astype(np.int64) % _DAY)
        best = candidates[int(np.argmax(shares))]
        return replace(best, stride=stride, offset=_commonest(months % stride), time=time)

    def keeping_to(self, times: np.ndarray) -> Self:
        """This grid without the slots of the week in which the times show that nothing falls."""
        if not self._divides_day:
            return self
        is_open = _open_slots(np.sort(pd.unique(self.steps(times))), _DAY // self.stride)
        slots = () if is_open.all() else tuple(np.flatnonzero(is_open).tolist())
        return replace(self, slots=slots)

    @property
    def description(self) -> str:
        """The step in words, such as "1 hour", "weekdays" or "month ends"."""
        if self.unit == "row":
            return "rows" if self.stride == 1 else str(self.stride)
        if (self.stride, self.slots) == (_DAY, _WEEKDAYS):
            return "weekdays"
        sizes = _MONTHS if self.unit == "month" else _DURATIONS
        word = next(word for word, size in sizes.items() if self.stride % size == 0)
        count = self.stride // sizes[word]
        length = f"1 {word}" if count == 1 else f"{count} {word}s"
        if self.business:
            return f"{length}, on the {'first' if self.day == 1 else 'last'} weekday"
        if self.day == _MONTH_END:
            return f"{word} ends" if count == 1 else f"{length}, at month ends"
        if self.slots:
            return f"{length}, {self._opening_times()}"
        return length if self.day == 1 else f"{length}, on day {self.day}"

    @property
    def grid(self) -> Self:
        """What numbers the steps, without the zone."""
        return replace(self, zone=None, fixed_at=None)

    @property
    def sub_daily(self) -> bool:
        """Whether the time of day differs from step to step."""
        return self.unit == "microsecond" and self.stride % _DAY != 0

    @property
    def seasons(self) -> tuple[int, ...]:
        """The lengths in steps of the day, the week and the year, where each spans several."""
        return tuple(self._cycles().values())

    def phases(self, steps: np.ndarray) -> np.ndarray:
        """Each step's place in each season, from 0 to 1: float64 (steps, seasons)."""
        times = self.times(steps)
        if self.utc and self.zone:
            times = zones.to_local(times, self.zone)
        phases = np.empty((len(steps), len(self.seasons)))
        for i, cycle in enumerate(self._cycles()):
            phases[:, i] = self._phase(times, cycle)
        return phases

    def steps(self, times: np.ndarray) -> np.ndarray:
        """The number of the period that each time falls in."""
        units = times.astype("datetime64[M]") if self.unit == "month" else times
        places = (units.astype(np.int64) - self.offset) // self.stride
        if not self.slots:
            return np.asarray(places)
        weeks, slots = np.divmod(places, _WEEK // self.stride)
        return np.asarray(weeks * len(self.slots) + np.searchsorted(self.slots, slots, "right") - 1)

    def times(self, steps: np.ndarray) -> np.ndarray:
        """When each step falls, on the grid's clock."""
        places = np.asarray(steps, np.int64)
        if self.slots:
            weeks, index = np.divmod(places, len(self.slots))
            places = weeks * (_WEEK // self.stride) + np.array(self.slots)[index]
        units = self.offset + places * self.stride
        if self.unit != "month":
            return units if self.unit == "row" else units.astype("datetime64[us]")
        first, following = (
            (units + i).astype("datetime64[M]").astype("datetime64[D]") for i in (0, 1)
        )
        days = np.minimum(first + (self.day - 1), following - 1)
        if self.business:
            days = np.busday_offset(days, 0, "forward" if self.day == 1 else "backward")
        return np.asarray(days + np.timedelta64(self.time, "us"))

    def holds(self, times: np.ndarray) -> np.ndarray:
        """For each time, whether a step falls on it: exactly, or but for holidays if `business`."""
        distances = np.abs(self.times(self.steps(times)) - times).astype(np.int64)
        return np.asarray(distances <= (_HOLIDAYS if self.business else 0))

    def index(self, steps: np.ndarray) -> pd.Index:
        """When each step falls, with the zone if there is one."""
        times = self.times(steps)
        if self.utc:
            return pd.DatetimeIndex(times, tz="UTC")
        if self.zone:
            return pd.DatetimeIndex(zones.to_utc(times, self.zone), tz="UTC").tz_convert(self.zone)
        return pd.Index(times)

    def iso(self, steps: np.ndarray) -> list[str]:
        """ISO 8601 dates, with times where they matter; or numbers, where steps have no dates."""
        return self.written(self.index(steps))

    def written(self, index: pd.Index) -> list[str]:
        """The result of `index`, as text."""
        if not isinstance(index, pd.DatetimeIndex):
            return list(map(str, index))
        whole_seconds = self.unit == "month" or self.stride % _SECOND == self.offset % _SECOND == 0
        precision = "D" if not (self.sub_daily or self.zone) else "s" if whole_seconds else "us"
        local = index.tz_localize(None).to_numpy()
        texts: list[str] = local.astype(f"datetime64[{precision}]").astype(str).tolist()
        if index.tz is None:
            return texts
        offsets = (local - index.tz_convert(None).to_numpy()) // np.timedelta64(1, "m")
        ends = ["Z" if self.utc else zones.offset_text(minutes) for minutes in offsets.tolist()]
        return [text + end for text, end in zip(texts, ends, strict=True)]

    @property
    def _divides_day(self) -> bool:
        return self.unit == "microsecond" and _DAY % self.stride == self.stride % _SECOND == 0

    def _slots_within(self, cycle: int) -> np.ndarray:
        """The starts of the slots in a day, or in a week from Monday, in order."""
        return np.unique((np.array(self.slots) * self.stride - _FIRST_MONDAY) % cycle)

    def _opening_times(self) -> str:
        days = np.unique(self._slots_within(_WEEK) // _DAY)
        names = " ".join(_DAY_NAMES[(day + _FIRST_MONDAY // _DAY) % 7] for day in days)
        if not self.sub_daily:
            return f"on {names}"
        clocks = self._slots_within(_DAY)[[0, -1]] + self.offset
        first, last = pd.to_datetime(clocks, unit="us").strftime("%H:%M")
        return f"at {len(self.slots):,} times a week ({names}, {first} to {last})"

    def _cycles(self) -> dict[int, int]:
        """Steps in each cycle, by the cycle's duration."""
        if self.unit == "row":
            return {}
        if self.slots:
            counts = {_DAY: len(self._slots_within(_DAY)), _WEEK: len(self.slots)}
            counts[_YEAR] = round(len(self.slots) * _YEAR / _WEEK)
            return {cycle: count for cycle, count in counts.items() if count >= 2}
        step = self.stride * (_YEAR // 12 if self.unit == "month" else 1)
        return {cycle: round(cycle / step) for cycle in (_DAY, _WEEK, _YEAR) if cycle >= 2 * step}

    def _phase(self, times: np.ndarray, cycle: int) -> np.ndarray:
        if self.unit == "month":
            return times.astype("datetime64[M]").astype(np.int64) % 12 / 12
        if cycle == _YEAR:
            years = times.astype("datetime64[Y]")
            start, end = years.astype(times.dtype), (years + 1).astype(times.dtype)
            return np.asarray((times - start) / (end - start))
        elapsed = (times.astype(np.int64) - _FIRST_MONDAY) % cycle
        if not self.slots:
            return elapsed / cycle
        starts = self._slots_within(cycle)  # the time between them does not count
        passed = np.searchsorted(starts, elapsed, "right") - 1
        return np.asarray((passed + self.offset / self.stride) / len(starts))


def _open_slots(places: np.ndarray, per_day: int) -> np.ndarray:
    """Which slots of the week are in use, given the sorted places on the grid that have rows.

    A slot, a time of day or a day of the week is closed if it came round several times without a
    row, and the holes in the rest of the data do not explain that. A weekend need pass only once.
    """
    weeks, slots = np.divmod(places, 7 * per_day)
    every_slot = np.arange(7 * per_day)
    passes = len(np.unique(weeks)) - (every_slot < slots[0]) - (every_slot > slots[-1])
    passes = passes.reshape(7, per_day)
    is_seen = np.bincount(slots, minlength=passes.size).reshape(passes.shape) > 0
    hole_chance = 1 - len(places) / passes[is_seen].sum()

    def is_closed(seen: np.ndarray | np.bool_, chances: np.ndarray) -> np.ndarray:
        return np.asarray(~seen & (chances >= 2) & (seen.size * hole_chance**chances < 0.1))

    closed = is_closed(is_seen, passes)
    closed |= is_closed(is_seen.any(axis=0), passes.sum(axis=0))
    closed |= is_closed(is_seen.any(axis=1), passes.min(axis=1))[:, None]
    closed[_WEEKEND] |= passes[_WEEKEND].all() and not is_seen[_WEEKEND].any()
    return np.asarray(~closed.ravel())


def _usual_gap(ticks: np.ndarray) -> int:
    """The shortest gap that is common, so that neither holes nor a stray time set the step."""
    gaps, counts = np.unique(np.diff(ticks), return_counts=True)
    return int(gaps[4 * counts >= counts.max()][0])


def _commonest(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
