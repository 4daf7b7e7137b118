"""A translator reading one sentence, and writing its translation."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.inspector.embeddings import embedding_map
from greycells.inspector.influence import Questions, Watch, by_copies
from greycells.inspector.strand import Strand
from greycells.inspector.subject import Subject
from greycells.inspector.subjects.inputs import texts
from greycells.inspector.subjects.language import spelled, through_softmax
from greycells.layers.attention import Pairs
from greycells.layers.tape import Flow, Tape
from greycells.tasks.translate.model import LONGEST_SENTENCE, checked_sentences, encoded

MOST_TOKENS = 100  # of the source: attention is a table of that by the translation


class Translating(Subject):
    role = "translator"
    wanted = "a sentence"

    def run(self) -> None:
        network, (reading, writing) = self.network, self.model._tokenizers
        (sentence,) = checked_sentences(
            [self.one_of(texts(self.given))[:LONGEST_SENTENCE]], "input"
        )
        words = self.cut(sentence.split()[:MOST_TOKENS], network.encoder)
        ids = encoded(reading, [" ".join(words)]).values
        if len(ids) > MOST_TOKENS:
            self.notes.append(f"The source was cut to its first {MOST_TOKENS} tokens.")
            ids = np.delete(ids, np.s_[MOST_TOKENS - 1 : -1])
        self.source = Ragged.of([ids])
        (written,) = self.model._search(self.source)
        self.written = np.array([*written, network.start], np.int32)
        self.before = Ragged.of([np.roll(self.written, 1)])

        self.watches = [Watch.over(network, name) for name in ("encoder", "asking", "answering")]
        self.outputs = self.forward(Tape(self.model.ensemble_.backend), np.zeros(1, int)).value
        source, target = spelled(reading, ids), spelled(writing, self.before.values)
        names = "encoder", "decoder before attention", "decoder after attention"
        self.strands = [
            Strand(name, watch.stack, watch.x, text)
            for name, watch, text in zip(names, self.watches, (source, target, target), strict=True)
        ]

    def forward(self, tape: Tape, which: Array) -> Flow:
        memory = self.network.encode(tape, self.source.take(which))
        before = self.before.take(which)
        return self.network.decode(tape, memory, before, before.sequences.owners)[0]

    def influence(self) -> dict[str, Any]:
        label = self.model._tokenizers[1].label
        names = [f"“{label(token)}” as token {step}" for step, token in enumerate(self.written)]
        slopes = through_softmax(self.network.softmax, self.outputs, self.written)
        questions = Questions("the log-probability of", names, np.arange(len(names)), slopes)
        return by_copies(self.forward, self.watches[0], self.strands, questions)

    def predictions(self) -> dict[str, Any]:
        backend = self.model.ensemble_.backend
        memory = self.network.encode(Tape(backend), self.source)
        pairs = Pairs(memory.sequences, self.before.sequences.owners)
        weights = pairs.weights(backend, self.strands[1].outputs, memory.keys.value)
        return {
            "kind": "attention",
            "translation": spelled(self.model._tokenizers[1], self.written).tokens,
            "weights": weights.reshape(len(self.written), -1),
        }

    def embeddings(self) -> dict[str, Any] | None:
        embedding, tokenizer = self.network.source, self.model._tokenizers[0]
        table = embedding.weight.of(embedding.parameters.values)
        return embedding_map(table, tokenizer.label, self.source.values, tokenizer.unsampleable)
