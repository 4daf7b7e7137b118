"""Dot-product attention (Luong et al., 2015) between ragged batches, with no padding to mask."""

import numpy as np

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array, Backend, Indices
from greycells.backends.sequences import Sequences
from greycells.layers.tape import Flow, Tape


class Pairs:
    """Each query with every key of its own source sequence, `source_of[query]`, query by query."""

    def __init__(self, sources: Sequences, source_of: Indices) -> None:
        pairs = Sequences.end_to_end(sources.lengths[source_of])
        self.starts, self.asking = pairs.starts, pairs.owners
        self.asked = pairs.gathered(sources.starts[source_of]).astype(np.int32)

    def per_query(self, combine: np.ufunc, numbers: Array) -> Array:
        return combine.reduceat(numbers, self.starts)[self.asking]

    def weights(self, backend: Backend, queries: Array, keys: Array) -> Array:
        """One for each pair. A query's own sum to 1."""
        scores = backend.dot_rows(queries, self.asking, keys, self.asked)
        weights = np.exp(scores - self.per_query(np.maximum, scores))
        return weights / self.per_query(np.add, weights)


def attend(
    tape: Tape, queries: Flow, keys: Flow, values: Flow, sources: Sequences, source_of: Indices
) -> Flow:
    """For each query, a blend of the values in its own source sequence."""
    backend, pairs = tape.backend, Pairs(sources, source_of)
    asking, asked = pairs.asking, pairs.asked
    weights = pairs.weights(backend, queries.value, keys.value)

    def blend(
        like: Flow, rows: Indices, source: Array, source_rows: Indices, scales: Array
    ) -> Array:
        out = zeros(backend, len(like.value), source.shape[1])
        backend.add_scaled_rows(out, rows, source, source_rows, scales)
        return out

    def backward(gradient: Array) -> None:
        d_weights = backend.dot_rows(gradient, asking, values.value, asked)
        d_scores = weights * (d_weights - pairs.per_query(np.add, weights * d_weights))
        tape.send(values, blend(values, asked, gradient, asking, weights))
        tape.send(keys, blend(keys, asked, queries.value, asking, d_scores))
        tape.send(queries, blend(queries, asking, keys.value, asked, d_scores))

    return tape.result(blend(queries, asking, values.value, asked, weights), backward)
