"""How far to trust the network's corrections, and the quantiles of the errors that are left."""

from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.tasks.forecast.distribution import LEVELS, LOGISTIC, NORMAL, crps
from greycells.tasks.forecast.windows import Truth

LARGEST_LOG_SCALE = 3
TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_GOLDEN = (5**0.5 - 1) / 2  # its multiples fill the unit interval evenly


class Calibration(NamedTuple):
    trust: float  # from 0 to 1; it multiplies the corrections and the log scales
    departures: Array  # of the errors' quantiles from a normal distribution's, at the `LEVELS`


class Evidence(NamedTuple):
    """Each is from 0 to 1. What is lacking is left to the normal distribution and the baseline."""

    of_errors: float
    of_network: float


def calibrate(outputs: Array, truth: Truth, evidence: Evidence) -> tuple[Calibration, float]:
    """From the members' mean outputs on held-out forecasts. Also returns their CRPS."""
    present = ~np.isnan(truth.residuals)
    corrections, log_scales = (part[present] for part in np.hsplit(outputs, 2))
    log_scales = log_scales.clip(-LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
    residuals, floors, spreads = (part[present] for part in truth)

    def trusting(trust: float) -> tuple[Array, Array, Array]:
        location = trust * corrections
        return residuals - location, floors - location, spreads * np.exp(trust * log_scales)

    trust = evidence.of_network * min(TRUSTS, key=lambda trust: crps(*trusting(trust)).mean())
    errors, lows, scales = trusting(trust)
    relative = np.where(errors > lows, errors / scales, _below(lows / scales))
    # Widths are taken from the data, but not a bias: that is more likely luck than lasting.
    widths = np.quantile(np.abs(relative), np.abs(2 * LEVELS - 1)) * np.sign(LEVELS - 0.5)
    loss = float(crps(errors, lows, scales).mean())
    return Calibration(trust, evidence.of_errors * (widths - NORMAL)), loss


def _below(floors: Array) -> Array:
    """A truth at its floor says only that the error was at most that. These are such errors."""
    evenly = (np.arange(1, len(floors) + 1) * _GOLDEN) % 1
    levels = evenly / (1 + np.exp(-floors.clip(-20, 20) / LOGISTIC))
    return LOGISTIC * np.log(levels / (1 - levels))
