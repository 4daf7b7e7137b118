"""A forecaster going on from a history."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.inspector.influence import Questions, Watch, by_copies
from greycells.inspector.strand import MOST_STEPS, Strand, Text, spread
from greycells.inspector.subject import Subject
from greycells.layers.tape import Flow, Tape
from greycells.tasks.forecast.columns import observed
from greycells.tasks.forecast.model import QUANTILES

MOST_ASKED = 100  # steps of the horizon


class Forecasting(Subject):
    """An example is one target of one series. Their windows are cut already, by the model."""

    role = "forecaster"
    wanted = "a history to go on from"

    def run(self) -> None:
        model, layout = self.model, self.model.layout
        forecasts = model._coming(self.given, QUANTILES).values
        placed = model._placed(self.given)
        place, self.target = self.one_of(list(np.ndindex(forecasts.shape[:2])))
        self.forecast = forecasts[place, self.target]
        self.series, record = placed[place]
        self.rows = rows = observed(self.series, layout)
        record = record or model.panel_.record(self.series, rows)
        self.windows = model.panel_.windows([(self.series, record, np.array([rows]))])

        self.watch = Watch.over(self.network, "stack")
        self.forward(Tape(model.ensemble_.backend), np.zeros(1, int))
        framing = self.windows.framing
        starts = rows + np.arange(-framing.past, framing.future) * framing.segment
        text = Text(self._dates(starts), "numbers")
        self.strands = [Strand("network", self.watch.stack, self.watch.x, text)]
        self.notes.append(
            f"A step of the network is {framing.segment} row(s) of the series. It reads "
            f"{framing.past} such steps of history and {framing.future} of a linear baseline's "
            "forecast, which it corrects."
        )

    def forward(self, tape: Tape, which: Array) -> Flow:
        return self.network(tape, self.windows.take(which + self.target))

    def influence(self) -> dict[str, Any]:
        ahead = spread(len(self.forecast), MOST_ASKED)
        names = [f"the network's correction for {date}" for date in self._dates(self.rows + ahead)]
        slopes = ahead[:, None] == np.arange(2 * len(self.forecast))
        questions = Questions("", names, np.zeros(len(ahead), int), slopes)
        return by_copies(self.forward, self.watch, self.strands, questions)

    def predictions(self) -> dict[str, Any]:
        horizon, name = len(self.forecast), self.model.layout.targets[self.target]
        first = max(0, self.rows - int(np.clip(4 * horizon, 60, MOST_STEPS)))
        return {
            "kind": "forecast",
            "title": name if self.series.name is None else f"{self.series.name}: {name}",
            "dates": self._dates(np.arange(first, self.rows + horizon)),
            "history": self.series.values[first : self.rows, self.target],
            "forecast": self.forecast[:, 0],
            "low": self.forecast[:, 1],
            "high": self.forecast[:, 2],
        }

    def _dates(self, rows: Array) -> list[str]:
        return list(map(str, self.model.layout.calendar.iso(self.series.start + rows)))
