"""Seasonal adjustment of many windows at once, by classical decomposition."""

from collections.abc import Sequence

import numpy as np

from greycells.backends.protocol import Array

DISCOUNTS = np.array([1.0, 0.8, 0.6, 0.35, 0.1])  # of a cycle's weight, for each cycle of its age
MOST_EVIDENCE = 20  # errors; neighbouring ones are too alike for more to count
SHRINKAGE = 1.75  # times what independent noise would call for, for the same reason
TINY = 1e-30


def seasonal_indices(history: Array, periods: Sequence[int], ahead: int, relative: Array) -> Array:
    """(windows, time + ahead), from (windows, time) with NaN where a value is missing.

    They are added to the adjusted values. In the windows that are `relative`, which must be
    positive, the adjusted values are multiplied by their exponentials instead.
    """
    values = np.log(history, out=history.copy(), where=relative[:, None])
    time = history.shape[1]
    indices = np.zeros((len(history), time + ahead))
    for period in periods:
        rest = values - indices[:, :time]
        cycle = _cycle(rest - _moving_average(rest, period), period)
        indices += cycle[:, np.arange(-time, ahead) % period]
    return indices


def _moving_average(values: Array, period: int) -> Array:
    """Centred, over one period. It goes on in a straight line where the period would overrun."""
    time, half = values.shape[1], period // 2
    steps, present = np.arange(time), ~np.isnan(values)
    latest = np.maximum.accumulate(np.where(present, steps, 0), axis=1)
    filled = np.nan_to_num(np.take_along_axis(values, latest, axis=1))
    sums = np.pad(filled.cumsum(axis=1), ((0, 0), (1, 0)))
    means = (sums[:, period:] - sums[:, :-period]) / period
    if period % 2 == 0:
        means = (means[:, 1:] + means[:, :-1]) / 2
    last = means.shape[1] - 1
    first = np.minimum(present.argmax(axis=1), last)[:, None]
    slope = (means[:, -1:] - np.take_along_axis(means, first, 1)) / np.maximum(last - first, 1)
    nearest = np.clip(steps - half, first, last)
    return np.take_along_axis(means, nearest, axis=1) + slope * (steps - half - nearest)


def _cycle(detrended: Array, period: int) -> Array:
    """(windows, period): the next cycle, as a mean of the earlier ones that favours the latest.

    Each discount is weighed by how well it foretold each cycle from those before. The result is
    shrunk by the share of it that noise would explain, as James and Stein's estimator is. And it
    is at most twice the size of what has repeated, or a late jump would pass for a season.
    """
    padded = np.pad(detrended, ((0, 0), (-detrended.shape[1] % period, 0)), constant_values=np.nan)
    cycles = padded.reshape(len(padded), -1, period).swapaxes(0, 1).astype(np.float32)
    discounts = DISCOUNTS.astype(np.float32)[:, None, None]
    means = np.zeros((len(DISCOUNTS), *cycles.shape[1:]), np.float32)
    weights, squares = np.zeros_like(means), np.zeros(means.shape[:2])
    products = np.zeros_like(squares)
    seen = np.zeros(cycles.shape[1:], np.float32)
    for cycle in cycles:
        present, values = ~np.isnan(cycle), np.nan_to_num(cycle)
        errors = (values - means) * present
        products += np.einsum("dwp,wp->dw", means, values)
        squares += np.einsum("dwp,dwp,wp->dw", errors, errors, seen > 0)
        weights = discounts * weights + present
        means += errors / np.maximum(weights, 1)
        seen += present
    scored = np.maximum(seen - 1, 0).sum(axis=1)
    shares = likelihood_weights(squares, np.minimum(scored, MOST_EVIDENCE))
    mean = np.einsum("dw,dwp->wp", shares, means)
    mean -= mean.mean(axis=1, keepdims=True)
    count = np.maximum(seen.mean(axis=1), 1)
    noise = squares.min(axis=0) / np.maximum(scored, 1) / (count + 1)
    power = np.mean(mean**2, axis=1) + TINY
    repeated = np.maximum((shares * products).sum(axis=0), 0) / np.maximum(scored, 1)
    kept = np.clip(1 - SHRINKAGE * noise / power, 0, 2 * np.sqrt(repeated / power))
    return mean * (kept * (scored >= 0.75 * period))[:, None]


def likelihood_weights(squares: Array, count: Array) -> Array:
    """(models, windows): each model's share, from its sum of so many squared errors."""
    likelihoods = ((squares.min(axis=0) + TINY) / (squares + TINY)) ** (count / 2)
    return likelihoods / likelihoods.sum(axis=0)
