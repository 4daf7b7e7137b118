"""Dot-product attention (Luong et al., 2015) between ragged batches, with no padding to mask."""

import numpy as np

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences
from greycells.layers.tape import Flow, Tape


def attend(
    tape: Tape, queries: Flow, keys: Flow, values: Flow, sources: Sequences, source_of: Indices
) -> Flow:
    """For each query, a blend of the values in its own source sequence, `source_of[query]`."""
    backend = tape.backend
    pairs = Sequences.end_to_end(sources.lengths[source_of])  # one for each query and key that meet
    asking, asked = pairs.owners, pairs.gathered(sources.starts[source_of]).astype(np.int32)

    def per_query(combine: np.ufunc, numbers: Array) -> Array:
        return combine.reduceat(numbers, pairs.starts)[asking]

    def blend(
        like: Flow, rows: Indices, source: Array, source_rows: Indices, scales: Array
    ) -> Array:
        out = zeros(backend, len(like.value), source.shape[1])
        backend.add_scaled_rows(out, rows, source, source_rows, scales)
        return out

    scores = backend.dot_rows(queries.value, asking, keys.value, asked)
    weights = np.exp(scores - per_query(np.maximum, scores))
    weights /= per_query(np.add, weights)

    def backward(gradient: Array) -> None:
        d_weights = backend.dot_rows(gradient, asking, values.value, asked)
        d_scores = weights * (d_weights - per_query(np.add, weights * d_weights))
        tape.send(values, blend(values, asked, gradient, asking, weights))
        tape.send(keys, blend(keys, asked, queries.value, asking, d_scores))
        tape.send(queries, blend(queries, asking, keys.value, asked, d_scores))

    return tape.result(blend(queries, asking, values.value, asked, weights), backward)
