"""The distribution of a forecast: a location and a scale, censored where a series has a floor.

All that would fall below zero is zero, as in a Tobit model. So one family serves smooth series and
intermittent demand, whose location is negative when most of its steps sell nothing.
"""

from statistics import NormalDist

import numpy as np

from greycells.backends.protocol import Array

LEVELS = np.linspace(0.01, 0.99, 99)  # at which the errors' quantiles are kept
SHARES = np.r_[0.015, [0.01] * 97, 0.015]  # of the probability that lies nearest to each level
NORMAL = np.array([NormalDist().inv_cdf(level) for level in LEVELS])
LOGISTIC = 0.583  # the scale of the logistic distribution whose 80% interval is the normal's
LOGISTIC_QUANTILES = LOGISTIC * np.log(LEVELS / (1 - LEVELS))

_LOCATIONS = np.linspace(4, -1.5, 56)  # of that distribution, censored at zero
_CENSORED = np.maximum(_LOCATIONS[:, None] + LOGISTIC_QUANTILES, 0)
_MEANS = _CENSORED @ SHARES
_VARIATIONS = np.sqrt(_CENSORED**2 @ SHARES - _MEANS**2) / _MEANS


def censored_logistic(means: Array, deviations: Array) -> tuple[Array, Array]:
    """The location and the scale that give these moments once negative values are set to zero."""
    means = np.maximum(means, 1e-9 * deviations)
    variations = np.clip(deviations / means, None, _VARIATIONS[-1])
    is_censored = variations > _VARIATIONS[0]
    scales = np.maximum(means / np.interp(variations, _VARIATIONS, _MEANS), deviations)
    locations = scales * np.interp(variations, _VARIATIONS, _LOCATIONS)
    return np.where(is_censored, locations, means), np.where(is_censored, scales, deviations)


def crps(errors: Array, floors: Array, scales: Array) -> Array:
    """The continuous ranked probability score of a censored logistic distribution.

    `errors` and `floors` are measured from its location, and `scales` are those of a normal one.
    """
    scales = LOGISTIC * scales
    z, low = np.abs(errors / scales), floors / scales
    tail = np.exp(-np.abs(low))
    below = np.maximum(low, 0) + np.log1p(tail) - np.where(low > 0, 1, tail) / (1 + tail)
    return scales * (z + 2 * np.log1p(np.exp(-z)) - 1 - below)


def quantiles(levels: Array, departures: Array) -> Array:
    """Of the errors. Beyond the outermost that is kept, they grow as a normal distribution's do."""
    normal = np.array([NormalDist().inv_cdf(level) for level in levels])
    beyond = np.maximum(np.abs(normal) / NORMAL[-1], 1)
    return np.interp(levels, LEVELS, NORMAL + departures) * beyond
