"""`Forecaster`, as users call it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, Unpack

import numpy as np
import pandas as pd

from greycells.backends.protocol import Array
from greycells.checks import number, whole_number
from greycells.errors import InputError
from greycells.layers.parameters import Parameters
from greycells.readers.series import Series, read_series, reread_series
from greycells.readers.series_layout import Layout, SeriesOptions
from greycells.readers.tables import Table
from greycells.storage.atomic import write_atomically
from greycells.tasks.forecast import network
from greycells.tasks.forecast.backtest import backtest, later_windows
from greycells.tasks.forecast.outlook import Outlook
from greycells.tasks.forecast.panel import Panel, Placed, called, observed
from greycells.tasks.forecast.stream import ForecastStream
from greycells.tasks.forecast.windows import Which, Windows
from greycells.tasks.supervised.ensemble import Ensemble, Examples, ExamplesObjective, HeldOut, Plan
from greycells.tasks.supervised.task import RunOptions, Supervised

QUANTILES = (0.1, 0.9)
HELD_OUT, MOST_VALIDATED = 0.2, 2_000  # of each series' origins; and forecasts in all

logger = logging.getLogger("greycells")


class _Data(NamedTuple):
    layout: Layout
    series: list[Series]
    is_later: bool = False  # whether it goes on from the training data, to validate on


@dataclass(kw_only=True, eq=False, repr=False)
class Forecaster(Supervised):
    """Forecasts the next `horizon` steps of a DataFrame's columns.

    target:  the column or columns to forecast; by default, every numeric one
    date:    the column or columns that hold the time; by default inferred, or the index
    series:  the column that says which series a row belongs to
    known:   columns whose future values are known, and given in rows with blank targets
    missing: spellings of a missing value beside the usual ones, such as "-999"
    every, aggregate: combine rows into steps, as in every="month", aggregate="sum"
    day_first: whether 03/04/2020 is in April, where no row settles that
    """

    kind: ClassVar[str] = "forecast"
    seconds: ClassVar[float] = 60.0
    starts_trained: ClassVar[bool] = True
    fixed_by_init: ClassVar[tuple[str, ...]] = (*Supervised.fixed_by_init, "horizon")

    horizon: int | None = None
    target: str | Sequence[str] | None = None
    date: str | Sequence[str] | None = None
    series: str | None = None
    known: str | Sequence[str] | None = None
    missing: str | Sequence[str] | None = None
    every: str | None = None
    aggregate: str | None = None
    day_first: bool | None = None

    def check(self) -> None:
        super().check()
        whole_number("horizon", self.horizon, most=10_000)

    def fit(
        self, frame: Any, y: None = None, *, valid: Any = None, **options: Unpack[RunOptions]
    ) -> Self:
        """`valid` is later rows to validate on, in place of each series' last fifth."""
        self.check()
        given = {f.name: getattr(self, f.name) for f in fields(SeriesOptions)}
        given |= {name: _names(given[name]) for name in ("target", "date", "known", "missing")}
        layout, series = read_series(_table(frame), SeriesOptions(**given))
        later = None
        if valid is not None:
            later = _Data(layout, reread_series(_table(valid), layout), is_later=True)
        return self._fit(_Data(layout, series), later, options)

    def predict(self, history: Any = None, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """The steps after the training data, or after `history`.

        The columns are the date, the series if there are several, each target, and then each
        target's quantiles, such as "load_q10".
        """
        return self._outlook(history, quantiles).frame()

    def stream(self, series: str | None = None) -> ForecastStream:  # type: ignore[override]
        """From each row after the training data to the forecast that follows it."""
        self._require_fitted()
        fitted = copy(self)  # so that a later fit does not reach the stream
        return ForecastStream(
            fitted._panel,
            lambda windows, which: fitted._forecasts(windows, np.empty(0), which),
            series,
        )

    def plot(
        self, path: str | Path, history: Any = None, quantiles: Sequence[float] = QUANTILES
    ) -> None:
        """Draw the first series' history, forecast and outermost quantiles, as .svg or .html."""
        if Path(path).suffix.lower() not in (".svg", ".html"):
            raise InputError(f"Cannot draw {path}: a plot is .svg or .html. Choose such a name.")
        write_atomically(path, self._outlook(history, quantiles).svg().encode())

    def evaluate(self, frame: Any, after: Any = None) -> dict[str, Any]:
        """A rolling backtest from every origin after the fitted rows, each seeing only its past.

        With `after`, a date or a row number, only what follows that is forecast.
        `naive_mae` is of repeating the last season; `coverage`, of the 80% interval.
        """
        placed, first = self._placed(frame), None if after is None else 1 + self._step_of(after)
        windows = later_windows(self._panel, placed, first)
        if new := sum(record is None for _, record in placed):
            logger.warning(
                "Taking %d series as new, and scoring the second half. "
                "If training saw those rows, the score is too good.",
                new,
            )
        forecast = partial(self._forecasts, windows, np.array(QUANTILES))
        return backtest(windows, self._panel.naive_period, forecast)

    def score(self, frame: Any, y: None = None) -> float:
        return -self.evaluate(frame)["mae"]

    @property
    def layout(self) -> Layout:
        """Which columns play which part."""
        self._require_fitted()
        return self._panel.layout

    def coming_windows(self, history: Any = None) -> tuple[list[Series], Windows]:
        """Each series, and what the network reads to forecast each of its targets from its end."""
        layout, chosen = self.layout, []
        for series, record in self._placed(history):
            if not (rows := observed(series, layout)):
                raise InputError(f"{called(series)} has no value to go on from. Give its history.")
            self._require_known(series, rows)
            chosen.append((series, record or self._panel.record(series, rows), np.array([rows])))
        return [series for series, _, _ in chosen], self._panel.windows(chosen)

    def _outlook(self, history: Any, quantiles: Sequence[float]) -> Outlook:
        levels = np.array([number("A quantile", level, below=1) for level in np.ravel(quantiles)])
        series, windows = self.coming_windows(history)
        values = self._forecasts(windows, levels, np.arange(len(windows.rows)))
        values = values.reshape(len(series), len(self.layout.targets), *values.shape[1:])
        return Outlook(self.layout, series, levels, values)

    def _step_of(self, after: Any) -> int:
        if not self.layout.date:
            return whole_number("after", after, least=0)
        try:
            times = np.array([pd.Timestamp(after).to_datetime64()], "datetime64[us]")
        except (TypeError, ValueError):
            raise InputError(f"after must be a date, such as 2020-03-15, not {after!r}.") from None
        return int(self.layout.calendar.steps(times)[0])

    def _placed(self, frame: Any) -> list[Placed]:
        layout, panel = self.layout, self._panel
        if frame is None:
            return [(panel.last_rows(name), record) for name, record in panel.records.items()]
        return [panel.placed(series) for series in reread_series(_table(frame), layout)]

    def _require_known(self, series: Series, rows: int) -> None:
        horizon, names = self._panel.framing.horizon, self.layout.known
        if names and len(series.values) < rows + horizon:
            raise InputError(
                f"{called(series)} needs {', '.join(names)} for the next {horizon} step(s), but "
                f"has {len(series.values) - rows}. Add those rows, with the targets blank."
            )

    def _forecasts(self, windows: Windows, levels: Array, which: Which) -> Array:
        outputs = self.ensemble_.outputs(Examples(windows), which)
        spreads = windows.spreads(which)
        offsets = network.offsets(outputs, spreads, self.ensemble_.calibration, levels)
        return windows.restored(which, offsets)

    def _study(self, data: _Data) -> dict[str, Any]:
        return Panel.study(data.layout, data.series, int(self.horizon or 0)).schema

    def _adapted(self, schema: dict[str, Any], data: _Data) -> dict[str, Any]:
        """Fine-tuning keeps the network's framing, and fits the baselines to the new series."""
        panel, layout = Panel(schema), data.layout
        if (layout.columns, layout.calendar) != (panel.layout.columns, panel.layout.calendar):
            raise InputError("The init model has other columns or another step than this data.")
        return schema | {"series": [panel.record(s, observed(s, layout)) for s in data.series]}

    def _use(self, schema: dict[str, Any]) -> None:
        super()._use(schema)
        self._panel = Panel(schema)

    def _encode(self, data: _Data) -> Examples:
        panel, chosen = self._panel, []
        if data.is_later:
            windows = later_windows(panel, list(map(panel.placed, data.series)))
            return Examples(windows, _Spreads(windows))
        for series in data.series:
            if series.name not in panel.records:
                raise InputError(f"The checkpoint lacks the series {series.name!r}. Train afresh.")
            rows = observed(series, data.layout)
            first = min(panel.framing.behind, rows // 4) + 1
            origins = np.arange(first, rows - panel.framing.horizon + 1)
            chosen.append((series, panel.records[series.name], origins))
        windows = panel.windows(chosen)
        return Examples(windows, _Spreads(windows))

    def _defaults(self, examples: Examples) -> Plan:
        units = 32 * int(np.clip(round(np.log10(len(examples)) - 2), 1, 4))
        batch_size = int(np.clip(len(examples) // 64, 16, 128))
        # The forecasts of a long horizon overlap, so one pass already repeats every value.
        passes = max(1, 8 / self._panel.framing.horizon**0.5)
        return Plan(units, 1, 1, 0.4, batch_size, 0.002, 0.1, passes, members=3)

    def _member(self, parameters: Parameters, name: str) -> network.Corrector:
        framing, features = self._panel.framing, self._panel.features
        return network.Corrector(parameters, name, self.cell_, self.plan_, framing, features)

    def _objective(self, learner: Ensemble, examples: Examples, valid: Examples | None) -> Any:
        """Validation comes later in time than training, and no horizon reaches across the gap."""
        share = np.arange(len(examples))
        if valid is None:
            windows: Any = examples.inputs
            counts = np.bincount(windows.owners)[windows.owners]
            from_end = windows.owners.searchsorted(windows.owners, "right") - share
            held = np.ceil(HELD_OUT * counts)
            learned = share[from_end >= held + windows.framing.horizon]
            valid, later = examples, share[from_end <= held]
            share = learned if len(learned) else share[:1]
        else:
            later = np.arange(len(valid))
        self._independent = 1 + len(later) / self._panel.framing.horizon
        held_out = HeldOut(valid, [later[:: -(-len(later) // MOST_VALIDATED)]])
        shares = [share] * self.plan_.members
        return ExamplesObjective(
            learner, examples, shares, self.plan_, self._validator(learner, held_out)
        )

    def _calibration_size(self) -> int:
        return 1 + len(network.LEVELS)

    def _validate(self, held_out: HeldOut) -> float:
        examples, (which,) = held_out.examples, held_out.which
        misses = np.concatenate(
            [examples.inputs.take(piece).misses for piece in examples.pieces(which)]
        )
        if np.isnan(misses).all():
            return 0.0
        outputs, spreads = self.ensemble_.outputs(examples, which), examples.answers_of(which)
        return network.calibrate(
            outputs, misses, spreads, self._independent, self.ensemble_.calibration
        )

    def _facts(self) -> dict[str, Any]:
        panel, layout = self._panel, self._panel.layout
        kept = max(len(record["last"]) for record in panel.records.values())
        return {
            "horizon": panel.framing.horizon,
            "targets": list(layout.targets),
            "inputs": list(layout.inputs),
            "known_ahead": list(layout.known),
            "step": layout.calendar.description,
            "series_count": len(panel.records),
            "history_read": panel.framing.behind,
            "holds_data": f"the last {kept:,} rows of each series, to continue it",
            "trust_in_network": float(self.ensemble_.calibration[0]),
        }


@dataclass(frozen=True)
class _Spreads:
    """The baseline's relative error at each distance, for each forecast."""

    windows: Windows

    def take(self, which: Which) -> Array:
        return self.windows.spreads(which).astype(np.float32)


def _table(frame: Any) -> Table:
    if isinstance(frame, Table):
        return frame
    if isinstance(frame, str | bytes) or not hasattr(frame, "__len__"):
        raise InputError(
            f"Expected a DataFrame, a Series or an array, but got a {type(frame).__name__}."
        )
    if np.ndim(frame) > 2:
        raise InputError(f"Expected (time,) or (time, columns), but got {np.shape(frame)}.")
    if isinstance(frame, pd.DataFrame | pd.Series):
        return Table.from_frame(frame)
    return Table.from_frame(pd.Series(frame) if np.ndim(frame) == 1 else pd.DataFrame(frame))


def _names(given: Any) -> list[str]:
    names = given if pd.api.types.is_list_like(given) else [given]
    return [str(name) for name in names if name is not None]
