"""Time zones: converting times, and recognising a zone by its clock changes.

A zone is a name from the tz database, such as "Europe/Berlin", or a fixed offset, such as "+01:00".
Times are datetime64[us] arrays.
"""

import re
import zoneinfo
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

# Many zones change their clocks together. These are tried first, so that the name is a known one.
_FAMILIAR = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "Australia/Sydney", "Pacific/Auckland"),
)
_OFFSET = re.compile(r"[-+](?:[01]\d|2[0-3]):[0-5]\d")
_SAMPLE = 500
_MINUTE = np.timedelta64(1, "m")


@cache
def _names() -> tuple[str, ...]:
    return (*_FAMILIAR, *sorted(zoneinfo.available_timezones() - {"localtime"}))


def is_zone(zone: str) -> bool:
    return bool(_OFFSET.fullmatch(zone)) or zone in _names()


def offset_text(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def to_local(utc: np.ndarray, zone: str) -> np.ndarray:
    return pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy()


def to_utc(local: np.ndarray, zone: str, is_earlier: np.ndarray | bool = True) -> np.ndarray:
    """`is_earlier` says which of the two is meant, of a time that the clocks show twice."""
    earlier = np.full(len(local), is_earlier)
    aware = pd.DatetimeIndex(local).tz_localize(zone, earlier, nonexistent="shift_forward")
    return aware.tz_convert(None).to_numpy()


def zone_of(utc: np.ndarray, local: np.ndarray) -> str | None:
    """The one offset of all these times, or else a zone whose clocks change as theirs do."""
    offsets = (local - utc) // _MINUTE
    if (offsets == offsets[0]).all():
        return offset_text(int(offsets[0]))
    order = np.argsort(utc, kind="stable")
    changes = np.flatnonzero(np.diff(offsets[order]))[:_SAMPLE]
    rows = np.r_[_spaced(order), order[changes], order[changes + 1]]
    return _first(lambda zone: (to_local(utc[rows], zone) == local[rows]).all())


def zone_of_daily(utc: np.ndarray) -> str | None:
    """A zone in which times that shift by an hour in UTC all fall at the same time of day."""
    times = np.unique(utc)
    clocks = np.unique(_time_of_day(times))
    if len(clocks) != 2 or np.ptp(clocks) not in (60, 23 * 60):
        return None
    if np.diff(times).min() < 23 * 60 * _MINUTE:
        return None

    def clocks_in(zone: str) -> np.ndarray:
        return _time_of_day(to_local(times, zone))

    at_midnight = _first(lambda zone: not clocks_in(zone).any())
    return at_midnight or _first(lambda zone: not np.ptp(clocks_in(zone)))


def are_shown_twice(local: np.ndarray) -> bool:
    """Whether some zone's clocks go back over all these times."""
    times = _spaced(np.unique(local))
    return bool(_first(lambda zone: (to_utc(times, zone) != to_utc(times, zone, False)).all()))


def are_skipped(local: np.ndarray) -> np.ndarray:
    """For each time, whether the clocks of a familiar zone go forward over it."""
    return np.asarray(np.any([to_local(to_utc(local, z), z) != local for z in _FAMILIAR], axis=0))


def _first(fits: Callable[[str], object]) -> str | None:
    return next(filter(fits, _names()), None)


def _spaced(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // _SAMPLE + 1]


def _time_of_day(times: np.ndarray) -> np.ndarray:
    return np.asarray((times - times.astype("datetime64[D]")) // _MINUTE)
