"""A tagger's page: each word's tag, and its rivals."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from greycells.inspector.activations import as_sequence
from greycells.inspector.generic import MOST_LINES, lines
from greycells.inspector.inputs import Labels, numeric_sequences
from greycells.inspector.saliency import Targets, of_log_probability
from greycells.inspector.subject import Subject
from greycells.networks.tape import Tensor
from greycells.readers.splitting import Segmentation
from greycells.tasks.supervised.calibration import log_softmax
from greycells.tasks.supervised.report import bags_of, word_map
from greycells.tasks.tag.model import Tagger

RIVALS = 6


class TaskSubject(Subject[Tagger]):
    role = "tagger"
    wanted = "a sentence or a sequence like those that it learned from"

    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        if (segmentation := self.model.schema_.segmentation) is None:
            channels = self.model.reader_.channels
            steps = self.cut(self.one_of(numeric_sequences(self.given, channels, True)))
            (self.tags,) = self.model.predict([steps])
            self.words = [f"step {index}" for index in range(len(steps))]
            return [as_sequence(steps)], [Labels.of_numbers(steps)]
        self.sentences = _sentences(self.given, segmentation)
        self.words = self.cut(self.one_of(self.sentences))
        (self.tags,) = self.model.predict([self.words])
        return [bags_of(self.model.words_, [self.words])], [Labels(self.words, "words")]

    def targets(self) -> list[Targets]:
        names = [f"“{word}” being {tag}" for word, tag in zip(self.words, self.tags, strict=True)]
        slopes = of_log_probability(np.array([self.model.tags_.index(tag) for tag in self.tags]))
        rows = np.arange(len(names))
        return [Targets(self.outputs[0], "the tag's log-probability", names, rows, slopes)]

    def predictions(self) -> dict[str, Any]:
        probabilities = np.exp(log_softmax(self.activations["logits"].value))
        if self.model.schema_.numbers:
            shown = np.argsort(-probabilities.max(axis=0))[:MOST_LINES]
            names, steps = [str(self.model.tags_[tag]) for tag in shown], np.arange(len(self.tags))
            return lines("classes", steps, names, probabilities[:, shown], probabilities.shape[1])
        rivals = np.argsort(-probabilities, axis=1)[:, :RIVALS]
        return {
            "kind": "tags",
            "tags": self.tags,
            "labels": self.model.tags_,
            "rivals": rivals.tolist(),
            "probabilities": np.take_along_axis(probabilities, rivals, axis=1),
        }

    def embeddings(self) -> dict[str, Any] | None:
        words = self.model.schema_.words
        return word_map(self, words, [self.words, *self.sentences]) if words else None


def _sentences(given: Any, split: Segmentation) -> list[list[str]]:
    """From a text, a list of words, or a list of such lists."""
    if isinstance(given, str):
        return [split(given)]
    items = list(given) if isinstance(given, Iterable) else [given]
    if all(isinstance(item, Iterable) and not isinstance(item, str) for item in items):
        return list(map(list, items))
    return [items]
