"""Combine rows into periods, and find the periods whose totals are incomplete."""

import numpy as np
import pandas as pd

from greycells.readers import zones
from greycells.readers.calendars import Calendar
from greycells.readers.series_layout import Layout

_INSTANT = np.timedelta64(1, "us")


def aggregated(values: np.ndarray, periods: np.ndarray, layout: Layout) -> np.ndarray:
    """Targets are combined as asked. Other columns, such as a price, are averaged."""
    count = len(layout.targets)
    targets = pd.DataFrame(values[:, :count]).groupby(periods)
    others = pd.DataFrame(values[:, count:]).groupby(periods).mean()
    how = layout.aggregate or "mean"
    combined = targets.sum(min_count=1) if layout.totals else targets.agg(how)
    return np.hstack([combined.to_numpy(float), others.to_numpy(float)])


def reading_calendar(times: np.ndarray, owners: np.ndarray) -> Calendar | None:
    """The calendar of rows that have nearly every step of one, or None if they are events."""
    if (times == times[0]).all():
        return None
    calendar = Calendar.infer(times)
    gaps = np.diff(calendar.steps(times))[np.diff(owners) == 0]
    is_regular = (gaps == 1).sum() > 0.9 * (gaps > 0).sum()
    return calendar if is_regular and calendar.holds(times).all() else None


def incomplete(
    calendar: Calendar, readings: Calendar | None, times: np.ndarray, is_filled: np.ndarray
) -> np.ndarray:
    """Which of one series' periods lack rows: bool (periods, targets).

    `times` are in order, and `is_filled` is bool (rows, targets).
    """
    steps = calendar.steps(times)
    periods = steps - steps[0]
    bounds = calendar.times(np.arange(steps[0], steps[-1] + 2))
    result = np.zeros((len(bounds) - 1, is_filled.shape[1]), bool)
    if readings is None:
        result[[0, -1]] = _are_cut_short(times, periods, bounds)[:, None]
        return result
    last_before = readings.steps(bounds - _INSTANT)
    expected = np.diff(last_before)
    if expected.max() < 2:  # a period of one reading is whole, or it is empty
        return result
    if readings.sub_daily and not calendar.utc:
        due = np.arange(last_before[0], last_before[-1]) + 1
        absent = readings.times(np.setdiff1d(due, readings.steps(times)))
        np.subtract.at(expected, calendar.steps(absent[zones.are_skipped(absent)]) - steps[0], 1)
    firsts = np.flatnonzero(np.r_[True, times[1:] != times[:-1]])
    # Rows that share their times are transactions, of which a closed day or two has none.
    spare = np.maximum(2, expected // 10) * (len(firsts) < 0.9 * len(times))
    spare[[0, -1]] = 0
    for target, filled in enumerate(np.logical_or.reduceat(is_filled, firsts).T):
        lacking = np.maximum(expected - np.bincount(periods[firsts], filled), 0)
        # Where most periods lack a few rows, as months lack their holidays, that is their length.
        usual = np.median(lacking[1:-1]) if len(lacking) > 4 else 0
        result[:, target] = lacking > np.maximum(3 * usual, spare)
    return result


def _are_cut_short(times: np.ndarray, periods: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Whether events start unusually late in the first period, and stop early in the last.

    Between those, a time without events is a time in which none happened.
    """
    firsts = np.flatnonzero(np.diff(periods, prepend=-1))
    lasts = np.r_[firsts[1:], len(times)] - 1
    if len(firsts) < 2:
        return np.zeros(2, bool)
    leads = (times[firsts] - bounds[periods[firsts]]) / _INSTANT
    tails = (bounds[periods[lasts] + 1] - times[lasts]) / _INSTANT
    return np.array(
        [idle[0] > 0 and idle[0] >= 2 * np.quantile(idle[1:], 0.9) for idle in (leads, tails[::-1])]
    )
