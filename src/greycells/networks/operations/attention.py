"""Dot-product attention (Luong et al., 2015) between ragged batches."""

import numpy as np

from greycells.backends.arrays import add, zeros
from greycells.backends.protocol import Array, Indices
from greycells.networks.history import reshaped
from greycells.networks.operations.base import Operation
from greycells.networks.operations.normalisation import softmax
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import Type, require_steps
from greycells.storage.structs import require


class Attention(Operation, frozen=True):
    """For each query, a blend of the values at the steps of its own source sequence."""

    def type(self, queries: Type, keys: Type, values: Type) -> Type:
        for found in (queries, keys, values):
            require_steps("Attention", found)
        require(queries.width == keys.width, "Queries and keys must be equally wide.")
        require(keys.axis == values.axis, "Keys and values must have the same steps.")
        return Type(values.width, queries.axis)

    def looks_ahead(self, *args: Type) -> str:
        return "its attention reads a whole sequence"

    def forward(self, tape: Tape, _: None, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        pairs = Pairs(tape, queries, keys)
        weights = pairs.weights()

        def backward(gradient: Array) -> None:
            d_weights = tape.backend.dot_rows(gradient, pairs.query, values.value, pairs.key)
            tape.send(weights, d_weights.reshape(-1, 1))
            tape.send(values, pairs.to_keys(gradient, weights.value))

        return tape.record(pairs.to_queries(values.value, weights.value), queries.steps, backward)


class Pairs:
    """Each query with every key of its source, query by query. Only the softmax sees padding."""

    def __init__(self, tape: Tape, queries: Tensor, keys: Tensor) -> None:
        self.tape, self.queries, self.keys = tape, queries, keys
        sources, owners = keys.steps.sequences, queries.steps.owners
        self._is_real = (np.arange(max(sources.steps, 1)) < sources.lengths[:, None])[owners]
        query, step = self._is_real.nonzero()
        self.query = query.astype(np.int32)
        self.key = (sources.starts[owners][query] + step).astype(np.int32)

    def weights(self) -> Tensor:
        """(pairs, 1). A query's own sum to 1."""
        tape, steps, is_real = self.tape, self.queries.steps, self._is_real
        if len(self.key) == is_real.size:  # no source is shorter than another
            return self._softmax(self._scores())
        real = np.flatnonzero(is_real).astype(np.int32)
        places = np.full(is_real.size, -1, np.int32)
        places[real] = np.arange(len(real))
        padded = tape.take(self._scores(), places, steps)
        mask = ~is_real * tape.backend.dtype(-1e30)
        tape.backend.apply(add, padded.value.reshape(-1), mask.reshape(-1))
        return tape.take(self._softmax(padded), real, steps)

    def _softmax(self, scores: Tensor) -> Tensor:
        """Of a column that has equally many scores for each query."""
        tape, steps, (queries, width) = self.tape, self.queries.steps, self._is_real.shape
        shares = softmax(tape, reshaped(tape, scores, steps, queries, width=width))
        return reshaped(tape, shares, steps, queries * width, width=1)

    def _scores(self) -> Tensor:
        tape, queries, keys = self.tape, self.queries, self.keys

        def backward(gradient: Array) -> None:
            tape.send(keys, self.to_keys(queries.value, gradient))
            tape.send(queries, self.to_queries(keys.value, gradient))

        scores = tape.backend.dot_rows(queries.value, self.query, keys.value, self.key)
        return tape.record(scores.reshape(-1, 1), queries.steps, backward)

    def to_queries(self, by_key: Array, weights: Array) -> Array:
        return self._blend(len(self.queries.value), self.query, by_key, self.key, weights)

    def to_keys(self, by_query: Array, weights: Array) -> Array:
        return self._blend(len(self.keys.value), self.key, by_query, self.query, weights)

    def _blend(self, count: int, rows: Indices, source: Array, picks: Indices, by: Array) -> Array:
        out = zeros(self.tape.backend, count, source.shape[1])
        self.tape.backend.add_scaled_rows(out, rows, source, picks, by.reshape(-1))
        return out
