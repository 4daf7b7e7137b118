"""Run many autoregressions forward, in memory that grows with the lags plus the horizon."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from greycells.backends.protocol import Array


class Autoregressions:
    """Each of `weights` has the weight of the value 1, 2, ... steps back.

    The past reaches a forecast only through its first `lags` steps, as an impulse at each. So a
    forecast is those impulses convolved with the impulse response.
    """

    def __init__(self, weights: Sequence[Array], steps: int) -> None:
        self.lags = lags = max(map(len, weights))
        self._reach = min(lags, steps)
        self._weights = np.zeros((len(weights), lags + self._reach - 1))
        for row, own in zip(self._weights, weights, strict=True):
            row[: len(own)] = own
        oldest_first = self._weights[:, :lags][:, ::-1].copy()
        self._response = response = np.zeros((len(weights), lags + steps))  # zeros, then step 0 on
        response[:, lags] = 1
        for step in range(1, steps):
            response[:, lags + step] = np.vecdot(oldest_first, response[:, step : lags + step])

    def deviations(self, horizon: int) -> Array:
        """(models, horizon): of the error at each distance, where that of one step is 1."""
        return np.sqrt(np.cumsum(self._response[:, self.lags : self.lags + horizon] ** 2, axis=1))

    def forecast(self, models: Array, latest: Array) -> Array:
        """(forecasts, steps), from each one's model and its (forecasts, lags) last values."""
        weights = sliding_window_view(self._weights[models], self.lags, axis=1)
        impulses = np.einsum("bkl,bl->bk", weights, latest[:, ::-1].copy())
        response = self._response[models, self.lags + 1 - self._reach :]
        shifted = sliding_window_view(response, self._reach, axis=1)
        return np.einsum("bhk,bk->bh", shifted, impulses[:, ::-1].copy())
