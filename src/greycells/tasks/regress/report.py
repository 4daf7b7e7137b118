"""A regressor's page: its values, for the whole input or at each step."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.inspector.generic import MOST_LINES, output_lines
from greycells.inspector.saliency import Targets, of_columns
from greycells.tasks.regress.model import Regressor
from greycells.tasks.supervised.report import SequenceSubject


class TaskSubject(SequenceSubject[Regressor]):
    role = "regressor"
    measure = "output"

    def answer(self) -> str | None:
        if self.model.schema_.per_step:
            return None
        (values,) = self.scores([self.example])
        shown = [f"{value:.5g}" for value in values[:MOST_LINES]]
        return f"It answers {', '.join(shown)}{' and more' * (len(values) > MOST_LINES)}."

    def targets(self) -> list[Targets]:
        units = np.asarray(self.model.schema_.targets.spread)
        if self.model.schema_.per_step:
            rows = np.arange(len(self.steps))
            names, columns = [f"the first output at step {row}" for row in rows], 0 * rows
        else:
            columns = np.arange(len(units))
            names, rows = [f"output {column}" for column in columns], 0 * columns
        return [Targets(self.explained, "the output", names, rows, of_columns(columns, units))]

    def scores(self, items: list[Any]) -> Array:
        return np.reshape(self.model.predict(items), (len(items), -1))

    def predictions(self) -> dict[str, Any]:
        if self.model.schema_.per_step:
            values = self.model.predict([self.steps])[0]
            return output_lines("outputs", np.arange(len(values)), values)
        steps, parts = self.prefixes()
        return output_lines("estimates", steps, self.scores(parts))
