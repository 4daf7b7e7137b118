"""`Forecaster`, as users call it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import pandas as pd
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.checks import number, one_of, whole_number
from greycells.errors import InputError, spelled
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.tape import Tensor
from greycells.readers.names import listed
from greycells.readers.series import Series, read_series, reread_series
from greycells.readers.series_layout import Layout, SeriesOptions
from greycells.readers.series_summary import summary
from greycells.readers.series_times import step_at
from greycells.readers.tables import Table
from greycells.storage.atomic import write_atomically
from greycells.tasks.forecast import backtest, network, validation
from greycells.tasks.forecast.calibration import Calibration, calibrate
from greycells.tasks.forecast.columns import (
    constant_columns,
    count_targets,
    observed,
    selected,
    without_constants,
)
from greycells.tasks.forecast.decoding import Distributions
from greycells.tasks.forecast.forecasts import Forecasts
from greycells.tasks.forecast.known import note_blank_known, refuse_much_blank, require_known
from greycells.tasks.forecast.panel import Panel, Placed, called
from greycells.tasks.forecast.schema import Rules, Schema
from greycells.tasks.forecast.stream import ForecastStream
from greycells.tasks.forecast.study import study
from greycells.tasks.forecast.windows import LONGEST_HORIZON, Windows
from greycells.tasks.summary import counted
from greycells.tasks.supervised.defaults import USUAL
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.task import Supervised
from greycells.training.digest import digest_of
from greycells.training.ensemble import Batch, Ensemble, Examples, ExamplesObjective, HeldOut, Loss
from greycells.training.estimator import RunOptions
from greycells.training.validation import Validation

QUANTILES = backtest.INTERVAL

logger = logging.getLogger("greycells")


@dataclass
class _Data:
    """A table that is read once: by the options for a new model, or else by the model's layout."""

    table: Table
    options: SeriesOptions | None = None  # None if it goes on from the training data, to validate
    resumes: bool = False
    _read: tuple[Layout, list[Series]] | None = None

    def read_anew(self) -> tuple[Layout, list[Series]]:
        self._read = read_series(self.table, self.options or SeriesOptions())
        refuse_much_blank(*self._read)
        return self._read

    def series(self, layout: Layout) -> list[Series]:
        self._read = self._read or (layout, reread_series(self.table, layout))
        return selected(self._read[1], self._read[0], layout)


