"""Score forecasts from every origin after the fitted rows, beside the seasonal naive one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.tasks.forecast.baseline import forward_filled
from greycells.tasks.forecast.columns import observed
from greycells.tasks.forecast.panel import FEWEST_ROWS, Panel, Placed
from greycells.tasks.forecast.windows import Track, Which, Windows


def later_windows(panel: Panel, placed: Sequence[Placed], first: int | None = None) -> Windows:
    """Origins after the fitted rows, and from the step `first` on, with a whole horizon to score.

    A new series is fitted on its first half.
    """
    horizon, chosen = panel.framing.horizon, []
    for series, record in placed:
        rows = observed(series, panel.layout)
        record = record or panel.record(series, min(rows, max(FEWEST_ROWS, rows // 2)))
        start = record.end if first is None else max(record.end, first)
        origins = np.arange(max(1, start - series.start), rows - horizon + 1)
        if len(origins):
            chosen.append((series, record, origins))
    if not chosen:
        raise InputError(
            f"There is nothing to score: a backtest needs a whole horizon of rows, {horizon}, "
            "after those that were fitted. Give later data."
        )
    return panel.windows(chosen)


class SeasonalNaive:
    """The forecast that repeats the last `period` steps."""

    def __init__(self, windows: Windows, period: int) -> None:
        self._windows, self._period = windows, period
        self._values = np.concatenate([track.column.values for track in windows.tracks])
        self._latest = np.concatenate(list(map(_latest_values, windows.tracks)))
        self._starts = np.cumsum([0, *(len(track.column.values) for track in windows.tracks)])

    def take(self, which: Which) -> tuple[Array, Array]:
        """The truth, with NaN where it is missing, and the forecast. Both (forecasts, horizon)."""
        windows, period = self._windows, self._period
        start, origin = self._starts[windows.owners[which], None], windows.rows[which, None]
        ahead = np.arange(windows.framing.horizon)
        repeated = np.maximum(origin - period + ahead % period, 0)
        return self._values[start + origin + ahead], self._latest[start + repeated]


def backtest(windows: Windows, period: int, forecast: Callable[[Which], Array]) -> dict[str, Any]:
    """`forecast` gives (forecasts, horizon, 3): each value, and the two ends of its interval."""
    seasonal_naive = SeasonalNaive(windows, period)
    sums, count = dict.fromkeys(("mae", "mse", "naive_mae", "coverage"), 0.0), 0
    for which in windows.pieces():
        truth, naive = seasonal_naive.take(which)
        middle, low, high = np.moveaxis(forecast(which), 2, 0)
        sums["mae"] += np.nansum(np.abs(middle - truth))
        sums["mse"] += np.nansum((middle - truth) ** 2)
        sums["naive_mae"] += np.nansum(np.abs(naive - truth))
        sums["coverage"] += np.sum((low <= truth) & (truth <= high))
        count += int(np.sum(~np.isnan(truth)))
    if not count:
        raise InputError(
            "There is nothing to score: every later row lacks a target or a known column. "
            "Fill in the blank cells."
        )
    means = {name: float(total / count) for name, total in sums.items()}
    return means | {"origins": len(windows.rows) // windows.targets}


def _latest_values(track: Track) -> Array:
    """What the naive forecast repeats: for a missing value, the one before it."""
    centre = track.baseline.centre
    return forward_filled(track.column.values - centre) + centre
