"""Embedding, recurrent layers and softmax."""

from dataclasses import dataclass

import numpy as np

from greycells.backends.arrays import copy
from greycells.backends.protocol import Array, Backend, Indices, RuntimeScalar
from greycells.backends.randomness import new_seed
from greycells.backends.sequences import Sequences
from greycells.checks import whole_number
from greycells.data.batches import Batch
from greycells.errors import InputError
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.layers.embedding import Embedding
from greycells.layers.noise import Noise
from greycells.layers.parameters import Parameters
from greycells.layers.softmax import Candidates, Softmax
from greycells.layers.stack import MAX_LAYERS, Stack, StackState


@dataclass(frozen=True)
class Shape:
    """All that decides which weights a network has, beside its cell."""

    vocabulary_size: int
    embedding_size: int
    hidden_size: int
    layers: int
    tied: bool  # whether the softmax uses the embedding's weights

    def __post_init__(self) -> None:
        whole_number("vocabulary_size", self.vocabulary_size, most=2**24)
        whole_number("embedding_size", self.embedding_size, most=MAX_SIZE)
        whole_number("hidden_size", self.hidden_size, most=MAX_SIZE)
        whole_number("layers", self.layers, most=MAX_LAYERS)


class Network:
    def __init__(self, cell: Cell, shape: Shape, backend: Backend) -> None:
        self.cell, self.shape, self.backend = cell, shape, backend
        self.parameters = parameters = Parameters(backend)
        size = shape.embedding_size
        self.stack = Stack(parameters, cell, size, shape.hidden_size, shape.layers)
        if shape.tied and size != self.stack.output_size:
            raise InputError(
                f"Tied weights need an embedding as wide as the cell's output, "
                f"{self.stack.output_size}, but embedding_size is {size}. Make them equal."
            )
        deviation = 2 * size**-0.5 if shape.tied else 1.0
        self.embedding = Embedding(parameters, "embedding", shape.vocabulary_size, size, deviation)
        tied = self.embedding.weight if shape.tied else None
        self.softmax = Softmax(
            parameters, "softmax", self.stack.output_size, shape.vocabulary_size, tied
        )

    def read(
        self, tokens: Indices, sequences: Sequences, state: StackState | None
    ) -> tuple[Array, StackState]:
        """The top layer's output at each position, and the state after the last."""
        result = self.stack(self.embedding(tokens)[0], sequences, state)
        return result.outputs, result.final

    def carry(self, state: StackState, final: StackState) -> None:
        """Make the final state the next initial one, in place."""
        for old, new in zip(state, final, strict=True):
            self.backend.apply(copy, old.reshape(-1), new.reshape(-1))

    def losses(self, batch: Batch, state: StackState | None = None) -> tuple[Array, StackState]:
        """Each position's exact loss in nats, and the state after the last."""
        outputs, state = self.read(batch.tokens, batch.sequences, state)
        return self.softmax.losses(outputs, batch.targets), state

    def learn(
        self,
        batch: Batch,
        state: StackState | None,
        gradients: Array,
        noise: Noise,
        candidates: Candidates | None = None,
    ) -> tuple[Array, StackState]:
        """Add the gradients of the batch's mean loss. Returns each loss, and the final state."""
        x, embedding_backward = self.embedding(batch.tokens)
        drop_input = noise.mask(self.backend, noise.dropout if x.tokens is None else 0)
        drop_output = noise.mask(self.backend, noise.dropout)
        x = x._replace(rows=drop_input(x.rows))
        result = self.stack(x, batch.sequences, state, saving=True, noise=noise)
        outputs = drop_output(result.outputs)
        losses, d_outputs = self.softmax.learn(outputs, batch.targets, gradients, candidates)
        d_x, _ = result.backward(drop_output(d_outputs), None, gradients)
        embedding_backward(drop_input(d_x), gradients)
        return losses, result.final


class Drill:
    """`Network.learn` for batches of one shape, noted down once and then run without Python.

    `state` is carried from batch to batch, in place.
    """

    def __init__(
        self,
        network: Network,
        sequences: Sequences,
        state: StackState,
        gradients: Array,
        dropout: float,
        first_row: int = 0,
    ) -> None:
        tokens, targets = np.zeros((2, sequences.positions), np.int32)
        self._batch = Batch(tokens, targets, sequences)
        self._noise = Noise(
            RuntimeScalar(new_seed(np.random.default_rng(0))), dropout, first_row=first_row
        )
        parameters = network.parameters

        def work() -> None:
            self._losses, final = network.learn(self._batch, state, gradients, self._noise)
            network.carry(state, final)

        parameters.assign(parameters.values)  # so that packing the weights is noted down too
        self._repeat = network.backend.repeatable(work)
        parameters.assign(parameters.values)

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Array:
        self._batch.tokens[:], self._batch.targets[:] = batch.tokens, batch.targets
        self._noise.seed.value = new_seed(rng)
        self._repeat(1)
        return self._losses
