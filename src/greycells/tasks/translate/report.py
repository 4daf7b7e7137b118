"""A translator's page: its translation of one sentence, and where its attention went."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from greycells.data.ragged import Ragged
from greycells.inspector.activations import as_sequence
from greycells.inspector.embeddings import embedding_map
from greycells.inspector.inputs import Labels, texts
from greycells.inspector.saliency import Targets, of_log_probability
from greycells.inspector.subject import Subject
from greycells.networks.operations.attention import Pairs
from greycells.networks.tape import Tape, Tensor
from greycells.tasks.translate.model import (
    LONGEST_SENTENCE,
    Translator,
    checked_sentences,
    encoded,
)

MOST_TOKENS = 100  # of the source: attention is a table of that by the translation


class TaskSubject(Subject[Translator]):
    role = "translator"
    wanted = "a sentence"

    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        reading, writing = self.model.tokenizers_
        given = self.one_of(texts(self.given))[:LONGEST_SENTENCE]
        (sentence,) = checked_sentences([given], "input")
        ids = encoded(reading, [" ".join(self.cut(sentence.split()[:MOST_TOKENS]))]).values
        if len(ids) > MOST_TOKENS:
            self.notes.append(f"The source was cut to its first {MOST_TOKENS} tokens.")
            ids = np.delete(ids, np.s_[MOST_TOKENS - 1 : -1])
        (written,) = self.model.search(Ragged.of([ids]))
        self.written = np.array([*written, writing.newline], np.int32)
        self.translation = Labels.of_tokens(writing, self.written).tokens
        before = np.roll(self.written, 1)  # the decoder begins by reading the end token
        labels = [
            Labels.of_tokens(reading, ids, "source"),
            Labels.of_tokens(writing, before, "translation"),
        ]
        return [as_sequence(ids), as_sequence(before)], labels

    def answer(self) -> str:
        return (
            f"It answers “{self.model.tokenizers_[1].decode(self.written[:-1].tolist()).strip()}”"
        )

    def targets(self) -> list[Targets]:
        label, rows = self.model.tokenizers_[1].label, np.arange(len(self.written))
        names = [f"“{label(token)}” coming next" for token in self.written]
        slopes = of_log_probability(self.written)
        return [Targets(self.outputs[0], "the token's log-probability", names, rows, slopes)]

    def predictions(self) -> dict[str, Any]:
        queries, keys, _ = self.graph.vertices[self.graph.value("context")].args
        weights = Pairs(
            Tape(self.executor.backend), self.activations[queries], self.activations[keys]
        ).weights()
        return {
            "kind": "attention",
            "translation": self.translation,
            "weights": weights.value.reshape(len(self.written), -1),
        }

    def embeddings(self) -> dict[str, Any] | None:
        tokenizer, table = self.model.tokenizers_[0], self.table(self.embedding())
        return embedding_map(
            table, tokenizer.label, self.activations["x"].value, tokenizer.unsampleable
        )
