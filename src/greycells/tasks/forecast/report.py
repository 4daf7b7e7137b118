"""A forecaster's page: what drives its baseline, and how its network corrects that."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.inspector.activations import as_sequence
from greycells.inspector.budget import evenly_spaced
from greycells.inspector.inputs import Labels
from greycells.inspector.saliency import Saliency, Targets, of_columns
from greycells.inspector.subject import Subject
from greycells.inspector.traces import MOST_STEPS
from greycells.networks.tape import Tensor
from greycells.tasks.forecast.autoregression import Autoregressions
from greycells.tasks.forecast.columns import observed
from greycells.tasks.forecast.model import QUANTILES, Forecaster
from greycells.tasks.forecast.projections import RegressionWindows, SmoothingWindows

MOST_ASKED = 100  # steps of the horizon
FEWEST_ROWS = 28  # of history, whose parts in the baseline are shown


class TaskSubject(Subject[Forecaster]):
    """An example is one target of one series. Their windows are cut already, by the model.

    Beside the graph's inputs, `labels` has the rows of history that the baseline reads.
    """

    role = "forecaster"
    wanted = "a history to go on from"

    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        layout = self.model.layout
        all_series, windows = self.model.coming_windows(self.given)
        chosen = self.one_of(range(len(windows.rows)))
        self.windows, self.which = windows.subset(np.array([chosen])), np.zeros(1, np.int64)
        place, self.target = divmod(chosen, len(layout.targets))
        self.series = all_series[place]
        (summary,) = self.model._forecasts(self.windows, np.array(QUANTILES))
        self.forecast = np.delete(summary, 1, axis=1)  # without the mean
        self.rows, self.trust = observed(self.series, layout), self.model.info()["trust_in_network"]
        self.baseline = self.windows.tracks[chosen].baseline
        self.ahead = evenly_spaced(len(self.forecast), MOST_ASKED)

        framing, batch = self.windows.framing, self.windows.take(self.which)
        self.medians, lags = batch.projection.medians, len(self.baseline.ar_weights)
        labels = [
            self._dates(np.arange(-framing.past, framing.future) * framing.segment, "segments"),
            self._dates(np.arange(-framing.lookback, framing.ahead), "single rows"),
            self._dates(np.arange(-self._kept(max(lags, FEWEST_ROWS)), 0), "history"),
        ]
        self.notes.append(
            f"The forecast is the baseline's, plus {self.trust:.0%} of a network's correction."
            if self.trust
            else "The baseline alone answers, since the network did not improve on it in "
            "validation. The network's gates and gradients are shown, but play no part."
        )
        self.notes.append(
            f"A step of the network is a segment of {framing.segment} row(s). It reads "
            f"{framing.past} segments of history and {framing.future} of the baseline's forecast."
        )
        return [as_sequence(batch.segments), as_sequence(batch.line)], labels

    def answer(self) -> str:
        (date,), (value, low, high) = self._dates(np.zeros(1, int)).tokens, self.forecast[0]
        who = "It" if self.trust else "The baseline alone"
        return f"{who} forecasts {value:.5g} for {date} ({low:.5g} to {high:.5g})."

    def targets(self) -> list[Targets]:
        names = [f"the network's correction for {date}" for date in self._dates(self.ahead).tokens]
        slopes = of_columns(self.ahead)
        return [Targets(self.outputs[0], "the correction", names, 0 * self.ahead, slopes)]

    def saliency(self) -> list[Saliency]:
        windows = self.windows
        if isinstance(windows, SmoothingWindows):
            of_baseline = self._of_smoothing(windows)
        else:
            assert isinstance(windows, RegressionWindows)
            of_baseline = self._of_regression(windows)
        return [of_baseline, *(super().saliency() if self.trust else ())]

    def _of_smoothing(self, windows: SmoothingWindows) -> Saliency:
        without = windows.without_each(0, len(self.labels[-1].tokens))[:, self.ahead].T
        return self._of_rows(
            without,
            "The baseline is exponential smoothing. A row's saliency is how much lower its "
            "forecast would be if that row were missing: orange raises it, and blue lowers it.",
        )

    def _of_regression(self, windows: RegressionWindows) -> Saliency:
        """It is linear in the residuals, so each row's part in a forecast is known exactly."""
        baseline, count = self.baseline, len(self.labels[-1].tokens)
        lags, span = len(baseline.ar_weights), baseline.structure.level_span
        autoregression = Autoregressions([baseline.ar_weights], len(self.forecast))
        weights = autoregression.forecast(np.zeros(lags, int), np.eye(lags))[:, self.ahead].T
        of_level = (1 - weights.sum(axis=1, keepdims=True)) / max(span, 1)
        weights = np.pad(weights, ((0, 0), (count, 0)))[:, -count:]
        weights += of_level * (np.arange(count, 0, -1) <= span)
        parts = weights * self._around(windows.residuals, count, 0)
        level = f" Its level is the mean departure of the last {span:,} rows." * (span > count)
        return self._of_rows(
            self.medians[0, self.ahead, None] - parts,
            "The baseline starts from the trend and seasons, which Predictions draws, and "
            "carries on the latest departures from them. A row's saliency is how much lower the "
            "forecast would be without its departure: orange raises it, and blue lowers it."
            + level,
        )

    def _of_rows(self, without: Array, note: str) -> Saliency:
        """From (steps, rows): the baseline's transformed forecast without each row."""
        whole, baseline = self.medians[0, self.ahead, None], self.baseline
        return Saliency(
            input=len(self.labels) - 1,
            names=[f"the baseline's forecast for {day}" for day in self._dates(self.ahead).tokens],
            made_at=None,
            first=[0] * len(self.ahead),
            sizes=baseline.restored(whole) - baseline.restored(without),
            measure="change in forecast",
            signed=True,
            note=note,
        )

    def predictions(self) -> dict[str, Any]:
        horizon, name = len(self.forecast), self.model.layout.targets[self.target]
        shown = min(self.rows, int(np.clip(4 * horizon, 60, MOST_STEPS)))
        windows, baseline = self.windows, self.baseline
        parts = []
        if isinstance(windows, RegressionWindows):
            path = self._around(windows.paths, self._kept(shown), horizon)
            if baseline.structure.differenced:  # it has no level of its own
                path = path + self._around(windows.residuals, 1, 0)
            parts.append(("trend and seasons", baseline.restored(path)))
        if self.trust:
            own = windows.restored(self.which, self.medians[..., None].copy())
            parts.append(("baseline", own.ravel()))
        return {
            "kind": "forecast",
            "title": name if self.series.name is None else f"{self.series.name}: {name}",
            "target": name,
            "dates": self._dates(np.arange(-shown, horizon)).tokens,
            "history": self.series.values[self.rows - shown : self.rows, self.target],
            "forecast": self.forecast[:, 0],
            "low": self.forecast[:, 1],
            "high": self.forecast[:, 2],
            "parts": parts,
        }

    def _kept(self, rows: int) -> int:
        """As many of so many latest rows as the windows have, and a page can hold."""
        return min(rows, int(self.windows.rows[self.which[0]]), MOST_STEPS)

    def _around(self, values: Array, before: int, after: int) -> Array:
        origin = self.windows.origins[self.which[0]]
        return values[origin - before : origin + after]

    def _dates(self, offsets: Array, name: str = "") -> Labels:
        """Of the rows so far from the first that is forecast."""
        dates = self.model.layout.calendar.iso(self.series.start + self.rows + offsets)
        return Labels(list(map(str, dates)), "dates", name)
