"""How far to trust the network's corrections, and the quantiles of the errors that are left."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array

LEVELS = np.linspace(0.01, 0.99, 99)  # at which the errors' quantiles are kept
NORMAL = np.array([NormalDist().inv_cdf(level) for level in LEVELS])
LARGEST_LOG_SCALE = 3


class Calibration(NamedTuple):
    trust: float  # from 0 to 1; it multiplies the corrections and the log scales
    departures: Array  # of the errors' quantiles from a normal distribution's, at the `LEVELS`


def calibrate(
    outputs: Array, residuals: Array, spreads: Array, independent: float
) -> tuple[Calibration, float]:
    """From the members' mean outputs on held-out forecasts. Also returns the squared error.

    `independent` is how many of the forecasts do not overlap. The fewer, the more is left to the
    baseline and the normal distribution.
    """
    present = ~np.isnan(residuals)
    corrections, log_scales = (part[present].astype(np.float64) for part in np.hsplit(outputs, 2))
    residuals, evidence = residuals[present], independent / (independent + 10)
    best = float(corrections @ residuals) / max(float(corrections @ corrections), 1e-30)
    trust = np.clip(min(best, 1.0) * evidence, 0, 1)
    errors = residuals - trust * corrections
    scales = np.exp(trust * np.clip(log_scales, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE))
    relative = errors / spreads[present] / scales
    # Widths are taken from the data, but not a bias: that is more likely luck than lasting.
    widths = np.quantile(np.abs(relative), np.abs(2 * LEVELS - 1)) * np.sign(LEVELS - 0.5)
    return Calibration(trust, evidence * (widths - NORMAL)), float(np.mean(errors**2))


def offsets(outputs: Array, spreads: Array, departures: Array, levels: Array) -> Array:
    """(forecasts, horizon, 1 + levels): from the baseline to the forecast, and to each quantile.

    `outputs` has the calibrated corrections, and then the log scales.
    """
    corrections, log_scales = np.hsplit(outputs.astype(np.float64), 2)
    distances = np.append(0, _quantiles(levels, departures))
    return corrections[..., None] + (spreads * np.exp(log_scales))[..., None] * distances


def _quantiles(levels: Array, departures: Array) -> Array:
    """Of the errors. Beyond the outermost that is kept, they grow as a normal distribution's do."""
    normal = np.array([NormalDist().inv_cdf(level) for level in levels])
    beyond = np.maximum(np.abs(normal) / NORMAL[-1], 1)
    return np.interp(levels, LEVELS, NORMAL + departures) * beyond
