"""The two baselines, each as the windows that carry its forecast on from every origin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np

from greycells.backends.protocol import Array
from greycells.forking import cached_property
from greycells.tasks.forecast.autoregression import Autoregressions
from greycells.tasks.forecast.baseline import forward_filled
from greycells.tasks.forecast.distribution import censored_logistic
from greycells.tasks.forecast.smoothing import smooth
from greycells.tasks.forecast.windows import CLIP, Projection, Windows, runs
from greycells.training.ensemble import Which

SMOOTHED_AT_ONCE = 2**16  # values, which then stay in the processor's cache
INTERMITTENT = 0.25  # the share of zeros that makes demand so (Syntetos et al., 2005)
STEADY_ROWS = 5  # without a zero, after which it no longer is, as when a product is launched
LEAST_DEVIATION = 1e-6  # of a series' own


class RegressionWindows(Windows):
    """An autoregression carries on what the trend, the seasons and the known columns leave."""

    def _prepare(self, actual: Sequence[Array]) -> None:
        framing, baselines = self.framing, [track.baseline for track in self.tracks]
        self._autoregressions = Autoregressions([b.ar_weights for b in baselines], framing.ahead)
        self.lags = self._autoregressions.lags
        residuals = list(map(forward_filled, actual))
        self.residuals, _ = self._stacked(residuals)
        levels = [b.levels(own) for b, own in zip(baselines, residuals, strict=True)]
        self._levels, _ = self._stacked(levels)
        pairs = zip(baselines, actual, strict=True)
        self._volatility, _ = self._stacked(
            [b.volatility(own, framing.lookback) for b, own in pairs], 1.0
        )
        self._absent, _ = self._stacked([self._segment_means(np.isnan(own)) for own in actual])
        noises = np.array([baseline.noise for baseline in baselines])
        spreads = noises[:, None] * self._autoregressions.deviations(framing.horizon)
        self._units = np.sqrt(np.mean(spreads**2, axis=1))
        self._spreads = spreads / self._units[:, None]

    def projection(self, which: Which) -> Projection:
        framing, origins, owners = self.framing, self.origins[which], self.owners[which]
        latest = runs(self.residuals, origins - self.lags, self.lags)
        level, units = self._levels[origins - 1, None], self._units[owners]
        expected = level + self._autoregressions.forecast(owners, latest - level)
        history = runs(self.residuals, origins - framing.lookback, framing.lookback)
        line = np.empty((len(which), framing.lookback + framing.ahead), np.float32)
        np.subtract(history, history[:, -1:], out=line[:, : framing.lookback])
        np.subtract(expected, history[:, -1:], out=line[:, framing.lookback :])
        line /= units[:, None].astype(np.float32)
        return Projection(
            medians=expected[:, : framing.horizon] + runs(self.paths, origins, framing.horizon),
            units=units,
            spreads=self._spreads[owners] * self._volatility[origins - 1, None],
            line=line.clip(-CLIP, CLIP, out=line),
            absent=self._absent.take(origins[:, None] + framing.last_rows[: framing.past]),
            extras=np.empty((len(which), framing.past + framing.future, 0), np.float32),
        )


class SmoothingWindows(Windows):
    """Exponential smoothing carries on what the known columns leave.

    That costs more than the network does, so it is done once, for all the forecasts. Take a
    `subset` where only some are needed.
    """

    def _prepare(self, actual: Sequence[Array]) -> None:
        self._zero, _ = self._stacked([track.column.values == 0 for track in self.tracks])
        self._scales = np.array([track.baseline.scale for track in self.tracks])
        self._means = np.array([track.mean for track in self.tracks]) / self._scales

    def subset(self, which: Which) -> Self:
        part = super().subset(which)
        vars(part).pop("_projection", None)
        return part

    def projection(self, which: Which) -> Projection:
        return Projection(*(part[which] for part in self._projection))

    def without_each(self, forecast: int, rows: int) -> Array:
        """(rows, horizon): the baseline's forecast if one of so many latest rows were missing."""
        which = np.full(rows, forecast)
        history = self._history(which)
        history[np.arange(rows), np.arange(-rows, 0)] = np.nan
        return self._project(which, history).medians

    @cached_property
    def _projection(self) -> Projection:
        count, width = len(self.rows), self.framing.window + self.framing.ahead
        order = np.argsort(self.rows, kind="stable")  # so that short histories go together
        whole: list[Array] = []
        for which in np.array_split(order, 1 + count * width // SMOOTHED_AT_ONCE):
            piece = self._project(which, self._history(which))
            whole = whole or [np.empty((count, *part.shape[1:]), part.dtype) for part in piece]
            for array, part in zip(whole, piece, strict=True):
                array[which] = part
        return Projection(*whole)

    def _history(self, which: Which) -> Array:
        """A window without any value goes on from the mean of its series."""
        history = runs(self.actual, self.origins[which] - self.framing.window, self.framing.window)
        is_blank = np.isnan(history).all(axis=1)
        history[is_blank, -1] = self._means[self.owners[which][is_blank]]
        return history

    def _project(self, which: Which, history: Array) -> Projection:
        framing, origins, owners = self.framing, self.origins[which], self.owners[which]
        window, horizon, missing = framing.window, framing.horizon, np.isnan(history)
        count = np.maximum(window - missing.sum(axis=1), 1)
        is_zero = runs(self._zero, origins - window, window) & (self.minima(which) == 0)[:, None]
        zeros = is_zero.sum(axis=1) / count
        intermittent = (zeros >= INTERMITTENT) & is_zero[:, -STEADY_ROWS:].any(axis=1)
        adjusted, seasonal, deviations, alphas = smooth(
            history, framing.periods, framing.ahead, intermittent
        )

        means = (adjusted + seasonal)[:, window:][:, :horizon] + runs(self.paths, origins, horizon)
        # A count that has not changed yet may still do so, about once in as many rows again.
        least = self.counts[owners] / self._scales[owners] / np.sqrt(count) + LEAST_DEVIATION
        medians, scales = means.copy(), np.maximum(deviations[:, :horizon], least[:, None])
        has_zeros = zeros > 0
        medians[has_zeros], scales[has_zeros] = censored_logistic(
            means[has_zeros], scales[has_zeros]
        )
        units = np.sqrt(np.mean(scales**2, axis=1))

        read, level = slice(window - framing.lookback, None), adjusted[:, window]
        line = np.nan_to_num(adjusted[:, read] - level[:, None]) / units[:, None]
        seasons = np.arcsinh(seasonal[:, read] / units[:, None])
        seasons = seasons.reshape(len(which), -1, framing.segment)
        context = np.column_stack([units / (units + np.abs(level)), zeros, alphas])
        context = context[:, None].repeat(seasons.shape[1], axis=1)
        absent = missing[:, read].reshape(len(which), framing.past, framing.segment)
        return Projection(
            medians=medians,
            units=units,
            spreads=(scales / units[:, None]).astype(np.float32),
            line=line.clip(-CLIP, CLIP).astype(np.float32),
            absent=absent.mean(axis=2, dtype=np.float32),
            extras=np.concatenate([seasons, context], axis=2, dtype=np.float32),
        )
