"""A transcriber's page: where in the recording each token is written, and what led to it."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.inspector.generic import MOST_LINES, lines
from greycells.inspector.saliency import Targets, of_log_probability
from greycells.networks.operations.ctc import BLANK
from greycells.tasks.supervised.report import SoundSubject
from greycells.tasks.transcribe.model import Transcriber
from greycells.tasks.transcribe.network import frames_in_step


class TaskSubject(SoundSubject[Transcriber]):
    role = "transcriber"

    @property
    def probabilities(self) -> Array:
        return self.activations[self.graph.outputs[0]].value

    def name(self, label: int) -> str:
        return "the blank" if label == BLANK else f"“{self.model.labels_[label]}”"

    def answer(self) -> str:
        return f"It writes “{self.model.predict([self.example])[0]}”."

    def targets(self) -> list[Targets]:
        """The step at which each token is written; or the first, if none is."""
        best, stride = self.probabilities.argmax(axis=1), frames_in_step(self.graph)
        rows = np.flatnonzero((np.diff(best, prepend=BLANK) != 0) & (best != BLANK))
        rows = rows if len(rows) else np.zeros(1, int)
        names = [f"{self.name(best[row])} at frame {row * stride}" for row in rows]
        slopes = of_log_probability(best[rows])
        return [Targets(self.outputs[0], "the token's log-probability", names, rows, slopes)]

    def predictions(self) -> dict[str, Any]:
        shares = self.probabilities
        shown = np.argsort(-shares.max(axis=0), kind="stable")[:MOST_LINES]
        frames = np.arange(len(shares)) * frames_in_step(self.graph)
        names = list(map(self.name, shown))
        return lines("outputs", frames, names, shares[:, shown], shares.shape[1])
