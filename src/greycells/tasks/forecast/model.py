"""`Forecaster`, as users call it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import pandas as pd

from greycells.backends.protocol import Array
from greycells.checks import number, whole_number
from greycells.data.series import Layout, Series, SeriesOptions, read_series, reread_series
from greycells.data.tables import Table
from greycells.errors import InputError
from greycells.layers.parameters import Parameters
from greycells.storage.atomic import write_atomically
from greycells.tasks.forecast import chart, network
from greycells.tasks.forecast.baseline import filled
from greycells.tasks.forecast.panel import FEWEST_ROWS, Panel, called, observed
from greycells.tasks.forecast.windows import Track, Which, Windows
from greycells.tasks.supervised.ensemble import Ensemble, Examples, ExamplesObjective, HeldOut, Plan
from greycells.tasks.supervised.task import RunOptions, Supervised

QUANTILES = (0.1, 0.9)
MOST_PLOTTED = 12  # panels
HELD_OUT, MOST_VALIDATED = 0.2, 2_000  # of each series' origins; and forecasts in all

logger = logging.getLogger("greycells")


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
        return self._fit(
            (layout, series, False),
            valid if valid is None else (layout, reread_series(_table(valid), layout), True),
            options,
        )

    def predict(self, history: Any = None, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """The steps after the training data, or after `history`.

        The columns are the date, the series if there are several, each target, and then each
        target's quantiles, such as "load_q10".
        """
        levels = np.array([number("A quantile", level, below=1) for level in np.ravel(quantiles)])
        layout, horizon, tracks, origins, frames = (
            self.layout,
            self._panel.framing.horizon,
            [],
            [],
            [],
        )
        for series, record in self._placed(history):
            if not (rows := observed(series, layout)):
                raise InputError(f"{called(series)} has no value to go on from. Give its history.")
            self._require_known(series, rows)
            tracks += self._panel.tracks(series, record or self._panel.record(series, rows), rows)
            origins += [np.array([rows])] * len(layout.targets)
            frames.append((series.name, series.start + rows + np.arange(horizon)))
        windows = self._windows(tracks, origins)
        values = self._forecasts(windows, np.arange(len(tracks)), levels)
        values = (
            values.reshape(len(frames), -1, horizon, 1 + len(levels))
            .swapaxes(0, 1)
            .reshape(len(layout.targets), -1, 1 + len(levels))
        )

        steps = np.concatenate([own for _, own in frames])
        dates = layout.calendar.dates(steps)
        columns: dict[str, Any] = {self._time_name: steps if dates is None else dates}
        if layout.series:
            columns[layout.series] = np.repeat([name for name, _ in frames], horizon)
        columns |= {name: own[:, 0] for name, own in zip(layout.targets, values, strict=True)}
        for name, own in zip(layout.targets, values, strict=True):
            bounds = {_quantile_name(name, level): own[:, 1 + i] for i, level in enumerate(levels)}
            if taken := bounds.keys() & columns.keys():
                raise InputError(
                    f"{min(taken)!r} names both a column and a quantile of {name!r}. "
                    "Ask for other quantiles, or rename that column."
                )
            columns |= bounds
        return pd.DataFrame(columns)

    def evaluate(self, frame: Any, after: Any = None) -> dict[str, Any]:
        """A rolling backtest from every origin after the fitted rows, each seeing only its past.

        With `after`, a date or a row number, only what follows that is forecast.
        `naive_mae` is of repeating the last season; `coverage`, of the 80% interval.
        """
        placed, first = self._placed(frame), -(2**62)
        if after is not None:
            first = 1 + self._step_of(after)
        tracks, origins = self._after_training(placed, first)
        if new := sum(record is None for _, record in placed):
            logger.warning(
                "Taking %d series as new, and scoring the second half. "
                "If training saw those rows, the score is too good.",
                new,
            )
        windows, period = self._windows(tracks, origins), self._panel.naive_period
        ahead, sums = np.arange(self._panel.framing.horizon), np.zeros(5)
        values = np.concatenate([track.column.values for track in tracks])
        carried = np.concatenate(
            [filled(t.column.values - t.baseline.centre) + t.baseline.centre for t in tracks]
        )
        starts = np.cumsum([0, *(len(track.column.values) for track in tracks)])[windows.owners]
        rows = np.concatenate(origins)
        for which in Examples(windows).pieces():
            forecast, low, high = np.moveaxis(
                self._forecasts(windows, which, np.array(QUANTILES)), 2, 0
            )
            truth = values[(starts + rows)[which, None] + ahead]
            naive = carried[
                starts[which, None] + np.maximum(rows[which, None] - period + ahead % period, 0)
            ]
            parts = (
                abs(forecast - truth),
                (forecast - truth) ** 2,
                abs(naive - truth),
                (low <= truth) & (truth <= high),
            )
            sums += [*map(np.nansum, parts), np.sum(~np.isnan(truth))]
        means = dict(
            zip(("mae", "mse", "naive_mae", "coverage"), (sums[:4] / sums[4]).tolist(), strict=True)
        )
        return means | {"origins": len(rows) // len(self.layout.targets)}

    def score(self, frame: Any, y: None = None) -> float:
        return -self.evaluate(frame)["mae"]

    @property
    def layout(self) -> Layout:
        """Which columns play which part."""
        self._require_fitted()
        return self._panel.layout

    def plot(
        self, path: str | Path, history: Any = None, quantiles: Sequence[float] = QUANTILES
    ) -> None:
        """Draw the first series' history, forecast and outermost quantiles, as .svg or .html."""
        if Path(path).suffix.lower() not in (".svg", ".html"):
            raise InputError(f"Cannot draw {path}: a plot is .svg or .html. Choose such a name.")
        quantiles = np.ravel(quantiles).tolist() or QUANTILES
        frame, layout, horizon = (
            self.predict(history, quantiles),
            self.layout,
            self._panel.framing.horizon,
        )
        panels = []
        for index, (series, _) in enumerate(self._placed(history)[:MOST_PLOTTED]):
            rows, own = observed(series, layout), frame[index * horizon : (index + 1) * horizon]
            first = max(0, rows - max(4 * horizon, 60))
            for column, name in enumerate(layout.targets):
                bounds = [_quantile_name(name, pick(quantiles)) for pick in (min, max)]
                title = name if series.name is None else f"{series.name}: {name}"
                lines = (own[label].to_numpy() for label in (name, *bounds))
                panels.append(
                    chart.Panel(
                        title, series.start + first, series.values[first:rows, column], *lines
                    )
                )
        write_atomically(path, chart.chart(panels[:MOST_PLOTTED], layout.calendar.iso).encode())

    @property
    def _time_name(self) -> str:
        layout = self.layout
        name = layout.date[0] if len(layout.date) == 1 else "date" if layout.date else "step"
        while name in (layout.series, *layout.targets):
            name += "_"
        return name

    def _step_of(self, after: Any) -> int:
        if not self.layout.date:
            return whole_number("after", after, least=0)
        try:
            times = np.array([pd.Timestamp(after).to_datetime64()], "datetime64[us]")
        except (TypeError, ValueError):
            raise InputError(f"after must be a date, such as 2020-03-15, not {after!r}.") from None
        return int(self.layout.calendar.steps(times)[0])

    def _placed(self, frame: Any) -> list[tuple[Series, dict[str, Any] | None]]:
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

    def _after_training(
        self, placed: Sequence[tuple[Series, dict[str, Any] | None]], first: int = -(2**62)
    ) -> tuple[list[Track], list[Which]]:
        """Origins with a whole horizon after them. A new series is fitted on its first half."""
        panel, tracks, origins = self._panel, [], []
        for series, record in placed:
            rows = observed(series, panel.layout)
            record = record or panel.record(series, min(rows, max(FEWEST_ROWS, rows // 2)))
            own = np.arange(
                max(1, max(record["end"], first) - series.start), rows - panel.framing.horizon + 1
            )
            if len(own):
                tracks += panel.tracks(series, record, rows)
                origins += [own] * len(panel.layout.targets)
        if not tracks:
            raise InputError(
                "There is nothing to score: a backtest needs a whole horizon of rows, "
                f"{panel.framing.horizon}, after those that were fitted. Give later data."
            )
        return tracks, origins

    def _windows(self, tracks: Sequence[Track], origins: Sequence[Which]) -> Windows:
        return Windows(self._panel.framing, tracks, origins, len(self._panel.layout.targets))

    def _forecasts(self, windows: Windows, which: Which, levels: Array) -> Array:
        outputs, spreads = (
            self.ensemble_.outputs(Examples(windows), which),
            windows.spreads[windows.owners[which]],
        )
        return windows.restored(
            which, network.offsets(outputs, spreads, self.ensemble_.calibration, levels)
        )

    def _study(self, data: tuple[Layout, list[Series], bool]) -> dict[str, Any]:
        return Panel.study(data[0], data[1], int(self.horizon or 0)).schema

    def _adapted(
        self, schema: dict[str, Any], data: tuple[Layout, list[Series], bool]
    ) -> dict[str, Any]:
        """Fine-tuning keeps the network's framing, and fits the baselines to the new series."""
        panel, (layout, all_series, _) = Panel(schema), data
        if (layout.columns, layout.calendar) != (panel.layout.columns, panel.layout.calendar):
            raise InputError("The init model has other columns or another step than this data.")
        return schema | {"series": [panel.record(s, observed(s, layout)) for s in all_series]}

    def _use(self, schema: dict[str, Any]) -> None:
        super()._use(schema)
        self._panel = Panel(schema)

    def _encode(self, data: tuple[Layout, list[Series], bool]) -> Examples:
        panel, (layout, all_series, is_later) = self._panel, data
        if is_later:
            tracks, origins = self._after_training([panel.placed(series) for series in all_series])
        else:
            tracks, origins = [], []
            for series in all_series:
                rows = observed(series, layout)
                first = min(panel.framing.behind, rows // 4) + 1
                tracks += panel.tracks(series, panel.records[series.name], rows)
                origins += [np.arange(first, rows - panel.framing.horizon + 1)] * len(
                    layout.targets
                )
        windows = self._windows(tracks, origins)
        return Examples(windows, _Spreads(windows))

    def _defaults(self, examples: Examples) -> Plan:
        units = 32 * int(np.clip(round(np.log10(len(examples)) - 2), 1, 4))
        batch_size = int(np.clip(len(examples) // 64, 16, 128))
        passes = max(
            1, 8 / self._panel.framing.horizon**0.5
        )  # long horizons overlap, and so repeat
        return Plan(units, 1, 1, 0.4, batch_size, 0.002, 0.1, passes, members=3)

    def _member(self, parameters: Parameters, name: str) -> network.Corrector:
        panel, layout = self._panel, self._panel.layout
        width = len(layout.targets) + len(layout.inputs)
        features = Windows.features(
            panel.framing,
            len(layout.targets),
            width * (width > 1),
            len(layout.known),
            len(panel.seasons),
        )
        return network.Corrector(parameters, name, self.cell_, self.plan_, panel.framing, features)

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
        return self.windows.spreads[self.windows.owners[which]].astype(np.float32)


def _quantile_name(target: str, level: float) -> str:
    return f"{target}_q{100 * level:g}"


def _table(frame: Any) -> Table:
    if isinstance(frame, Table):
        return frame
    if isinstance(frame, str | bytes) or not hasattr(frame, "__len__"):
        raise InputError(
            f"Expected a DataFrame, a Series or an array, but got a {type(frame).__name__}."
        )
    is_pandas = isinstance(frame, pd.DataFrame | pd.Series)
    if np.ndim(frame) > 2:
        raise InputError(f"Expected (time,) or (time, columns), but got {np.shape(frame)}.")
    return Table.from_frame(
        frame if is_pandas else pd.Series(frame) if np.ndim(frame) == 1 else pd.DataFrame(frame)
    )


def _names(given: Any) -> list[str]:
    return (
        []
        if given is None
        else list(map(str, given if isinstance(given, list | tuple) else [given]))
    )
