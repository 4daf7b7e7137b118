"""Hold out the end of each series, and compare forecasts of it with the seasonal naive one."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.tasks.forecast.backtest import SeasonalNaive
from greycells.tasks.forecast.calibration import Evidence
from greycells.tasks.forecast.panel import Panel, thinned
from greycells.tasks.forecast.windows import VALUES_AT_ONCE, Windows
from greycells.training.ensemble import Which
from greycells.training.validation import Comparison

HELD_OUT = 0.2  # of each series' origins
MANY_SERIES, HELD_OUT_SERIES = 50, 0.1
SPAN = 4  # horizons, at the end of each series, in which its origins lie at the least
SHORT_HISTORY = 16  # rows, with which a network gets half the trust that it seems to earn
MOST_WINDOWS, MOST_SMOOTHED = 50_000, 2**25  # to learn from, and the values in them
MOST_VALIDATED, MOST_COMPARED = 2_000, 300  # forecasts
MOST_REFITTED = 100  # baselines


def training_origins(panel: Panel, rows: int, series: int) -> Which:
    """Those of a series with so many rows, among so many series."""
    framing = panel.framing
    if not framing.window:
        return np.arange(min(framing.lookback, rows // 4) + 1, rows - framing.horizon + 1)
    tracks = series * len(panel.layout.targets)
    most = max(2, min(MOST_WINDOWS, MOST_SMOOTHED // framing.window) // tracks)
    # Among many series the latest rows teach the most, even with only part of a horizon after them.
    stop = rows if series >= MANY_SERIES else rows - framing.horizon + 1
    origins = np.arange(max(rows // 3, 2, stop - max(most, SPAN * framing.horizon)), stop)
    return np.sort(np.random.default_rng(rows).permutation(origins)[:most])


def split(windows: Windows) -> tuple[Which, Which]:
    """The forecasts to learn from, and those to validate on.

    Of many smoothed series, some are held out whole, so that the network learns from the latest
    rows too. Otherwise the end of each series is, and no horizon reaches across the gap.
    """
    every = windows.every
    places, series = np.unique(windows.owners // windows.targets, return_inverse=True)
    if windows.framing.window and len(places) >= MANY_SERIES:
        is_held = np.random.default_rng(0).permutation(len(places)) < HELD_OUT_SERIES * len(places)
        return every[~is_held[series]], every[is_held[series]]
    held = np.ceil(HELD_OUT * np.bincount(windows.owners)[windows.owners])
    from_end = windows.owners.searchsorted(windows.owners, "right") - every
    learned = every[from_end >= held + windows.framing.horizon]
    return learned if len(learned) else every[:1], every[from_end <= held]


def evidence(windows: Windows, later: Which) -> Evidence:
    """How much the `later` forecasts can say.

    Series share their good and bad years. A network learns those too, and other series of the same
    years confirm it, so a short history is weak evidence for it however many series there are.
    """
    independent = 1 + len(later) / windows.framing.horizon
    of_errors, rows = independent / (independent + 10), float(np.median(windows.rows[later]))
    return Evidence(of_errors, of_errors / (1 + (SHORT_HISTORY / rows) ** 2))


def sample(which: Which, horizon: int, most: int = MOST_VALIDATED) -> Which:
    """At most so many forecasts, evenly spaced, and fewer where they are long."""
    return thinned(which, min(most, VALUES_AT_ONCE // horizon))


def refitted(panel: Panel, windows: Windows, later: Which) -> Windows | None:
    """The `later` forecasts of some series, with baselines that were fitted before them.

    The model's own baselines have seen every row, so their errors there would flatter it.
    """
    later = later[windows.owners[later] % windows.targets == 0]
    places, starts = np.unique(windows.owners[later] // windows.targets, return_index=True)
    pairs = list(zip(places, np.split(windows.rows[later], starts[1:]), strict=True))
    chosen = []
    for place, origins in thinned(pairs, max(1, MOST_REFITTED // windows.targets)):
        series = windows.series[place]
        with suppress(InputError):  # a target has no value before its held-out rows
            record = panel.record(series, int(origins[0]))
            first = record.last.start - series.start
            tail = replace(series, start=record.last.start, values=series.values[first:])
            chosen.append((tail, record, origins - first))
    return panel.windows(chosen) if chosen else None


class NaiveComparison:
    """`windows` has the forecasts that are compared."""

    def __init__(self, windows: Windows, period: int) -> None:
        horizon = windows.framing.horizon
        windows = windows.subset(sample(windows.every, horizon, MOST_COMPARED))
        self.windows, self._period = windows, period
        self._truth, self._naive = SeasonalNaive(windows, period).take(windows)
        # Forecasts that overlap share their errors, so they are one piece of evidence.
        blocks = np.column_stack([windows.owners, windows.rows // horizon])
        distinct, self._blocks = np.unique(blocks, axis=0, return_inverse=True)
        self._owners = distinct[:, 0]

    def of(self, forecasts: Array) -> Comparison | None:
        """The mean absolute errors, in the targets' units."""
        present = ~np.isnan(self._truth)
        if not present.any():
            return None
        errors = (np.where(present, np.abs(f - self._truth), 0) for f in (forecasts, self._naive))
        ours, naive = (np.bincount(self._blocks.ravel(), own.sum(axis=1)) for own in errors)
        # In judging chance each series counts alike, or the largest alone would decide.
        sizes = np.maximum(np.bincount(self._owners, ours + naive), 1e-300)[self._owners]
        name = "the last value" if self._period == 1 else f"the last {self._period:,} steps"
        name = f"repeating {name}"
        test = Comparison.of("MAE", ours / sizes, name, naive / sizes, higher_is_better=False)
        mae, naive_mae = (float(own.sum() / present.sum()) for own in (ours, naive))
        return Comparison("MAE", mae, name, naive_mae, test.beats_baseline and mae < naive_mae)
