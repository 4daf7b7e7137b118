"""The linear part of a forecast: a trend, seasons, known columns, and autoregression on the rest.

A network cannot extrapolate a trend, and needs many cycles to find a season that a regression
finds in two. So those are fitted first.
"""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.storage.structs import Count, Share, Struct, to_plain
from greycells.tasks.supervised.scaling import is_constant

MOST_ROWS = 50_000  # the latest, to fit on
LONGEST_LAG = 200


class Column(NamedTuple):
    """A target, and what is known of each of its steps in advance."""

    values: Array  # (time,), NaN where missing
    steps: Array  # (time,), the calendar's numbers
    phases: Array  # (time, seasons), each from 0 to 1
    known: Array  # (time, columns), standardised

    def rows(self, which: slice) -> Column:
        return Column(*(array[which] for array in self))


class Structure(Struct, frozen=True):
    power: Share  # of the Box-Cox transform: 0 is the logarithm
    differenced: bool  # whether the series wanders, and returns to no level
    trend: bool
    harmonics: tuple[Annotated[int, Meta(ge=0, le=1000)], ...]  # for each season
    lags: tuple[Annotated[int, Meta(ge=1, le=LONGEST_LAG + 1)], ...]
    level_span: Count  # residuals return to their mean over so many latest rows; with 0, to zero

    @classmethod
    def plain(cls, seasons: int) -> Structure:
        return cls(1.0, False, False, (0,) * seasons, (), 0)

    @property
    def order(self) -> int:
        """How many steps the autoregression looks back."""
        return max(self.lags, default=1) + self.differenced

    def terms(self, known: int) -> int:
        """The columns of the design matrix, with so many known columns."""
        return 1 + self.trend + 2 * sum(self.harmonics) + known

    def design(self, column: Column, origin: int) -> Array:
        angles = [
            2 * np.pi * k * column.phases[:, s]
            for s, n in enumerate(self.harmonics)
            for k in range(1, n + 1)
        ]
        time = [(column.steps - origin) / 1000] * self.trend
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return np.column_stack([np.ones(len(column.steps)), *time, *waves, column.known])


@dataclasses.dataclass(frozen=True)
class Baseline:
    structure: Structure
    origin: int
    centre: float
    scale: float
    floor: float  # the least that a transformed value may be, in units of `scale`
    coefficients: Array
    ar_weights: Array  # of the residual 1, 2, ... steps back
    noise: float  # the deviation of a one-step error
    nonnegative: bool = False  # whether its forecasts stop at zero

    def exported(self) -> dict[str, Any]:
        """As plain JSON, under the names that an ONNX file's metadata has."""
        fields = to_plain(self)
        lists = {"coefficients": self.coefficients, "memory": fields.pop("ar_weights")}
        return {**fields, **{name: array.tolist() for name, array in lists.items()}}

    @property
    def transformed_zero(self) -> float:
        """Only a positive series has a power, which keeps its forecasts positive."""
        return -self.centre / self.scale if self.structure.power == 1 else -np.inf

    def transformed(self, values: Array) -> Array:
        return _box_cox(
            np.maximum((values - self.centre) / self.scale, self.floor), self.structure.power
        )

    def restored(self, values: Array) -> Array:
        power = self.structure.power
        if power == 0:
            values = np.exp(np.minimum(values, 200))
        elif power != 1:
            values = np.maximum(power * values + 1, 0) ** (1 / power)
        return values * self.scale + self.centre

    def path(self, column: Column) -> Array:
        """The part that depends on no past value."""
        return self.structure.design(column, self.origin) @ self.coefficients

    def levels(self, residuals: Array) -> Array:
        """What the residuals return to, as it stands after each row."""
        span = self.structure.level_span
        return trailing_means(residuals, span) if span else np.zeros(len(residuals))

    def volatility(self, residuals: Array, span: int) -> Array:
        """After each row, the size of the latest one-step errors, where 1 is usual."""
        errors = np.convolve(forward_filled(residuals), [1, *-self.ar_weights])[: len(residuals)]
        excess = np.minimum((errors / self.noise) ** 2, 25) - 1
        excess[np.isnan(residuals)] = excess[: len(self.ar_weights)] = 0
        # As if there were a hundred usual rows too, so that a short span says little.
        return np.sqrt(1 + trailing_means(excess, span) * span / (span + 100))


