"""The coming steps of every series, as a DataFrame or as a chart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.readers.series import Series, key_cells
from greycells.readers.series_layout import Layout
from greycells.tasks.forecast import chart
from greycells.tasks.forecast.columns import observed

MOST_PLOTTED = 12  # subplots


@dataclass(frozen=True)
class Forecasts:
    layout: Layout
    series: Sequence[Series]
    levels: Array  # of the quantiles
    values: Array  # (series, targets, horizon, 2 + levels): the median, the mean and the quantiles

    def frame(self, with_mean: bool) -> pd.DataFrame:
        horizon, every = self.values.shape[2], np.arange(len(self.series))
        ends = np.array([series.start + observed(series, self.layout) for series in self.series])
        table = ForecastTable(self.layout, self.series, every, ends, horizon)
        table.add_forecasts(self.levels, self.values)
        if with_mean:
            table.add_for_targets("mean", self.values[..., 1])
        return table.frame()

    def svg(self) -> str:
        return chart.chart(list(islice(self._subplots(), MOST_PLOTTED)), self.layout.calendar.iso)

    def _subplots(self) -> Iterator[chart.Subplot]:
        for series, forecasts in zip(self.series, self.values, strict=True):
            rows = observed(series, self.layout)
            first = max(0, rows - max(4 * forecasts.shape[1], 60))
            for target, (name, own) in enumerate(zip(self.layout.targets, forecasts, strict=True)):
                yield chart.Subplot(
                    title=name if series.name is None else f"{series.name}: {name}",
                    first=series.start + first,
                    history=series.values[first:rows, target],
                    forecast=own[:, 0],
                    low=np.delete(own, 1, axis=1).min(axis=1),
                    high=np.delete(own, 1, axis=1).max(axis=1),
                )


class ForecastTable:
    """A row for each step of each forecast, which begins with its time and its series.

    A forecast is of the series at one of the `places`, and `starts` has its first step.
    """

    def __init__(
        self, layout: Layout, series: Sequence[Series], places: Array, starts: Array, horizon: int
    ) -> None:
        self._layout, self._calendar = layout, series[0].calendar or layout.calendar
        self._columns: dict[str, Any] = {}
        name = layout.time[0] if len(layout.time) == 1 else "date" if layout.date else "step"
        self.add_times(name, (starts[:, None] + np.arange(horizon)).ravel())
        if layout.series:
            keys = np.array([key_cells(str(own.name), layout) for own in series], object)
            cells = keys[places].repeat(horizon, axis=0).T
            self._columns |= dict(zip(layout.series, cells, strict=True))

    def add(self, name: str, values: Any) -> None:
        """A column of the table's own, whose name gives way to the user's."""
        while name in (*self._layout.series, *self._layout.targets, *self._columns):
            name += "_"
        self._columns[name] = values

    def add_times(self, name: str, steps: Array) -> None:
        self.add(name, self._calendar.index(steps))

    def add_for_targets(self, suffix: str, values: Array) -> None:
        """From (forecasts, targets, horizon)."""
        for target, name in enumerate(self._layout.targets):
            self.add(f"{name}_{suffix}", values[:, target].ravel())

    def add_forecasts(self, levels: Array, values: Array) -> None:
        """The medians and the quantiles of (forecasts, targets, horizon, 2 + levels)."""
        for target, name in enumerate(self._layout.targets):
            self._columns[name] = values[:, target, :, 0].ravel()
        for target, name in enumerate(self._layout.targets):
            for place, level in enumerate(levels, 2):
                if (label := f"{name}_q{100 * level:g}") in self._columns:
                    raise InputError(
                        f"{label!r} names both a column and a quantile of {name!r}. "
                        "Ask for other quantiles, or rename that column."
                    )
                self._columns[label] = values[:, target, :, place].ravel()

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._columns)
