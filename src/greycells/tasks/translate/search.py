"""Beam search over many sentences at once."""

from collections.abc import Sequence

import numpy as np

from greycells.backends.protocol import Array, Backend
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.layers.tape import Tape
from greycells.tasks.translate.network import DecoderState, TranslationNetwork


def translate(
    backend: Backend,
    network: TranslationNetwork,
    sources: Ragged,
    beam_size: int,
    longest: Array,
    banned: Sequence[int],
) -> list[list[int]]:
    """For each source, the translation with the best log-probability per token.

    A hypothesis that ends gives up its place in the beam, so the batch shrinks as it goes.
    """
    tape, count, end = Tape(backend), len(sources), network.start
    memory = network.encode(tape, sources)
    bias = network.softmax.bias.of(network.softmax.parameters.values).copy()
    bias[:, list(banned)] = -1e9
    room, best = np.full(count, beam_size), np.full(count, -np.inf)
    results: list[list[int]] = [[] for _ in range(count)]

    source_of, scores = np.arange(count, dtype=np.int32), np.zeros(count)
    written = np.full((count, 1), end, np.int32)
    state: DecoderState = (None, None)
    while len(source_of):
        before = Ragged(np.ascontiguousarray(written[:, -1]), Sequences.equal(len(written), 1))
        x, state = network.decode(tape, memory, before, source_of, state)
        tokens, gains = _likeliest(backend, network.softmax.logits(x.value, bias), beam_size)

        parents = np.repeat(np.arange(len(written)), tokens.shape[1])
        totals, owners = (scores[:, None] + gains).ravel(), source_of[parents]
        order = np.lexsort((-totals, owners))
        rank = np.arange(len(order)) - owners[order].searchsorted(owners[order])
        kept = order[rank < room[owners[order]]]
        parents, scores, source_of = parents[kept], totals[kept], owners[kept]
        written = np.column_stack([written[parents], tokens.ravel()[kept]])

        length = written.shape[1] - 1
        ended = (written[:, -1] == end) | (length >= longest[source_of])
        for row in np.flatnonzero(ended):
            source = source_of[row]
            room[source] -= 1
            if not scores[row] / length <= best[source]:
                best[source] = scores[row] / length
                results[source] = [token for token in written[row].tolist() if token != end]
        parents, scores, source_of, written = (
            a[~ended] for a in (parents, scores, source_of, written)
        )
        first, second = (
            [np.take(part, parents, axis=1) for part in stack or ()] for stack in state
        )
        state = first, second
    return results


def _likeliest(backend: Backend, logits: Array, count: int) -> tuple[Array, Array]:
    """Each row's best few tokens and their log-probabilities. A few maxima beat a partial sort."""
    rows, count = np.arange(len(logits)), min(count, logits.shape[1])
    normaliser = backend.cross_entropy(logits, first := logits.argmax(axis=1).astype(np.int32))
    normaliser += logits[rows, first]
    tokens, gains = np.empty((len(rows), count), np.int32), np.empty((len(rows), count))
    for place in range(count):
        tokens[:, place] = chosen = logits.argmax(axis=1) if place else first
        gains[:, place], logits[rows, chosen] = logits[rows, chosen] - normaliser, -np.inf
    return tokens, gains
