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
        known = np.ma.masked_invalid(values)
        varies, spread = ~is_constant(values), known.std(axis=0).filled(0)
        centre = np.where(varies, known.mean(axis=0).filled(0), known.max(axis=0).filled(0))
        return cls(centre.tolist(), np.where(varies & (spread > 0), spread, 1.0).tolist())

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
