"""Choose what all of a forecaster's series share: the seasons, the baseline and the framing."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.readers.series import Series
from greycells.readers.series_layout import Layout
from greycells.tasks.forecast import selection
from greycells.tasks.forecast.backtest import SeasonalNaive
from greycells.tasks.forecast.baseline import LONGEST_LAG, Structure
from greycells.tasks.forecast.columns import count_targets, observed
from greycells.tasks.forecast.panel import FEWEST_ROWS, Panel, require_values, thinned
from greycells.tasks.forecast.schema import Design, Rules
from greycells.tasks.forecast.validation import MANY_SERIES
from greycells.tasks.forecast.windows import Framing

MOST_SAMPLED = 12  # series, to choose on
MOST_ORIGINS = 40  # of each, in the backtest
LONG_SERIES = 500  # rows
LONGEST_PERIOD = 400  # steps; smoothing reads four of them for every forecast


def study(layout: Layout, all_series: Sequence[Series], horizon: int, rules: Rules) -> Panel:
    """A panel in which no series is fitted yet."""
    lengths = [observed(series, layout) for series in all_series]
    rows, typical = max(lengths), int(np.median(lengths))
    is_many, is_long = len(all_series) >= MANY_SERIES, typical >= LONG_SERIES
    if rows < (needed := max(FEWEST_ROWS, (1 if is_many else 2) * horizon + 4)):
        raise InputError(
            f"The history has {rows:,} steps, and a horizon of {horizon:,} needs at "
            f"least {needed:,}. Give more history, or choose a shorter horizon."
        )
    for series in all_series:
        require_values(series, series.values, layout)
    longest = all_series[lengths.index(rows)]
    period = None if layout.date else selection.strongest_period(longest.values[:, 0])
    # A season that comes round less than twice is only a way to memorise.
    seasons = [period] if period else [s for s in layout.calendar.seasons if 2 * s <= rows]
    # Beside a shorter season, a long one has too many indices to measure from a few cycles.
    periods = [s for s in seasons if 1 < s <= (LONGEST_LAG if s > seasons[0] else LONGEST_PERIOD)]
    framing = Framing.for_smoothing(horizon, typical, periods)
    plain = [Structure.plain(len(seasons))] * len(layout.targets)
    counts = count_targets(layout, all_series)
    smoothing = Design(layout, framing, rules, seasons, rows, plain, counts)
    if is_many and not is_long and not layout.known:
        return Panel(smoothing)

    ample = [(s, n) for s, n in zip(all_series, lengths, strict=True) if 2 * n >= rows]
    sample = thinned(ample, MOST_SAMPLED)
    columns = [Panel(smoothing).fitted_columns(*pair)[1] for pair in sample]
    structures = [selection.choose(own, seasons, horizon) for own in zip(*columns, strict=True)]
    smoothing = replace(smoothing, structures=structures)
    regression = replace(smoothing, framing=Framing.for_regression(horizon, typical))
    # A regression's structure was chosen on these very rows, which flatters it unless they are
    # many. And a network that has many series to learn from adds more to smoothing.
    penalty = 1.4 if not is_long else 1.25 if is_many else 0.95
    ratio = _error_ratio(Panel(regression), Panel(smoothing), sample)
    return Panel(regression if penalty * ratio < 1 else smoothing)


def _error_ratio(first: Panel, second: Panel, sample: Sequence[tuple[Series, int]]) -> float:
    """Of two baselines over the last part of each series, as a geometric mean."""
    logs: list[float] = []
    for series, rows in sample:
        with suppress(InputError):  # a target has no value before that part
            errors = np.array([_errors(panel, series, rows) for panel in (first, second)])
            errors += 0.01 * errors.sum(axis=0) + 1e-300
            logs.extend(np.log(errors[0] / errors[1]))
    return float(np.exp(np.mean(logs))) if logs else 1.0


def _errors(panel: Panel, series: Series, rows: int) -> Array:
    """Each target's absolute error, from origins after the rows that the baseline is fitted on."""
    horizon = panel.framing.horizon
    early = max(0, rows - max(selection.LATEST, 3 * horizon))
    series = dataclasses.replace(series, start=series.start + early, values=series.values[early:])
    rows -= early
    fitted = max(rows // 2, rows - rows // 5 - horizon)
    origins = np.unique(np.linspace(fitted, max(fitted, rows - horizon), MOST_ORIGINS).astype(int))
    windows = panel.windows([(series, panel.record(series, fitted), origins)])
    medians = windows.projection(windows.every).medians
    forecasts = windows.restored(windows.every, medians[..., None])[..., 0]
    truth, _ = SeasonalNaive(windows, 1).take(windows)
    return np.bincount(windows.owners, np.nansum(np.abs(forecasts - truth), axis=1))
