"""A tagger's page: each word's tag, and its rivals."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from greycells.inspector.inputs import Labels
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
    wanted = "a sentence"

    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        self.sentences = _sentences(self.given, self.model.schema_.segmentation)
        self.words = self.cut(self.one_of(self.sentences))
        (self.tags,) = self.model.predict([self.words])
        return [bags_of(self.model.schema_.words, [self.words])], [Labels(self.words, "words")]

    def targets(self) -> list[Targets]:
        names = [f"“{word}” being {tag}" for word, tag in zip(self.words, self.tags, strict=True)]
        slopes = of_log_probability(np.array([self.model.tags_.index(tag) for tag in self.tags]))
        rows = np.arange(len(names))
        return [Targets(self.outputs[0], "the tag's log-probability", names, rows, slopes)]

    def predictions(self) -> dict[str, Any]:
        probabilities = np.exp(log_softmax(self.taps["logits"].value))
        rivals = np.argsort(-probabilities, axis=1)[:, :RIVALS]
        return {
            "kind": "tags",
            "tags": self.tags,
            "labels": self.model.tags_,
            "rivals": rivals.tolist(),
            "probabilities": np.take_along_axis(probabilities, rivals, axis=1),
        }

    def embeddings(self) -> dict[str, Any] | None:
        return word_map(self, self.model.schema_.words, [self.words, *self.sentences])


def _sentences(given: Any, split: Segmentation) -> list[list[str]]:
    """From a text, a list of words, or a list of such lists."""
    if isinstance(given, str):
        return [split(given)]
    items = list(given) if isinstance(given, Iterable) else [given]
    if all(isinstance(item, Iterable) and not isinstance(item, str) for item in items):
        return list(map(list, items))
    return [items]
