"""A classifier's page: its answer, what pushed it there, and how it changed as it read."""

from functools import cached_property
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.inspector.generic import MOST_LINES, lines
from greycells.inspector.saliency import Targets, of_columns, of_log_probability
from greycells.tasks.classify.model import Classifier
from greycells.tasks.supervised.report import SequenceSubject


class TaskSubject(SequenceSubject[Classifier]):
    role = "classifier"
    measure = "log-odds"

    @cached_property
    def probabilities(self) -> Array:
        return self.model.predict_proba([self.example])[0]

    @property
    def likeliest(self) -> Array:
        return np.argsort(-self.probabilities, kind="stable")[:MOST_LINES]

    def answer(self) -> str:
        if self.model.multilabel_:
            given = np.flatnonzero(self.probabilities > 0.5)
            labels = (f"“{self.model.classes_[i]}” at {self.probabilities[i]:.1%}" for i in given)
            return f"It answers {', '.join(labels) or 'with no label'}."
        best = self.likeliest[0]
        return f"It answers “{self.model.classes_[best]}”, at {self.probabilities[best]:.1%}."

    def targets(self) -> list[Targets]:
        classes, quantity = self.likeliest, "the class's log-probability"
        names = [f"the class “{label}”" for label in self.model.classes_[classes]]
        rows = np.zeros_like(classes)
        if self.model.multilabel_:
            return [Targets(self.explained, "the label's logit", names, rows, of_columns(classes))]
        return [Targets(self.explained, quantity, names, rows, of_log_probability(classes))]

    def scores(self, items: list[Any]) -> Array:
        """Unlike a probability, the odds still move where the model is almost sure."""
        shares, classes = self.model.predict_proba(items).clip(1e-300), self.likeliest
        others = shares @ (np.arange(shares.shape[1])[:, None] != classes)
        others = 1 - shares[:, classes] if self.model.multilabel_ else others
        return np.log(shares[:, classes]) - np.log(others.clip(1e-300))

    def predictions(self) -> dict[str, Any]:
        steps, parts = self.prefixes()
        probabilities = self.model.predict_proba(parts)
        shown = np.argsort(-probabilities[-1] - probabilities.max(axis=0) / 2)[:MOST_LINES]
        shown = shown[np.argsort(-probabilities[-1, shown])]
        names = [str(label) for label in self.model.classes_[shown]]
        return lines("classes", steps, names, probabilities[:, shown], probabilities.shape[1])