def fit(column: Column, structure: Structure, nonnegative: bool = False) -> Baseline:
    """Of a column that has at least one value."""
    if is_constant(column.values):  # should it ever change, its latest value is the best guess
        structure = replace(structure, differenced=True, lags=(), level_span=0)
    partial_fit, residuals = fit_path(column.rows(slice(-MOST_ROWS, None)), structure)
    weights, variance, _ = fit_autoregression(residuals, structure)
    polynomial = np.zeros(max(structure.lags, default=1) + 1)
    polynomial[[0, *structure.lags]] = 1, *-weights
    if (largest := np.abs(np.roots(polynomial)).max(initial=0)) > 1:  # a forecast would explode
        polynomial /= largest ** np.arange(len(polynomial))
    if structure.differenced:
        polynomial = np.convolve(polynomial, [1, -1])
    return dataclasses.replace(
        partial_fit, ar_weights=-polynomial[1:], noise=variance**0.5, nonnegative=nonnegative
    )


def fit_known(column: Column, structure: Structure, nonnegative: bool) -> Baseline:
    """For exponential smoothing to go on from: a path of the known columns' effects alone.

    They are measured beside the structure's trend and seasons. Zero stays zero.
    """
    values, known = column.values[~np.isnan(column.values)], column.known.shape[1]
    scale = float((abs(values[0]) if is_constant(values) else values.std()) or 1.0)
    coefficients = np.zeros(1 + known)
    if known:
        whole, _ = fit_path(column.rows(slice(-MOST_ROWS, None)), replace(structure, power=1.0))
        coefficients[1:] = whole.coefficients[-known:] * whole.scale / scale
    plain, origin = Structure.plain(len(structure.harmonics)), int(column.steps[0])
    return Baseline(plain, origin, 0.0, scale, -1e300, coefficients, np.zeros(1), 1.0, nonnegative)


def fit_path(column: Column, structure: Structure) -> tuple[Baseline, Array]:
    """A baseline that has no autoregression yet, and the residuals that it leaves."""
    present = ~np.isnan(column.values)
    values = column.values[present]
    if structure.power != 1 and values.min() > 0:
        centre, scale, floor = 0.0, values.mean(), values.min() / values.mean() / 10
    else:
        structure = replace(structure, power=1.0)
        centre, floor = values.mean(), -1e300
        scale = (abs(centre) if is_constant(values) else values.std()) or 1.0
    origin, unfitted = int(column.steps[0]), np.empty(0)
    partial_fit = Baseline(
        structure, origin, float(centre), float(scale), float(floor), unfitted, unfitted, 0.0
    )

    transformed, design = partial_fit.transformed(column.values), structure.design(column, origin)
    order = int(structure.differenced)
    coefficients = _regress(*(np.diff(a[present], order, axis=0) for a in (design, transformed)))
    residuals = transformed - design @ coefficients
    return dataclasses.replace(partial_fit, coefficients=coefficients), residuals


def fit_autoregression(
    residuals: Array, structure: Structure, skipped: int = 0
) -> tuple[Array, float, Array]:
    """Each lag's weight, the variance of the one-step errors, and the rows that were scored."""
    series = forward_filled(residuals)
    if structure.differenced:
        series = np.diff(series, prepend=series[0])
    skipped = max(skipped, max(structure.lags, default=0) + 1)
    scored = np.flatnonzero(~np.isnan(residuals[skipped:])) + skipped
    past = series[scored[:, None] - np.array(structure.lags, int)]
    weights = _regress(past, series[scored])
    errors = series[scored] - past @ weights
    spare = len(errors) - len(weights)  # with almost none, the errors say nothing: assume the worst
    variance = float(errors @ errors) / spare if spare > 2 else 1.0
    return weights, max(variance, 1e-12), scored


def _regress(design: Array, wanted: Array) -> Array:
    """Least squares, with just enough ridge that a constant or repeated column does no harm."""
    gram = design.T @ design
    ridge = 1e-9 * np.diag(gram) + 1e-12
    return np.linalg.solve(gram + np.diag(ridge), design.T @ wanted)


def _box_cox(values: Array, power: float) -> Array:
    return values if power == 1 else np.log(values) if power == 0 else (values**power - 1) / power


def trailing_means(values: Array, span: int) -> Array:
    """Of the span that ends at each row, with zeros before the first."""
    sums = values.cumsum(axis=0, dtype=np.float64)
    sums[span:] -= sums[:-span].copy()
    return sums / span


def forward_filled(values: Array) -> Array:
    """Each NaN takes the value before it, and never one after; at the start, 0.

    It is for the past alone, and for values around zero: residuals and standardised columns.
    """
    if not (missing := np.isnan(values)).any():
        return values
    places = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    latest = np.maximum.accumulate(np.where(missing, 0, places), axis=0)
    return np.take_along_axis(np.where(missing, 0, values), latest, axis=0)
