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

MOST_PLOTTED = 12  # panels


@dataclass(frozen=True)
class Forecasts:
    layout: Layout
    series: Sequence[Series]
    levels: Array  # of the quantiles
    values: Array  # (series, targets, horizon, 1 + levels): each forecast, then its quantiles

    def frame(self) -> pd.DataFrame:
        layout, horizon = self.layout, self.values.shape[2]
        ends = np.array([series.start + observed(series, layout) for series in self.series])
        steps = (ends[:, None] + np.arange(horizon)).ravel()
        calendar = self.series[0].calendar or layout.calendar
        columns: dict[str, Any] = {self._time_name(): calendar.index(steps)}
        if layout.series:
            keys = np.array([key_cells(str(series.name), layout) for series in self.series], object)
            columns |= dict(zip(layout.series, keys.repeat(horizon, axis=0).T, strict=True))
        for target, name in enumerate(layout.targets):
            columns[name] = self.values[:, target, :, 0].ravel()
        for target, name in enumerate(layout.targets):
            for place, level in enumerate(self.levels, 1):
                if (label := f"{name}_q{100 * level:g}") in columns:
                    raise InputError(
                        f"{label!r} names both a column and a quantile of {name!r}. "
                        "Ask for other quantiles, or rename that column."
                    )
                columns[label] = self.values[:, target, :, place].ravel()
        return pd.DataFrame(columns)

    def svg(self) -> str:
        return chart.chart(list(islice(self._panels(), MOST_PLOTTED)), self.layout.calendar.iso)

    def _panels(self) -> Iterator[chart.Panel]:
        for series, forecasts in zip(self.series, self.values, strict=True):
            rows = observed(series, self.layout)
            first = max(0, rows - max(4 * forecasts.shape[1], 60))
            for target, (name, own) in enumerate(zip(self.layout.targets, forecasts, strict=True)):
                yield chart.Panel(
                    title=name if series.name is None else f"{series.name}: {name}",
                    first=series.start + first,
                    history=series.values[first:rows, target],
                    forecast=own[:, 0],
                    low=own.min(axis=1),
                    high=own.max(axis=1),
                )

    def _time_name(self) -> str:
        layout = self.layout
        name = layout.time[0] if len(layout.time) == 1 else "date" if layout.date else "step"
        while name in (*layout.series, *layout.targets):
            name += "_"
        return name
