"""Score forecasts from every origin after the fitted rows, beside the seasonal naive one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.readers.series_layout import Layout
from greycells.tasks.forecast.baseline import forward_filled
from greycells.tasks.forecast.columns import observed
from greycells.tasks.forecast.forecasts import ForecastTable
from greycells.tasks.forecast.panel import FEWEST_ROWS, Panel, Placed
from greycells.tasks.forecast.windows import Track, Windows

INTERVAL = (0.1, 0.9)  # whose coverage is scored
USUAL = (0.005, 0.995)  # a value outside these quantiles is an anomaly
BREAKDOWNS = ("series", "distance")

# From windows and levels to (forecasts, horizon, 2 + levels): the median, mean and quantiles.
Forecast = Callable[[Windows, Array], Array]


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
        self._period = period
        self._values = np.concatenate([track.column.values for track in windows.tracks])
        self._latest = np.concatenate(list(map(_latest_values, windows.tracks)))
        self._starts = np.cumsum([0, *(len(track.column.values) for track in windows.tracks)])

    def take(self, windows: Windows) -> tuple[Array, Array]:
        """A subset's truth, NaN where it is missing, and forecast. Both (forecasts, horizon)."""
        start, origin = self._starts[windows.owners, None], windows.rows[:, None]
        ahead = np.arange(windows.framing.horizon)
        repeated = np.maximum(origin - self._period + ahead % self._period, 0)
        return self._values[start + origin + ahead], self._latest[start + repeated]


def scores(windows: Windows, period: int, forecast: Forecast, by: Sequence[str]) -> dict[str, Any]:
    """Over everything, and under "by_series" and "by_distance" for the breakdowns in `by`."""
    seasonal_naive, horizon = SeasonalNaive(windows, period), windows.framing.horizon
    sums = np.zeros((6, len(windows.tracks), horizon))
    for piece in windows.pieces():
        truth, naive = seasonal_naive.take(piece)
        median, mean, low, high = np.moveaxis(forecast(piece, np.array(INTERVAL)), 2, 0)
        errors, covered = np.abs(median - truth), (low <= truth) & (truth <= high)
        terms = ~np.isnan(truth), errors, errors**2, np.abs(naive - truth), covered
        owners, starts = np.unique(piece.owners, return_index=True)
        for total, term in zip(sums, (*terms, (mean - truth) ** 2), strict=True):
            total[owners] += np.add.reduceat(np.nan_to_num(term), starts, dtype=np.float64)
    if not sums[0].any():
        raise InputError(
            "There is nothing to score: every later row lacks a target or a known column. "
            "Fill in the blank cells."
        )
    scales = np.array([track.naive_error for track in windows.tracks])
    result = _means(sums, scales) | {"origins": len(windows.rows) // windows.targets}
    if "series" in by:
        places = np.arange(len(scales)).reshape(-1, windows.targets)
        result["by_series"] = {
            series.name or "": _means(sums[:, own], scales[own])
            for series, own in zip(windows.series, places, strict=True)
            if sums[0, own].any()
        }
    if "distance" in by:
        steps = np.flatnonzero(sums[0].any(axis=0)).tolist()
        result["by_distance"] = {step + 1: _means(sums[..., [step]], scales) for step in steps}
    return result


def _means(sums: Array, scales: Array) -> dict[str, Any]:
    """From (terms, tracks, steps). In MASE each track counts alike, unless it never changed."""
    counts, errors = sums[:2].sum(axis=2)
    scaled = (counts > 0) & (scales > 0)
    mase = errors[scaled] / counts[scaled] / scales[scaled]
    mae, mse, naive_mae, coverage, of_mean = (sums[1:].sum(axis=(1, 2)) / counts.sum()).tolist()
    return {
        "mae": mae,
        "mse": mse,
        "mase": float(mase.mean()) if len(mase) else None,
        "rmse_of_mean": of_mean**0.5,
        "naive_mae": naive_mae,
        "coverage": coverage,
    }


def rows(windows: Windows, layout: Layout, forecast: Forecast, levels: Array) -> pd.DataFrame:
    """Every step of every forecast beside what happened, by series, origin and distance."""
    horizon, places = windows.framing.horizon, windows.owners // windows.targets
    order = np.lexsort((windows.owners, windows.rows, places)).reshape(-1, windows.targets)
    values = np.concatenate([forecast(own, np.append(levels, USUAL)) for own in windows.pieces()])
    values, truth = values[order], SeasonalNaive(windows, 1).take(windows)[0][order]
    places = places[order[:, 0]]
    starts = np.array([own.start for own in windows.series])[places] + windows.rows[order[:, 0]]

    table = ForecastTable(layout, windows.series, places, starts, horizon)
    table.add_times("cutoff", (starts - 1).repeat(horizon))
    table.add("distance", np.tile(np.arange(1, horizon + 1), len(starts)))
    table.add_for_targets("actual", truth)
    table.add_forecasts(levels, values[..., :-2])
    table.add_for_targets("mean", values[..., 1])
    table.add_for_targets("anomaly", (truth < values[..., -2]) | (truth > values[..., -1]))
    return table.frame()


def _latest_values(track: Track) -> Array:
    """What the naive forecast repeats: for a missing value, the one before it."""
    centre = track.baseline.centre
    return forward_filled(track.column.values - centre) + centre
