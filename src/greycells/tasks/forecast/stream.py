"""A forecaster as a stream: from each new row to the forecast that follows it."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.layers.padding import as_numbers
from greycells.networks.streaming.stream import checked_out, refuse_where
from greycells.readers.series import Series
from greycells.tasks.forecast.panel import LARGEST, Panel
from greycells.tasks.forecast.windows import Windows

ROWS_AT_ONCE = 1024


class ForecastStream:
    """It goes on from the end of a training series. A row holds `columns`; NaN is a missing value.

    The network reads a window afresh for each forecast, so the state is that window: the number
    of the next step, and the latest rows.
    """

    _latest: Series

    def __init__(
        self, panel: Panel, forecast: Callable[[Windows], Array], series: str | None
    ) -> None:
        if panel.layout.known:
            raise InputError(
                f"This forecaster reads {', '.join(panel.layout.known)} ahead of time, so it is "
                "not causal and cannot stream. Give predict a history with those rows."
            )
        names = list(panel.records)
        self.series = names[0] if series is None and len(names) == 1 else series
        if self.series not in names:
            raise InputError(f"series must name one of {names!r:.200}, but got {series!r}.")
        self.columns = panel.layout.columns
        self._panel, self._forecast = panel, forecast
        self.reset()

    def step(self, row: Any, out: Array | None = None) -> Array:
        """From (columns,) to (horizon, targets)."""
        out = checked_out(out, self._shape, np.float64)
        self.process(np.atleast_1d(as_numbers("The row", row))[None], out[None])
        return out

    def process(self, block: Any, out: Array | None = None) -> Array:
        """From (time, columns) to (time, horizon, targets)."""
        rows = self._checked(block)
        out = checked_out(out, (len(rows), *self._shape), np.float64)
        kept, record = len(self._latest.values), self._panel.records[self.series]
        for first in range(0, len(rows), ROWS_AT_ONCE):
            new = rows[first : first + ROWS_AT_ONCE]
            series = Series(self.series, self._latest.start, np.vstack([self._latest.values, new]))
            windows = self._panel.windows([(series, record, kept + 1 + np.arange(len(new)))])
            values = self._forecast(windows)
            by_target = values.reshape(-1, len(new), self._shape[0])
            out[first : first + len(new)] = by_target.transpose(1, 2, 0)
            self._latest = Series(self.series, series.start + len(new), series.values[len(new) :])
        return out

    def reset(self) -> None:
        self._latest = self._panel.records[self.series].last

    @property
    def state(self) -> tuple[int, Array]:
        return self._latest.start + len(self._latest.values), self._latest.values.copy()

    @state.setter
    def state(self, state: tuple[int, Array]) -> None:
        shape = self._latest.values.shape
        match state:
            case (int(end), rows) if np.shape(rows) == shape:
                self._latest = Series(self.series, end - len(rows), self._checked(rows))
            case _:
                raise InputError(f"state must be a step's number and rows of the shape {shape}.")

    def fork(self) -> Self:
        return copy(self)

    @property
    def _shape(self) -> tuple[int, int]:
        return self._panel.framing.horizon, len(self._panel.layout.targets)

    def _checked(self, block: Any) -> Array:
        rows = as_numbers("The rows", block).astype(np.float64)
        rows = rows[:, None] if rows.ndim == 1 == len(self.columns) else rows
        if rows.shape[1:] != (len(self.columns),):
            raise InputError(
                f"A row holds {', '.join(self.columns)}: {len(self.columns)} number(s), but got "
                f"the shape {rows.shape[1:]}. Give step one row, and process a block of them."
            )
        refuse_where(np.abs(rows) > LARGEST, rows, "which is too large. Give NaN if it is missing")
        return rows
