"""Encoder, decoder and attention.

Attention sits between two decoder stacks and feeds nothing back into the first. So in training
each stack still runs over whole sentences in one scan.
"""

from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Indices
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.graph.cell import Cell
from greycells.layers.attention import attend
from greycells.layers.bags import BagEmbedding
from greycells.layers.dense import Dense
from greycells.layers.encoding import run_stack
from greycells.layers.parameters import Parameters
from greycells.layers.softmax import Softmax
from greycells.layers.stack import Stack, StackState
from greycells.layers.tape import Flow, Tape
from greycells.tasks.supervised.ensemble import Hyperparameters

DecoderState = tuple[StackState | None, StackState | None]


class Memory(NamedTuple):
    """What the decoder can look at."""

    sequences: Sequences
    keys: Flow
    values: Flow
    gist: Flow  # one row for each sentence


class TranslationNetwork:
    def __init__(
        self,
        parameters: Parameters,
        name: str,
        cell: Cell,
        plan: Hyperparameters,
        vocabularies: tuple[int, int],
        start: int,
    ) -> None:
        size = plan.embedding_size
        units = plan.hidden_size
        self.dropout = plan.dropout
        self.start = start
        self.source = BagEmbedding(parameters, f"{name}.source", vocabularies[0], size, size**-0.5)
        self.target = BagEmbedding(parameters, f"{name}.target", vocabularies[1], size, size**-0.5)
        self.encoder = Stack(
            parameters, cell, size, -(-units // 2), plan.layers, True, f"{name}.encoder."
        )
        self.asking = Stack(parameters, cell, size, units, plan.layers, prefix=f"{name}.asking.")
        read, asked = self.encoder.output_size, self.asking.output_size
        self.answering = Stack(parameters, cell, read, units, prefix=f"{name}.answering.")
        self.gist = Dense(parameters, f"{name}.gist", read, size)
        self.keys = Dense(parameters, f"{name}.keys", read, asked, gain=0.5)
        self.output = Dense(parameters, f"{name}.output", 2 * asked + read, size)
        self.softmax = Softmax(
            parameters, f"{name}.softmax", size, vocabularies[1], self.target.weight
        )

    def encode(self, tape: Tape, sources: Ragged) -> Memory:
        x = self._embed(tape, self.source, sources.values)
        values, ends, _ = run_stack(tape, self.encoder, x, sources.sequences, dropout=self.dropout)
        return Memory(sources.sequences, self.keys(tape, values), values, self.gist(tape, ends))

    def decode(
        self,
        tape: Tape,
        memory: Memory,
        before: Ragged,
        source_of: Indices,
        state: DecoderState = (None, None),
    ) -> tuple[Flow, DecoderState]:
        """What the softmax reads after each token of `before`, whose sentence is in `source_of`."""
        x = tape.sum(
            self._embed(tape, self.target, before.values), tape.take(memory.gist, source_of)
        )
        queries, _, first = run_stack(
            tape, self.asking, x, before.sequences, state[0], self.dropout
        )
        seen = attend(tape, queries, memory.keys, memory.values, memory.sequences, source_of)
        answers, _, second = run_stack(tape, self.answering, seen, before.sequences, state[1])
        joined = tape.dropout(tape.join(queries, seen, answers), self.dropout)
        return self.output(tape, joined), (first, second)

    def __call__(self, tape: Tape, sources: Ragged) -> Flow:
        return self.encode(tape, sources).values

    def loss(self, tape: Tape, sources: Ragged, targets: Ragged) -> float:
        # Each sentence ends with the token that starts the next.
        before = np.roll(targets.values, 1)
        memory = self.encode(tape, sources)
        tape.first_row = tape.before.answers
        x, _ = self.decode(
            tape, memory, Ragged(before, targets.sequences), targets.sequences.owners
        )
        if not tape.learns:
            return float(self.softmax.losses(x.value, targets.values).mean())
        losses, gradient = self.softmax.learn(x.value, targets.values, tape.gradients)
        tape.send(x, gradient)
        return float(losses.mean())

    def _embed(self, tape: Tape, embedding: BagEmbedding, tokens: Indices) -> Flow:
        positions = np.arange(len(tokens), dtype=np.int32)
        scales = np.full(len(tokens), embedding.weight.shape[1] ** 0.5 / 2, tape.backend.dtype)
        return tape.dropout(embedding(tape, len(tokens), positions, tokens, scales), self.dropout)
