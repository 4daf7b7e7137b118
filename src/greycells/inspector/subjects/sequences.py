"""A classifier or a regressor reading one text or numeric sequence."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.inspector.influence import (
    WORK,
    Questions,
    Watch,
    by_copies,
    of_log_probability,
)
from greycells.inspector.strand import Strand, Text, flops, spread
from greycells.inspector.subject import Subject
from greycells.inspector.subjects.inputs import numeric_sequences, texts, word_map
from greycells.layers.stack import Stack
from greycells.layers.tape import Flow, Tape
from greycells.tasks.supervised.calibration import log_softmax

MOST_BEGINNINGS, MOST_LINES = 100, 6


class _Sequence(Subject):
    wanted = "a text or a sequence like those that it learned from"

    def run(self) -> None:
        self.reader = self.model.reader_
        self.watch = Watch.over(getattr(self.network, "summary", self.network), "stack")
        if self.reader.words:
            self.texts = texts(self.given)
            words = self.reader.words.splitting(self.one_of(self.texts))
            self.steps: Any = self.cut(words, self.watch.stack)
            if len(words) == self.reader.words.splitting.most_words:
                self.notes.append("A longer text is cut: the model reads its two ends.")
            text = Text(self.steps, "words")
        else:
            sequences = numeric_sequences(self.given, self.reader.facts()["features"], gaps=True)
            self.steps = self.cut(self.one_of(sequences), self.watch.stack)
            text = Text.of_numbers(self.steps)
        self.encoded = self.reader.encode([self.beginning(len(self.steps))])
        self.outputs = self.forward(Tape(self.model.ensemble_.backend), np.zeros(1, int)).value
        self.strands = [Strand("network", self.watch.stack, self.watch.x, text)]

    def beginning(self, length: int) -> Any:
        return " ".join(self.steps[:length]) if self.reader.words else self.steps[:length]

    def beginnings(self) -> tuple[Array, list[Any]]:
        steps = beginnings(len(self.steps), [self.watch.stack] * len(self.model.ensemble_.members))
        return steps, [self.beginning(step + 1) for step in steps]

    def forward(self, tape: Tape, which: Array) -> Flow:
        return self.network(tape, self.encoded.take(which))

    def embeddings(self) -> dict[str, Any] | None:
        if not self.reader.words:
            return None
        sentences = [self.steps, *map(self.reader.words.splitting, self.texts[:10_000])]
        return word_map(self.network.front, self.reader.words, sentences)


class Classifying(_Sequence):
    role = "classifier"

    def influence(self) -> dict[str, Any]:
        likeliest = np.argsort(-self.model.predict_proba([self.beginning(len(self.steps))])[0])
        classes = likeliest[:MOST_LINES]
        rows = np.zeros(len(classes), int)
        names = [f"the class “{self.model.classes_[index]}”" for index in classes]
        slopes = of_log_probability(log_softmax(self.outputs)[rows], classes)
        questions = Questions("the log-probability of", names, rows, slopes)
        return by_copies(self.forward, self.watch, self.strands, questions)

    def predictions(self) -> dict[str, Any]:
        steps, parts = self.beginnings()
        probabilities = self.model.predict_proba(parts)
        shown = np.argsort(-probabilities[-1] - probabilities.max(axis=0) / 2)[:MOST_LINES]
        shown = shown[np.argsort(-probabilities[-1, shown])]
        names = [str(label) for label in self.model.classes_[shown]]
        return lines("classes", steps, names, probabilities[:, shown], probabilities.shape[1])


class Regressing(_Sequence):
    role = "regressor"

    def influence(self) -> dict[str, Any]:
        rows, count = self.outputs.shape
        slopes = np.diag(self.model.schema_.targets.spread)  # into the user's units
        if self.model.schema_.per_step:
            names = [f"the first output at step {step}" for step in range(rows)]
            questions = Questions("", names, np.arange(rows), slopes[[0] * rows], by_step=True)
        else:
            names = [f"output {index}" for index in range(count)]
            questions = Questions("", names, np.zeros(count, int), slopes)
        return by_copies(self.forward, self.watch, self.strands, questions)

    def predictions(self) -> dict[str, Any]:
        if self.model.schema_.per_step:
            return output_lines(self.model.predict([self.steps])[0])
        steps, parts = self.beginnings()
        return output_lines(self.model.predict(parts), steps)


def beginnings(steps: int, stacks: list[Stack]) -> Array:
    """Where to stop reading and ask. One answer is all that there is, so each takes a new pass."""
    return spread(steps, np.clip(WORK / 2 / steps / flops(*stacks), 2, MOST_BEGINNINGS))


def output_lines(values: Array, ends: Array | None = None) -> dict[str, Any]:
    """The outputs at every step; or after each of some beginnings, given by their last steps."""
    values = values.reshape(len(values), -1)
    names = [f"output {index}" for index in range(min(values.shape[1], MOST_LINES))]
    kind, steps = ("outputs", np.arange(len(values))) if ends is None else ("estimates", ends)
    return lines(kind, steps, names, values[:, :MOST_LINES], values.shape[1])


def lines(kind: str, steps: Array, names: list[str], values: Array, total: int) -> dict[str, Any]:
    return {"kind": kind, "steps": steps.tolist(), "names": names, "values": values, "total": total}
