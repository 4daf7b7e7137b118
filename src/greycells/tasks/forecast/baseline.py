"""The linear part of a forecast: a trend, seasons, known columns, and autoregression on the rest.

A network cannot extrapolate a trend, and needs many cycles to find a season that a regression
finds in two. So those are fitted first, and the simplest structure that explains the series is
chosen by the Bayesian information criterion.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array

MOST_ROWS = 50_000  # the latest, to fit on
LONGEST_LAG = 200
HARMONICS = (0, 1, 2, 3, 4, 6, 12)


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
        if power != 1:
            values = (
                np.exp(np.minimum(values, 200))
                if power == 0
                else np.maximum(power * values + 1, 0) ** (1 / power)
            )
        return values * self.scale + self.centre

    def path(self, column: Column) -> Array:
        """The part that depends on no past value."""
        return self.structure.design(column, self.origin) @ self.coefficients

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
    return _fitted(column.rows(slice(-MOST_ROWS, None)), structure, 0, stable=True)[0]


def choose(columns: Sequence[Column], seasons: Sequence[int], horizon: int) -> Structure:
    """One structure for a target in all its series, improved a part at a time."""
    columns = [column.rows(slice(-10_000, None)) for column in columns]
    rows = min(len(column.values) for column in columns)
    positive = all(np.nanmin(column.values) > 0 for column in columns)
    lags = [tuple(range(1, n + 1)) for n in (0, 1, 2, 3, 5, 8, 12) if 6 * n <= rows]
    for season in (s for s in seasons if s < LONGEST_LAG and 4 * s <= rows):
        lags += [tuple(sorted({*range(1, n + 1), season, season + 1})) for n in (1, 2, 5)]
        lags += [tuple(range(1, n * season + 2)) for n in (1, 2) if n * season < min(64, rows / 20)]
    skipped = (
        max(max(option, default=0) for option in lags) + 1
    )  # so all are scored on the same rows
    scores: dict[Structure, float] = {}

    def score(structure: Structure) -> float:
        if structure not in scores:
            scores[structure] = sum(_fitted(column, structure, skipped)[1] for column in columns)
        return scores[structure]

    def variations(part: int, s: Structure) -> Iterator[Structure]:
        if part < len(seasons):
            for count in HARMONICS:
                if count == 0 or (2 * count <= seasons[part] and 2 * seasons[part] <= rows):
                    yield replace(
                        s, harmonics=(*s.harmonics[:part], count, *s.harmonics[part + 1 :])
                    )
        elif part == len(seasons):
            yield from (
                replace(s, power=power) for power in ((1.0, 0.5, 0.0) if positive else (1.0,))
            )
        else:
            for differenced, trend in ((False, False), (False, True), (True, False), (True, True)):
                yield from (replace(s, differenced=differenced, trend=trend, lags=n) for n in lags)

    best = Structure(trend=True, harmonics=(0,) * len(seasons), lags=lags[min(2, len(lags) - 1)])
    for part in [*range(len(seasons) + 2)] * 2:
        best = min(variations(part, best), key=score)
    if rows < 20 * horizon:
        return best

    # One-step errors cannot tell a level that drifts from a trend, or from one that holds. Where
    # there are rows to spare, forecasts over the whole horizon may overrule them. A trend, which
    # does the most harm if it is wrong, must win clearly.
    def error(structure: Structure) -> float:
        mean = sum(_backtest(column, structure, horizon) for column in columns)
        return mean * (1.05 if structure.trend else 0.95 if structure == best else 1)

    plainer = [s for s in variations(len(seasons) + 1, best) if not s.trend]
    rivals = (min((s for s in plainer if s.differenced == d), key=score) for d in (False, True))
    return min([best, *rivals], key=error)


def _backtest(column: Column, structure: Structure, horizon: int) -> float:
    """The squared error over the last third, as a share of the variance, if fitted on the rest."""
    rows = len(column.values)
    earlier = column.rows(slice(2 * rows // 3))
    if np.isnan(earlier.values).all():
        return 0.0
    baseline = fit(earlier, structure)
    path = baseline.path(column)
    residuals = filled(baseline.transformed(column.values) - path)
    origins = np.linspace(2 * rows // 3, rows - horizon, 200).astype(int)[:, None]
    latest, ahead = (
        residuals[origins + np.arange(-len(baseline.memory), 0)],
        origins + np.arange(horizon),
    )
    errors = (
        baseline.restored(path[ahead] + latest @ baseline.propagation(horizon).T)
        - column.values[ahead]
    )
    return float(np.nansum(errors**2) / errors.size / (np.nanvar(column.values) or 1))


def _fitted(
    column: Column, structure: Structure, skipped: int, stable: bool = False
) -> tuple[Baseline, float]:
    """The baseline, and its information criterion over the rows after those skipped."""
    values, present = column.values, ~np.isnan(column.values)
    if structure.power != 1 and values[present].min() <= 0:
        structure = replace(structure, power=1.0)
    if structure.power == 1:
        centre, scale, floor = values[present].mean(), values[present].std() or 1.0, -1e300
    else:
        centre, scale = 0.0, values[present].mean()
        floor = values[present].min() / scale / 10
    relative = (values - centre) / scale
    z, design = _box_cox(relative, structure.power), structure.design(column, int(column.steps[0]))
    if structure.differenced:
        coefficients = _regress(np.diff(design[present], axis=0), np.diff(z[present]))
    else:
        coefficients = _regress(design[present], z[present])

    residuals = filled(z - design @ coefficients)
    series = np.diff(residuals, prepend=residuals[0]) if structure.differenced else residuals
    skipped = max(skipped, max(structure.lags, default=0) + 1)
    scored = np.flatnonzero(present[skipped:]) + skipped
    past = series[scored[:, None] - np.array(structure.lags, int)]
    weights = _regress(past, series[scored])
    errors = series[scored] - past @ weights
    variance = max(float(errors @ errors) / max(len(errors) - len(weights), 1), 1e-12)

    polynomial = np.zeros(max(structure.lags, default=1) + 1)
    polynomial[[0, *structure.lags]] = 1, *-weights
    if stable and (largest := np.abs(np.roots(polynomial)).max(initial=0)) > 1:
        polynomial /= largest ** np.arange(len(polynomial))
    memory = -(np.convolve(polynomial, [1, -1]) if structure.differenced else polynomial)[1:]

    stretch = (
        0.0 if structure.power == 1 else (structure.power - 1) * np.log(relative[scored]).sum()
    )
    unknowns = len(weights) + design.shape[1] - structure.differenced + (structure.power != 1)
    criterion = (
        len(errors) * np.log(variance * scale**2) - 2 * stretch + unknowns * np.log(len(errors) + 1)
    )
    numbers = (float(centre), float(scale), float(floor))
    baseline = Baseline(
        structure,
        int(column.steps[0]),
        *numbers,
        coefficients.tolist(),
        memory.tolist(),
        variance**0.5,
    )
    return baseline, float(criterion)


def _regress(design: Array, wanted: Array) -> Array:
    """Least squares, with just enough ridge that a constant or repeated column does no harm."""
    gram = design.T @ design
    ridge = 1e-9 * np.diag(gram) + 1e-12
    return np.linalg.solve(gram + np.diag(ridge), design.T @ wanted)


def _box_cox(values: Array, power: float) -> Array:
    return values if power == 1 else np.log(values) if power == 0 else (values**power - 1) / power


def filled(values: Array) -> Array:
    """Each NaN takes the value before it, and never one after; at the start, 0."""
    places = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    latest = np.maximum.accumulate(np.where(np.isnan(values), 0, places), axis=0)
    return np.nan_to_num(np.take_along_axis(values, latest, axis=0))


def strongest_period(values: Array) -> int | None:
    """For a series without dates: the lag at which its changes clearly repeat, if there is one."""
    changes = np.diff(filled(values[-MOST_ROWS:] - np.nanmean(values)))
    longest = len(changes) // 4
    if longest < 4 or not changes.any():
        return None
    power = np.abs(np.fft.rfft(changes - changes.mean(), 2 * len(changes))) ** 2
    likeness = np.fft.irfft(power)[: longest + 1]
    likeness /= max(likeness[0], 1e-300)
    peaks = 2 + np.flatnonzero((likeness[2:-1] > likeness[1:-2]) & (likeness[2:-1] >= likeness[3:]))
    strong = peaks[likeness[peaks] > max(0.3, 0.9 * likeness[peaks].max(initial=0))]
    return int(strong[0]) if len(strong) else None
