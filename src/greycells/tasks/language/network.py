"""Embedding, recurrent layers and softmax."""

from dataclasses import dataclass

from greycells.backends.protocol import Array, Backend, Indices
from greycells.backends.randomness import new_seed
from greycells.backends.sequences import Sequences
from greycells.checks import whole_number
from greycells.data.batches import Batch
from greycells.errors import InputError
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.layers.embedding import Embedding
from greycells.layers.parameters import Parameters
from greycells.layers.softmax import Candidates, Softmax
from greycells.layers.stack import MAX_LAYERS, Noise, Stack, StackState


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
    ) -> tuple[float, StackState]:
        """Add the gradients of the batch's mean loss; return that loss and the final state."""
        seed = new_seed(noise.rng)

        def dropout(values: Array, offset: int) -> Array:
            rate = noise.dropout
            return self.backend.dropout(values, rate, seed + offset) if rate else values

        x, embedding_backward = self.embedding(batch.tokens)
        if x.tokens is None:
            x = x._replace(rows=dropout(x.rows, 0))
        result = self.stack(x, batch.sequences, state, saving=True, noise=noise)
        outputs = dropout(result.outputs, 1)
        loss, d_outputs = self.softmax.learn(outputs, batch.targets, gradients, candidates)
        d_x, _ = result.backward(dropout(d_outputs, 1), None, gradients)
        embedding_backward(dropout(d_x, 0) if x.tokens is None else d_x, gradients)
        return loss, result.final
