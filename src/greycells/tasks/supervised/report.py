"""What the reports of the classifier, the regressor and the tagger share."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.word_features import WordFeatures
from greycells.inspector.activations import Activations, as_sequence
from greycells.inspector.embeddings import MOST_TOKENS, embedding_map
from greycells.inspector.generic import prefix_ends
from greycells.inspector.inputs import Labels, numeric_sequences, texts
from greycells.inspector.saliency import Saliency, by_occlusion
from greycells.inspector.subject import Inspectable, Request, Subject
from greycells.networks.executor import Executor
from greycells.networks.operations.embedding import Bags
from greycells.networks.tape import Steps, Tensor
from greycells.tasks.supervised.network import BLEND
from greycells.tasks.supervised.reading import Reader, as_items
from greycells.tasks.supervised.sound import samples_of

MOST_OCCLUDED = 40_000  # words, in all the copies of a text that each lack some


class ReadsSequences(Inspectable, Protocol):
    reader_: Reader


Model = TypeVar("Model", bound=ReadsSequences)


class SoundSubject(Subject[Model]):
    """The page's steps are a recording's frames, so it shows the network behind the front end."""

    wanted = "a recording"

    def __init__(self, model: Model, executor: Executor, request: Request) -> None:
        if model.reader_.sound:
            graph, weights = model.reader_.without_front_end(executor.graph), executor.parameters
            executor = Executor(graph, executor.backend)
            executor.parameters.load(weights.named(weights.values))
        super().__init__(model, executor, request)

    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        mel, given = self.model.reader_.sound, self.given
        assert mel
        is_one = not isinstance(given, list | tuple) and np.shape(given)[1:] in ((), (1,))
        self.example: Any = samples_of(self.one_of(as_items([given] if is_one else given)), mel)
        self.steps: Any = self.cut(mel.of(self.example))
        seconds = np.arange(len(self.steps)) * mel.stride / mel.sample_rate
        return [as_sequence(self.steps)], [Labels([f"{t:.2f}" for t in seconds], "numbers")]


class SequenceSubject(SoundSubject[Model]):
    """A model reading one text, recording or sequence. `example` is all of it; `steps` is cut."""

    wanted = "a text or a sequence like those that it learned from"
    measure: ClassVar[str]  # what `scores` gives

    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        reader = self.model.reader_
        self.words = words = reader.words
        if reader.sound:
            return super().read()
        if not words:
            self.example = self.one_of(numeric_sequences(self.given, reader.channels, True))
            self.steps = self.cut(self.example)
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
        if mel := self.model.reader_.sound:
            return ends, [self.example[: end * mel.stride + 1] for end in ends]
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
    table = Activations(subject.executor, alone)[f"{subject.scope}features"].value
    found = embedding_map(table, words.__getitem__)
    return found and found | {"of_input": True}
