"""Exponential smoothing of many windows at once: the mean of the Theta method and a damped trend.

A forecast is a function of its window alone, and nothing is fitted to the rows that follow. So the
errors that the network learns from, and that size the intervals, are those of real forecasts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.tasks.forecast.seasonality import likelihood_weights, seasonal_indices

SMOOTHED_ROWS = 128  # the latest; earlier ones serve the seasons alone
ALPHAS = (0.05, 0.15, 0.3, 0.5, 0.75, 1.0)  # the share of an error that the level takes
INTERMITTENT_ALPHA = 0.2  # at most, or one large order would pass for a new level
ERROR_DISCOUNT = 0.97  # for each row, so that the intervals follow the latest errors


class Family(NamedTuple):
    """Models that are averaged by their likelihood: each of the `ALPHAS` with each of `betas`."""

    betas: tuple[float, ...]  # the share of the level's change that the trend takes
    damping: float  # of the trend, at each step
    drift: float  # the share of the window's slope that is never damped
    start: float  # the share of it that the trend begins with


THETA = Family(betas=(0.0,), damping=0.0, drift=0.75, start=0.0)
DAMPED = Family(betas=(0.03, 0.3), damping=0.85, drift=0.4, start=0.6)


class Smoothed(NamedTuple):
    """The first two are (windows, time + ahead): the history, and then its expected sequel."""

    adjusted: Array  # without the seasons
    seasonal: Array  # what the seasons add to that
    deviations: Array  # (windows, ahead), of the errors
    alphas: Array  # (windows,)


def smooth(history: Array, periods: Sequence[int], ahead: int, intermittent: Array) -> Smoothed:
    """From (windows, time), with NaN where a value is missing, and which are `intermittent`.

    The seasons of a positive window multiply its level, and any other's are added to it.
    An intermittent window has no trend.
    """
    time = history.shape[1]
    relative = np.fmin.reduce(history, axis=1) > 0
    indices = seasonal_indices(history, periods, ahead, relative)
    factors, terms = np.exp(indices * relative[:, None]), indices * ~relative[:, None]
    adjusted = (history - terms[:, :time]) / factors[:, :time]

    recent = _latest_present(adjusted)
    theta, damped = (_fit(recent, family, ~intermittent, ahead) for family in (THETA, DAMPED))
    expected, variances, alphas = ((a + b) / 2 for a, b in zip(theta, damped, strict=True))
    adjusted = np.hstack([adjusted, expected])
    seasonal = np.nan_to_num(adjusted * (factors - 1) + terms)
    return Smoothed(adjusted, seasonal, np.sqrt(variances) * factors[:, time:], alphas)


def _latest_present(values: Array) -> Array:
    """The `SMOOTHED_ROWS` that end at each window's last value, or as many as any window has."""
    present = ~np.isnan(values)
    stops = values.shape[1] - present[:, ::-1].argmax(axis=1)
    rows = stops[:, None] + np.arange(-min(SMOOTHED_ROWS, values.shape[1]), 0)
    latest = np.where(rows < 0, np.nan, np.take_along_axis(values, rows, axis=1))
    return latest[:, (~np.isnan(latest)).any(axis=0).argmax() :]


def _fit(values: Array, family: Family, has_trend: Array, ahead: int) -> tuple[Array, Array, Array]:
    """The forecast and its variance, both (windows, ahead), and the mean alpha."""
    alphas, betas = (grid.reshape(-1, 1) for grid in np.meshgrid(ALPHAS, family.betas))
    alphas = np.where(has_trend, alphas, np.minimum(alphas, INTERMITTENT_ALPHA))
    present, slope = ~np.isnan(values), _slope(values) * has_trend
    drift, gains = family.drift * slope, alphas * betas * has_trend
    level, trend, squares, recent = np.zeros((4, len(alphas), len(values)))
    count, weight = np.zeros((2, len(values)))
    for value, is_present in zip(np.nan_to_num(values).T.copy(), present.T.copy(), strict=True):
        begun = count > 0
        count += is_present
        level += (trend + drift) * begun
        errors = (value - level) * is_present
        level += np.maximum(alphas, 1 / np.maximum(count, 1)) * errors  # at first, a plain mean
        trend = np.where(begun, family.damping * trend + gains * errors, family.start * slope)
        errors *= errors * begun
        squares += errors
        recent = ERROR_DISCOUNT * recent + errors
        weight = ERROR_DISCOUNT * weight + (begun & is_present)

    shares = likelihood_weights(squares, count)
    level, trend, recent, alpha = ((shares * own).sum(0) for own in (level, trend, recent, alphas))
    steps = np.arange(1, ahead + 1)
    damped = np.cumsum(family.damping ** (steps - 1))
    forecast = level[:, None] + trend[:, None] * damped + drift[:, None] * steps
    # With almost no errors to go by, assume the worst: values are in standard deviations.
    variance = np.where(count > 3, recent / np.maximum(weight, 1), 1)
    # The level wanders, and the slope was measured on only so many rows.
    growth = 1 + alpha[:, None] ** 2 * (steps - 1 + steps**2 / np.maximum(count, 1)[:, None])
    return forecast, variance[:, None] * growth, alpha


def _slope(values: Array) -> Array:
    """Of each window's least-squares line."""
    present = ~np.isnan(values)
    count = np.maximum(present.sum(axis=1, keepdims=True), 1)
    steps = np.arange(values.shape[1]) * present
    steps = (steps - steps.sum(axis=1, keepdims=True) / count) * present
    changes = np.nan_to_num(values - values[:, -1:])
    return np.vecdot(steps, changes) / np.maximum(np.vecdot(steps, steps), 1)
