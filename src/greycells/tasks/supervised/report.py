"""What the reports of the classifier, the regressor and the tagger share."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.word_features import WordFeatures
from greycells.inspector.embeddings import MOST_TOKENS, embedding_map
from greycells.inspector.generic import prefix_ends
from greycells.inspector.inputs import Labels, numeric_sequences, texts
from greycells.inspector.saliency import Saliency, by_occlusion
from greycells.inspector.subject import Inspectable, Subject
from greycells.inspector.taps import Taps, as_sequence
from greycells.networks.operations.embedding import Bags
from greycells.networks.tape import Steps, Tensor
from greycells.tasks.supervised.network import BLEND
from greycells.tasks.supervised.reading import Reader

MOST_OCCLUDED = 40_000  # words, in all the copies of a text that each lack some


class ReadsSequences(Inspectable, Protocol):
    reader_: Reader


Model = TypeVar("Model", bound=ReadsSequences)


class SequenceSubject(Subject[Model]):
    """A model reading one text or numeric sequence. `example` is all of it, and `steps` is cut."""

    wanted = "a text or a sequence like those that it learned from"
    measure: ClassVar[str]  # what `scores` gives

    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        reader = self.model.reader_
        self.words = words = reader.words
        if not words:
            self.example: Any = self.one_of(numeric_sequences(self.given, reader.channels, True))
            self.steps: Any = self.cut(self.example)
            if BLEND in self.graph.names:
                self.notes.append(
                    "A reservoir of filters answers too. Predictions and saliency include it."
                )
            return [as_sequence(self.steps)], [Labels.of_numbers(self.steps)]
        self.texts = texts(self.given)
        self.example = self.one_of(self.texts)
        self.steps = self.cut(split := words.splitting(self.example))
        if len(split) == words.splitting.most_words:
            self.notes.append("A longer text is cut: the model reads its two ends.")
        return [bags_of(words, [self.steps])], [Labels(self.steps, "words")]

    @property
    def explained(self) -> int:
        """The value whose gradient is the saliency."""
        return self.graph.names.get(BLEND, self.outputs[0])

    def prefixes(self) -> tuple[Array, list[Any]]:
        """Some steps, and the input up to each."""
        ends = prefix_ends(len(self.steps), self.affordable_runs(len(self.steps)))
        parts = [self.steps[: end + 1] for end in ends]
        return ends, list(map(" ".join, parts)) if self.words else parts

    @abstractmethod
    def scores(self, items: list[Any]) -> Array:
        """(items, predictions): the whole model's, for the predictions that `targets` names."""

    def saliency(self) -> list[Saliency]:
        """A gradient says little of what a whole word does, so each is really left out."""
        if not self.words:
            return super().saliency()
        length, (targets,) = len(self.steps), self.targets()
        most = min(self.affordable_runs(length), MOST_OCCLUDED / length)

        def scores(copies: list[list[str]]) -> Array:
            return self.scores(list(map(" ".join, copies)))

        return [by_occlusion(self.steps, scores, list(targets.names), self.measure, most)]

    def embeddings(self) -> dict[str, Any] | None:
        if not self.words:
            return None
        sentences = [self.steps, *map(self.words.splitting, self.texts[:10_000])]
        return word_map(self, self.words, sentences)


def bags_of(features: WordFeatures, sentences: Sequence[Sequence[str]]) -> Tensor:
    taken = features.encode(sentences).take(np.arange(len(sentences)))
    bags: Any = Bags(taken.positions, taken.features, taken.scales)
    return Tensor(bags, Steps(taken.sequences), needs_gradient=False)


def word_map(
    subject: Subject[Any], features: WordFeatures, sentences: Iterable[Sequence[str]]
) -> dict[str, Any] | None:
    """Such a model keeps no list of words, so the map is of those in the input."""
    words = list(dict.fromkeys(islice(chain.from_iterable(sentences), 200_000)))[:MOST_TOKENS]
    alone = {subject.graph.value("x"): bags_of(features, [[word] for word in words])}
    table = Taps(subject.executor, alone)[f"{subject.scope}features"].value
    found = embedding_map(table, words.__getitem__)
    return found and found | {"of_input": True}
