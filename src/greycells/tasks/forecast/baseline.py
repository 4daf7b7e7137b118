"""The linear part of a forecast: a trend, seasons, known columns, and autoregression on the rest.

A network cannot extrapolate a trend, and needs many cycles to find a season that a regression
finds in two. So those are fitted first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array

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


@dataclass(frozen=True)
class Structure:
    power: float = 1.0  # of the Box-Cox transform: 0 is the logarithm
    differenced: bool = False  # whether the series wanders, and returns to no level
    trend: bool = False
    harmonics: tuple[int, ...] = ()  # for each season
    lags: tuple[int, ...] = (1, 2)
    level_span: int = 0  # residuals return to their mean over so many latest rows; with 0, to zero

    def design(self, column: Column, origin: int) -> Array:
        angles = [
            2 * np.pi * k * column.phases[:, s]
            for s, n in enumerate(self.harmonics)
            for k in range(1, n + 1)
        ]
        time = [(column.steps - origin) / 1000] * self.trend
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return np.column_stack([np.ones(len(column.steps)), *time, *waves, column.known])


@dataclass(frozen=True)
class Baseline:
    structure: Structure
    origin: int
    centre: float
    scale: float
    floor: float  # the least that a transformed value may be, in units of `scale`
    coefficients: Sequence[float]
    memory: Sequence[float]  # the weight of the residual 1, 2, ... steps back
    noise: float  # the deviation of a one-step error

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

    def unrest(self, residuals: Array, span: int) -> Array:
        """After each row, the size of the latest one-step errors, where 1 is usual."""
        errors = np.convolve(filled(residuals), [1, *-np.array(self.memory)])[: len(residuals)]
        excess = np.minimum((errors / self.noise) ** 2, 25) - 1
        excess[np.isnan(residuals)] = excess[: len(self.memory)] = 0
        # As if there were a hundred usual rows too, so that a short span says little.
        return np.sqrt(1 + trailing_means(excess, span) * span / (span + 100))

    def propagation(self, horizon: int) -> Array:
        """(horizon, lags): each coming residual as a sum of the latest ones, oldest first."""
        lags, memory = len(self.memory), np.array(self.memory[::-1])
        rows = np.vstack([np.eye(lags), np.zeros((horizon, lags))])
        for step in range(horizon):
            rows[lags + step] = memory @ rows[step : lags + step]
        return rows[lags:]

    def spread(self, horizon: int) -> Array:
        """The deviation of the error at each distance."""
        response = np.append(1, self.propagation(horizon - 1)[:, -1])
        return self.noise * np.sqrt(np.cumsum(response**2))


def fit(column: Column, structure: Structure) -> Baseline:
    """Of a column that has at least one value."""
    draft, residuals = fit_path(column.rows(slice(-MOST_ROWS, None)), structure)
    weights, variance, _ = fit_memory(residuals, structure)
    polynomial = np.zeros(max(structure.lags, default=1) + 1)
    polynomial[[0, *structure.lags]] = 1, *-weights
    if (largest := np.abs(np.roots(polynomial)).max(initial=0)) > 1:  # a forecast would explode
        polynomial /= largest ** np.arange(len(polynomial))
    if structure.differenced:
        polynomial = np.convolve(polynomial, [1, -1])
    return replace(draft, memory=(-polynomial[1:]).tolist(), noise=variance**0.5)


def fit_path(column: Column, structure: Structure) -> tuple[Baseline, Array]:
    """A baseline that has no memory yet, and the residuals that it leaves."""
    present = ~np.isnan(column.values)
    values = column.values[present]
    if structure.power != 1 and values.min() > 0:
        centre, scale, floor = 0.0, values.mean(), values.min() / values.mean() / 10
    else:
        structure = replace(structure, power=1.0)
        centre, scale, floor = values.mean(), values.std() or abs(values.mean()) or 1.0, -1e300
    origin = int(column.steps[0])
    draft = Baseline(structure, origin, float(centre), float(scale), float(floor), (), (), 0.0)

    transformed, design = draft.transformed(column.values), structure.design(column, origin)
    order = int(structure.differenced)
    coefficients = _regress(*(np.diff(a[present], order, axis=0) for a in (design, transformed)))
    return replace(draft, coefficients=coefficients.tolist()), transformed - design @ coefficients


def fit_memory(
    residuals: Array, structure: Structure, skipped: int = 0
) -> tuple[Array, float, Array]:
    """Each lag's weight, the variance of the one-step errors, and the rows that were scored."""
    series = filled(residuals)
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


def filled(values: Array) -> Array:
    """Each NaN takes the value before it, and never one after; at the start, 0."""
    places = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, places), axis=0)
    return np.nan_to_num(np.take_along_axis(values, latest, axis=0))
