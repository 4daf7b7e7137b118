"""A tagger reading one sentence."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.inspector.influence import Questions, Watch, by_copies, of_log_probability
from greycells.inspector.strand import Strand, Text
from greycells.inspector.subject import Subject
from greycells.inspector.subjects.inputs import word_map
from greycells.layers.tape import Flow, Tape
from greycells.readers.splitting import Segmentation
from greycells.tasks.supervised.calibration import log_softmax
from greycells.tasks.supervised.ensemble import Examples

RIVALS = 6


class Tagging(Subject):
    role = "tagger"
    wanted = "a sentence"

    def run(self) -> None:
        self.sentences = _sentences(self.given, self.model.schema_.segmentation)
        self.watch = Watch.over(self.network, "stack")
        words = self.cut(self.one_of(self.sentences), self.watch.stack)
        (self.tags,) = self.model.predict([words])
        self.encoded = self.model.schema_.words.encode([words])
        self.logits = self.forward(Tape(self.model.ensemble_.backend), np.zeros(1, int)).value
        self.strands = [Strand("network", self.watch.stack, self.watch.x, Text(words, "words"))]

    def forward(self, tape: Tape, which: Array) -> Flow:
        return self.network(tape, self.encoded.take(which))

    def influence(self) -> dict[str, Any]:
        words = self.strands[0].text.tokens
        names = [f"“{word}” being {tag}" for word, tag in zip(words, self.tags, strict=True)]
        answers = np.array([self.model.tags_.index(tag) for tag in self.tags])
        slopes = of_log_probability(log_softmax(self.logits), answers)
        questions = Questions("the log-probability of", names, np.arange(len(words)), slopes, True)
        return by_copies(self.forward, self.watch, self.strands, questions)

    def predictions(self) -> dict[str, Any]:
        ensemble = self.model.ensemble_
        logits = ensemble.outputs(Examples(self.encoded)) * np.exp(-ensemble.calibration[0])
        probabilities = np.exp(log_softmax(logits))
        rivals = np.argsort(-probabilities, axis=1)[:, :RIVALS]
        return {
            "kind": "tags",
            "tags": self.tags,
            "labels": self.model.tags_,
            "rivals": rivals.tolist(),
            "probabilities": np.take_along_axis(probabilities, rivals, axis=1),
        }

    def embeddings(self) -> dict[str, Any] | None:
        sentences = [self.strands[0].text.tokens, *self.sentences]
        return word_map(self.network.front, self.model.schema_.words, sentences)


def _sentences(given: Any, split: Segmentation) -> list[list[str]]:
    """From a text, a list of words, or a list of such lists."""
    if isinstance(given, str):
        return [split(given)]
    items = list(given) if isinstance(given, Iterable) else [given]
    if all(isinstance(item, Iterable) and not isinstance(item, str) for item in items):
        return list(map(list, items))
    return [items]
