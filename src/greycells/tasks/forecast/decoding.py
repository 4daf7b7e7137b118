"""From the network's outputs to a forecast's median, mean and quantiles, in the series' units."""

import numpy as np

from greycells.backends.protocol import Array
from greycells.tasks.finite import require_finite
from greycells.tasks.forecast.distribution import LOGISTIC_QUANTILES, SHARES, quantiles
from greycells.tasks.forecast.windows import VALUES_AT_ONCE, Windows
from greycells.training.ensemble import Which


class Distributions:
    """`outputs` has each forecast's calibrated corrections, and then its log scales."""

    def __init__(self, windows: Windows, outputs: Array, departures: Array) -> None:
        self._windows, self._departures = windows, departures
        baseline = windows.projection(windows.every)
        corrections, log_scales = np.hsplit(outputs.astype(np.float64), 2)
        self._locations = baseline.medians + corrections * baseline.units[:, None]
        self._scales = baseline.spreads * np.exp(log_scales) * baseline.units[:, None]

    def at(self, distances: Array) -> Array:
        """(forecasts, horizon, distances): the values that are so many scales from the median."""
        windows = self._windows
        values = self._restored(windows.every, distances)
        return np.rint(values, out=values, where=windows.counts[windows.owners, None, None])

    def medians(self) -> Array:
        """(forecasts, horizon)."""
        values = self.at(np.zeros(1))[..., 0]
        require_finite(values)
        return values

    def summary(self, levels: Array) -> Array:
        """(forecasts, horizon, 2 + levels): the median, the mean, and then the quantiles."""
        values = self.at(np.r_[0, 0, quantiles(levels, self._departures)])
        values[..., 1] = self._means()
        require_finite(values)
        return values

    def _means(self) -> Array:
        """Of the distribution that the network learns. Only a floor or a transform skews it.

        The calibrated tails are left out, since a few wild series would raise the mean of all.
        """
        windows, distances = self._windows, LOGISTIC_QUANTILES
        ends = self._restored(windows.every, np.array([0, distances[0]]))
        means = ends[..., 0]
        reaches_floor = ends[..., 1].min(axis=1) <= windows.minima(windows.every)
        powers = np.array([track.baseline.structure.power for track in windows.tracks])
        skewed = np.flatnonzero(reaches_floor | (powers[windows.owners] != 1))
        size = max(1, VALUES_AT_ONCE // 16 // (means.shape[1] * len(distances)))
        for first in range(0, len(skewed), size):
            which = skewed[first : first + size]
            means[which] = self._restored(which, distances) @ SHARES
        return means

    def _restored(self, which: Which, distances: Array) -> Array:
        values = self._locations[which, :, None] + self._scales[which, :, None] * distances
        return self._windows.restored(which, values)
