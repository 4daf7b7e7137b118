"""Choose the simplest structure that explains a target, in all of its series."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.tasks.forecast.autoregression import Autoregressions
from greycells.tasks.forecast.baseline import (
    LONGEST_LAG,
    MOST_ROWS,
    Baseline,
    Column,
    Structure,
    fit,
    fit_autoregression,
    fit_path,
    forward_filled,
)

HARMONICS = (0, 1, 2, 3, 4, 6, 12)
POWERS = (1.0, 0.5, 0.0)
LATEST = 10_000  # rows to choose on


def choose(columns: Sequence[Column], seasons: Sequence[int], horizon: int) -> Structure:
    """Improve one part at a time, by the Bayesian information criterion."""
    columns = [column.rows(slice(-LATEST, None)) for column in columns]
    rows = min(len(column.values) for column in columns)
    powers = POWERS if all(np.nanmin(column.values) > 0 for column in columns) else POWERS[:1]
    lag_choices = _lag_choices(rows, seasons)
    skipped = 1 + max(max(lags, default=0) for lags in lag_choices)  # so all score the same rows

    @cache
    def paths(structure: Structure) -> list[tuple[Baseline, Array]]:
        return [fit_path(column, structure) for column in columns]

    @cache
    def criterion(structure: Structure) -> float:
        fits = zip(columns, paths(replace(structure, lags=())), strict=True)
        return sum(_criterion(column, structure, *path, skipped) for column, path in fits)

    def dynamics(start: Structure) -> list[Structure]:
        choices = product((False, True), (False, True), lag_choices)
        return [replace(start, differenced=d, trend=t, lags=lags) for d, t, lags in choices]

    # Over a long history a level seldom stays put, and a long mean costs little if it does.
    span = min(rows // 12, 1_000) if rows >= 2_000 else 0
    best = Structure(1.0, False, True, (0,) * len(seasons), lag_choices[:3][-1], span)
    for _ in range(2):
        for index, season in enumerate(seasons):
            counts = [n for n in HARMONICS if 2 * n <= season and (n == 0 or 2 * season <= rows)]
            choices = ((*best.harmonics[:index], n, *best.harmonics[index + 1 :]) for n in counts)
            best = min([replace(best, harmonics=choice) for choice in choices], key=criterion)
        best = min([replace(best, power=power) for power in powers], key=criterion)
        best = min(dynamics(best), key=criterion)
    if rows < max(20 * horizon, 1_000):
        return best

    # One-step errors cannot tell a level that drifts from a trend, or from one that holds. Where
    # there are rows to spare, forecasts over the whole horizon may overrule them. A trend, which
    # does the most harm if it is wrong, must win clearly.
    def error(structure: Structure) -> float:
        penalty = 1.05 if structure.trend else 0.95 if structure == best else 1
        return penalty * sum(_backtest(column, structure, horizon) for column in columns)

    flat = [structure for structure in dynamics(best) if not structure.trend]
    rivals = (min((s for s in flat if s.differenced == d), key=criterion) for d in (False, True))
    return min([best, *rivals], key=error)


def _lag_choices(rows: int, seasons: Sequence[int]) -> list[tuple[int, ...]]:
    def up_to(lag: int) -> tuple[int, ...]:
        return tuple(range(1, lag + 1))

    choices = [up_to(n) for n in (0, 1, 2, 3, 5, 8, 12) if 6 * n <= rows]
    for season in (s for s in seasons if s < LONGEST_LAG and 4 * s <= rows):
        choices += [tuple(sorted({*up_to(n), season, season + 1})) for n in (1, 2, 5)]
        choices += [up_to(n * season + 1) for n in (1, 2) if n * season < min(64, rows / 20)]
    return choices


def _criterion(
    column: Column, structure: Structure, partial_fit: Baseline, residuals: Array, skipped: int
) -> float:
    """In the column's own units, so that transforms can be compared."""
    weights, variance, scored = fit_autoregression(residuals, structure, skipped)
    unknowns = len(weights) + len(partial_fit.coefficients) - structure.differenced
    deviance = len(scored) * np.log(variance * partial_fit.scale**2)
    if structure.power != 1:
        unknowns += 1
        deviance -= (
            2 * (structure.power - 1) * np.log(column.values[scored] / partial_fit.scale).sum()
        )
    return float(deviance + unknowns * np.log(len(scored) + 1))


def _backtest(column: Column, structure: Structure, horizon: int) -> float:
    """The squared error over the last third, as a share of the variance, if fitted on the rest."""
    rows = len(column.values)
    earlier = column.rows(slice(2 * rows // 3))
    if np.isnan(earlier.values).all():
        return 0.0
    baseline = fit(earlier, structure)
    path = baseline.path(column)
    residuals = forward_filled(baseline.transformed(column.values) - path)
    origins = np.linspace(2 * rows // 3, rows - horizon, 200).astype(int)[:, None]
    latest = residuals[origins + np.arange(-len(baseline.ar_weights), 0)]
    ahead = origins + np.arange(horizon)
    level = baseline.levels(residuals)[origins - 1]
    autoregression = Autoregressions([baseline.ar_weights], horizon)
    expected = level + autoregression.forecast(np.zeros(len(origins), int), latest - level)
    forecasts = baseline.restored(path[ahead] + expected)
    errors = forecasts - column.values[ahead]
    return float(np.nansum(errors**2) / errors.size / (np.nanvar(column.values) or 1))


def strongest_period(values: Array) -> int | None:
    """For a series without dates: the lag at which its changes clearly repeat, if there is one."""
    changes = np.diff(forward_filled(values[-MOST_ROWS:] - np.nanmean(values)))
    longest = len(changes) // 4
    if longest < 4 or not changes.any():
        return None
    power = np.abs(np.fft.rfft(changes - changes.mean(), 2 * len(changes))) ** 2
    acf = np.fft.irfft(power)[: longest + 1]  # the autocorrelation at each lag
    acf /= max(acf[0], 1e-300)
    peaks = 2 + np.flatnonzero((acf[2:-1] > acf[1:-2]) & (acf[2:-1] >= acf[3:]))
    strong = peaks[acf[peaks] > max(0.3, 0.9 * acf[peaks].max(initial=0))]
    return int(strong[0]) if len(strong) else None
