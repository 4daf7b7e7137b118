"""Standardise columns of numbers, so that their units and offsets do not matter."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from greycells.backends.protocol import Array
from greycells.networks.operations.inputs import INPUT_CLIP
from greycells.storage.structs import Finite, Positive, Struct, require

ROUNDING = 1e-14  # of a column's magnitude; values that differ by less are one value


class Scaling(Struct, frozen=True):
    """Each column's mean and standard deviation, in float64. A constant column's spread is 1."""

    centre: list[Finite]
    spread: list[Positive]

    def __post_init__(self) -> None:
        require(0 < len(self.centre) == len(self.spread), "Each centre needs one spread")

    @classmethod
    def of(cls, values: Array) -> Self:
        """From (rows, columns), with NaN for a missing value."""
        is_known = ~np.isnan(values)
        count = np.maximum(is_known.sum(axis=0), 1)
        with np.errstate(over="ignore", invalid="ignore"):
            mean = np.where(is_known, values, 0).sum(axis=0) / count
            spread = np.sqrt(np.square(np.where(is_known, values - mean, 0)).sum(axis=0) / count)
        varies = ~is_constant(values)
        centre = np.where(varies, mean, np.fmax.reduce(values, axis=0, initial=np.nan))
        spread = np.where(varies & (spread > 0) & (spread < np.inf), spread, 1.0)
        return cls(np.where(np.isfinite(centre), centre, 0).tolist(), spread.tolist())

    def arrays(self) -> tuple[Array, Array]:
        return np.array(self.centre, np.float64), np.array(self.spread, np.float64)

    def apply(self, values: Array) -> Array:
        """In float32. A missing value becomes 0, which is its column's mean."""
        with np.errstate(over="ignore"):
            standard = (values - self.centre) / self.spread
        standard[np.isnan(standard)] = 0
        return np.clip(standard, -INPUT_CLIP, INPUT_CLIP).astype(np.float32)


def is_constant(values: Array) -> NDArray[np.bool_]:
    """For each column of (rows, columns), whether its known values differ by rounding at most."""
    low, high = (pick.reduce(values, axis=0, initial=np.nan) for pick in (np.fmin, np.fmax))
    return np.logical_not(high - low > ROUNDING * np.fmax(np.abs(low), np.abs(high)))