@dataclass(kw_only=True, eq=False, repr=False)
class Forecaster(Supervised[_Data, Schema, None]):
    """Forecasts the next `horizon` steps of a DataFrame's columns.

    horizon: how many steps to forecast; with `init`, that model's by default
    target:  the column or columns to forecast; by default, every measurement
    date:    the column or columns that hold the time; by default inferred, or the index
    series:  the column or columns that say which series a row belongs to
    known:   columns whose future values are known, and given in rows with blank targets
    static:  columns that hold one category for each series, such as a shop's region
    missing: spellings of a missing value beside the usual ones, such as "-999"
    every, aggregate: combine rows into steps, as in every="month", aggregate="sum"
    day_first: whether 03/04/2020 is in April, where no row settles that
    decimal: "." or ",", where no row settles whether 1.234 has a decimal mark
    allow_negative: let the forecast of a series that was never negative fall below zero
    """

    kind: ClassVar[str] = "forecast"
    schema_type: ClassVar[Any] = Schema
    seconds: ClassVar[float] = 60.0
    _starts_trained: ClassVar[bool] = True
    fixed_by_init: ClassVar[tuple[str, ...]] = (*Supervised.fixed_by_init, "horizon")

    horizon: int | None = None
    target: str | Sequence[str] | None = None
    date: str | Sequence[str] | None = None
    series: str | Sequence[str] | None = None
    known: str | Sequence[str] | None = None
    static: str | Sequence[str] | None = None
    missing: str | Sequence[str] | None = None
    every: str | None = None
    aggregate: str | None = None
    day_first: bool | None = None
    decimal: str | None = None
    allow_negative: bool = False

    def check(self) -> None:
        super().check()
        if self.horizon is not None:
            whole_number("horizon", self.horizon, most=LONGEST_HORIZON)

    def fit(
        self, frame: Any, y: None = None, *, valid: Any = None, **options: Unpack[RunOptions]
    ) -> Self:
        """`valid` is later rows to validate on, in place of a part of `frame`."""
        self.check()
        given = {f.name: getattr(self, f.name) for f in fields(SeriesOptions)}
        lists = "target", "date", "series", "known", "static", "missing"
        given |= {name: _names(given[name]) for name in lists}
        data = _Data(_table(frame), SeriesOptions(**given), bool(options.get("resume")))
        return self._fit(data, None if valid is None else _Data(_table(valid)), options)

    def predict(self, history: Any = None, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """The steps after the training data, or after `history`.

        The columns are the date, the series if there are several, each target's median, its
        quantiles, such as "load_q10", and its mean, such as "load_mean".
        """
        return self._coming_forecasts(history, quantiles).frame(not self.panel_.rules.omit_mean)

    def stream(self, series: str | None = None) -> ForecastStream:  # type: ignore[override]
        """From each row after the training data to the forecast that follows it."""
        self._require_fitted()
        fitted = copy(self)  # so that a later fit does not reach the stream
        return ForecastStream(
            fitted.panel_, lambda own: fitted._distributions(own).medians(), series
        )

    def plot(
        self, path: str | Path, history: Any = None, quantiles: Sequence[float] = QUANTILES
    ) -> None:
        """Draw the first series' history, forecast and outermost quantiles, as .svg or .html."""
        if Path(path).suffix.lower() not in (".svg", ".html"):
            raise InputError(f"Cannot draw {path}: a plot is .svg or .html. Choose such a name.")
        write_atomically(path, self._coming_forecasts(history, quantiles).svg().encode())

    def evaluate(
        self, frame: Any, after: Any = None, by: str | Sequence[str] | None = None
    ) -> dict[str, Any]:
        """A rolling backtest from every origin after the fitted rows, each seeing only its past.

        With `after`, a date or a row number, only what follows that is forecast.
        `naive_mae` is of repeating the last season; `coverage`, of the 80% interval.
        `by` is "series", "distance" or both, and adds the same scores for each.
        """
        for name in _names(by):
            one_of("by", name, backtest.BREAKDOWNS)
        windows, period = self._later_windows(frame, after), self.panel_.design.naive_period
        return backtest.scores(windows, period, self._forecasts, _names(by))

    def backtest(
        self, frame: Any, after: Any = None, quantiles: Sequence[float] = QUANTILES
    ) -> pd.DataFrame:
        """The forecasts that `evaluate` scores, with a row for each step of each.

        Beside the columns of `predict` are `cutoff`, the last step that the forecast saw, the
        `distance` from it, and for a target "load", "load_actual" and "load_anomaly". An anomaly
        is a value outside the 99% interval.
        """
        windows = self._later_windows(frame, after)
        return backtest.rows(windows, self.layout, self._forecasts, _levels(quantiles))

    def score(self, frame: Any, y: None = None) -> float:
        """Minus the backtest's mean absolute error, since scikit-learn looks for the highest."""
        return -self.evaluate(frame)["mae"]

    @property
    def layout(self) -> Layout:
        """Which columns play which part."""
        self._require_fitted()
        return self.panel_.layout

    @property
    def calibration_(self) -> Calibration:
        """What validation settled: the trust in the network, and the errors' quantiles."""
        return network.calibration_in(self.executor_.parameters)

    def coming_windows(self, history: Any = None) -> tuple[list[Series], Windows]:
        """Each series, and what the network reads to forecast each of its targets from its end."""
        layout, chosen = self.layout, []
        for series, record in self._placed(history):
            if not (rows := observed(series, layout)):
                raise InputError(f"{called(series)} has no value to go on from. Give its history.")
            chosen.append((series, record or self.panel_.record(series, rows), np.array([rows])))
        require_known(self.panel_, [(series, record) for series, record, _ in chosen])
        return [series for series, _, _ in chosen], self.panel_.windows(chosen)

    def _coming_forecasts(self, history: Any, quantiles: Sequence[float]) -> Forecasts:
        levels, (series, windows) = _levels(quantiles), self.coming_windows(history)
        values = np.concatenate([self._forecasts(piece, levels) for piece in windows.pieces()])
        values = values.reshape(len(series), len(self.layout.targets), *values.shape[1:])
        return Forecasts(self.layout, series, levels, values)

    def _later_windows(self, frame: Any, after: Any) -> Windows:
        placed, first = self._placed(frame), None if after is None else 1 + self._step_of(after)
        windows = backtest.later_windows(self.panel_, placed, first)
        if new := sum(record is None for _, record in placed):
            logger.warning(
                "Taking %d series as new, and scoring the second half. "
                "If training saw those rows, the score is too good.",
                new,
            )
        return windows

    def _step_of(self, after: Any) -> int:
        calendar = self.layout.calendar
        if not self.layout.date:
            return int(calendar.steps(np.array([whole_number("after", after, least=0)]))[0])
        try:
            moment = pd.NaT if pd.api.types.is_number(after) else pd.Timestamp(after)
        except (TypeError, ValueError):
            moment = pd.NaT
        if not isinstance(moment, pd.Timestamp):
            raise InputError(f"after must be a date, such as '2020-03-15', not {after!r}.")
        return step_at(calendar, moment)

    def _placed(self, frame: Any) -> list[Placed]:
        layout, panel = self.layout, self.panel_
        if frame is None:
            return [(record.last, record) for record in panel.records.values()]
        all_series = reread_series(_table(frame), layout)
        note_blank_known(panel, all_series)
        return list(map(panel.placed, all_series))

    def _forecasts(self, windows: Windows, levels: Array) -> Array:
        """(forecasts, horizon, 2 + levels): the median, the mean, and then the quantiles."""
        return self._distributions(windows).summary(levels)

    def _distributions(self, windows: Windows) -> Distributions:
        outputs = self._forward(Examples(windows), network.ANSWERS)
        return Distributions(windows, outputs, self.calibration_.departures)

    def _begin(self, earlier: Self | None) -> None:
        super()._begin(earlier)
        if earlier:
            self._saved_settings["horizon"] = earlier.panel_.framing.horizon

    def _study(self, data: _Data) -> Schema:
        if self.horizon is None:
            raise InputError(
                f"The horizon is missing. Say how many steps to forecast, as in "
                f"{spelled('horizon', 12)}."
            )
        layout = without_constants(*data.read_anew(), named=bool(_names(self.target)))
        all_series = data.series(layout)
        panel = study(layout, all_series, int(self.horizon), self._rules())
        return panel.fitted(all_series)

    def _adapted(self, schema: Schema, data: _Data) -> Schema:
        """Fine-tuning keeps the network's framing, and fits the baselines to the new series."""
        if data.resumes and self.init is None:  # its layout will refuse a table that does not fit
            return schema
        layout = _matching_layout(schema.design.layout, *data.read_anew())
        all_series = data.series(layout)
        counts = count_targets(layout, all_series)
        design = replace(schema.design, layout=layout, rules=self._rules(), counts=counts)
        return Panel(design).fitted(all_series)

    def _rules(self) -> Rules:
        return Rules(allow_negative=bool(self.allow_negative))

    def _use(self, schema: Schema) -> None:
        super()._use(schema)
        self.panel_ = Panel.from_schema(schema)

    def _digest(self, data: _Data) -> str:
        return digest_of([(s.name, s.start, s.values) for s in data.series(self.panel_.layout)])

    def _encode(self, data: _Data) -> Examples:
        panel, chosen = self.panel_, []
        all_series = data.series(panel.layout)
        note_blank_known(panel, all_series)
        if data.options is None:
            return Examples(backtest.later_windows(panel, list(map(panel.placed, all_series))))
        for series in all_series:
            if series.name not in panel.records:
                raise InputError(f"The checkpoint lacks the series {series.name!r}. Train afresh.")
            rows = observed(series, panel.layout)
            origins = validation.training_origins(panel, rows, len(all_series))
            chosen.append((series, panel.records[series.name], origins))
        return Examples(panel.windows(chosen))

    def _describe(self, data: _Data, examples: Examples) -> list[str]:
        panel, records = self.panel_, self.panel_.records.values()
        lines = summary(panel.layout, data.series(panel.layout))
        lines.append(
            f"{counted(len(examples), 'window')}, each with {panel.framing.lookback:,} steps of "
            f"history and {panel.framing.horizon:,} to forecast."
        )
        lines.append(f"The network corrects a baseline: {_baseline_name(panel)}.")
        if counts := panel.design.counts:
            lines.append(f"Taking {listed(counts)} as counts, whose quantiles are whole numbers.")
        if any(own.nonnegative for record in records for own in record.baselines):
            lines.append(
                "A series that was never negative gets no negative forecast. "
                f"To allow one, train with {spelled('allow_negative', True)}."
            )
        return lines

    def _defaults(self, examples: Examples) -> Hyperparameters:
        framing, batch_size = self.panel_.framing, int(np.clip(len(examples) // 64, 16, 128))
        usual = replace(USUAL, batch_size=batch_size, weight_decay=0.1, members=3)
        if framing.window and len(self.panel_.records) >= validation.MANY_SERIES:
            # Windows of different series repeat each other less, so they need less dropout.
            units, passes = (64, 2.5) if framing.lookback >= 100 else (32, 1.5)
            return replace(
                usual, hidden_size=units, dropout=0.1, learning_rate=0.005, passes=passes
            )
        units = 32 * int(np.clip(round(np.log10(len(examples)) - 2), 1, 4))
        # The forecasts of a long horizon overlap, so one pass already repeats every value.
        passes = max(1, 8 / framing.horizon**0.5)
        return replace(usual, hidden_size=units, dropout=0.4, learning_rate=0.002, passes=passes)

    def _graph(self) -> Graph:
        panel = self.panel_
        return network.forecaster(
            panel.framing, panel.features, self._body(), self.hyperparameters_
        )

    def _adapted_graph(self, earlier: Self) -> Graph:
        graph = super()._adapted_graph(earlier)
        return network.with_input_dropout(graph, self.hyperparameters_.dropout)

    def _check_graph(self, graph: Graph) -> None:
        network.require_forecaster(graph, self.panel_.framing, self.panel_.features, self._scopes)

    def _feed(self, batch: Batch) -> dict[str, Tensor]:
        return network.feed(batch)

    def _loss(self) -> Loss:
        return network.loss(self.panel_.framing.horizon)

    def _objective(self, learner: Executor, examples: Examples, valid: Examples | None) -> Any:
        panel, horizon = self.panel_, self.panel_.framing.horizon
        if valid is None:
            (share, later), valid = validation.split(examples.inputs), examples
            unseen = validation.refitted(panel, examples.inputs, later)
        else:
            share, later, unseen = np.arange(len(examples)), np.arange(len(valid)), valid.inputs
        self._evidence = validation.evidence(valid.inputs, later)
        period = panel.design.naive_period
        self._naive = validation.NaiveComparison(unseen, period) if unseen else None
        sample = valid.inputs.subset(validation.sample(later, horizon))
        self._truth = sample.truth(sample.every, sample.projection(sample.every))
        held_out = HeldOut(Examples(sample), [sample.every], examples)
        shares = [share] * self.hyperparameters_.members
        ensemble, validate = self._ensemble(learner), self._validator(learner, held_out)
        return ExamplesObjective(ensemble, examples, shares, self.hyperparameters_, validate)

    def _validate(self, ensemble: Ensemble, held_out: HeldOut) -> Validation:
        if np.isnan(self._truth.residuals).all():
            return Validation(0.0)
        outputs = ensemble.values(held_out.examples, [network.MEAN])
        calibration, loss = calibrate(outputs, self._truth, self._evidence)
        ensemble.calibrate(**calibration._asdict())
        if self._naive is None:
            return Validation(loss)
        outputs = ensemble.values(Examples(self._naive.windows), network.ANSWERS)
        distributions = Distributions(self._naive.windows, outputs, calibration.departures)
        return Validation(loss, self._naive.of(distributions.at(np.zeros(1))[..., 0]))

    def _facts(self) -> dict[str, Any]:
        panel, layout = self.panel_, self.panel_.layout
        kept = max(len(record.last.values) for record in panel.records.values())
        return {
            "horizon": panel.framing.horizon,
            "targets": list(layout.targets),
            "inputs": list(layout.inputs),
            "known_ahead": list(layout.known),
            "static": list(layout.static),
            "counts": list(panel.design.counts),
            "point_forecast": "median",
            "network_corrects": _baseline_name(panel),
            "step": layout.calendar.description,
            "series_count": len(panel.records),
            "history_read": panel.framing.lookback,
            "holds_data": f"the last {kept:,} rows of each series, to continue it",
            "allow_negative": panel.rules.allow_negative,
            "trust_in_network": self.calibration_.trust,
        }


def _matching_layout(model: Layout, layout: Layout, all_series: list[Series]) -> Layout:
    """New data's layout, which must have a model's step and columns, but for constant ones."""
    extra = [name for name in layout.columns if name not in model.columns]
    shared = tuple(name for name in layout.columns if name in model.columns)
    same = (shared, layout.calendar.grid) == (model.columns, model.calendar.grid)
    if not (same and set(extra) <= set(constant_columns(layout, all_series))):
        raise InputError(
            "The init model has other columns or another step than this data. It reads "
            f"{listed(model.columns)} with a step of {model.calendar.description}, and the data "
            f"has {listed(layout.columns)} with a step of {layout.calendar.description}. Name the "
            "columns with the options that the model was trained with."
        )
    return replace(
        layout, targets=model.targets, inputs=model.inputs, known=model.known, static=model.static
    )


def _baseline_name(panel: Panel) -> str:
    return "exponential smoothing" if panel.framing.window else "a linear regression"


def _levels(quantiles: Sequence[float]) -> Array:
    levels = (number("A quantile", level, below=1) for level in np.ravel(quantiles).tolist())
    return np.array(list(dict.fromkeys(levels)))


def _table(frame: Any) -> Table:
    if isinstance(frame, str | bytes) or not hasattr(frame, "__len__"):
        raise InputError(
            f"Expected a DataFrame, a Series or an array, but got a {type(frame).__name__}."
        )
    if isinstance(frame, list | tuple | np.ndarray):
        shape = frame.shape if isinstance(frame, np.ndarray) else np.array(frame, object).shape
        if len(shape) > 2:
            raise InputError(f"Expected (time,) or (time, columns), but got {shape}.")
    return Table.from_frame(frame)


def _names(given: Any) -> list[str]:
    names = given if pd.api.types.is_list_like(given) else [given]
    return [str(name) for name in names if name is not None]
