"""How surprised a network is by a text. These losses are always exact, and in float32."""

from collections.abc import Sequence

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences
from greycells.data.batches import Spans
from greycells.layers.stack import StackState
from greycells.tasks.language.network import Network

POSITIONS = 4096  # at a time, which bounds the memory whatever the length of the text


def span_losses(network: Network, spans: Spans) -> Array:
    """Each span's summed loss in nats, read from a fresh state."""
    totals = np.zeros(len(spans))
    ends, first = np.cumsum(spans.lengths, dtype=np.int64), 0
    while first < len(spans):
        last = int(ends.searchsorted(ends[first] - spans.lengths[first] + 4 * POSITIONS, "right"))
        if last > first:
            batch = spans[first:last].batch()
            owners = np.repeat(np.arange(last - first), batch.sequences.lengths)
            totals[first:last] = np.bincount(owners, network.losses(batch)[0], last - first)
        else:
            last, state = first + 1, None
            pieces = spans[first:last].cut(POSITIONS)
            for piece in range(len(pieces)):
                losses, state = network.losses(pieces[piece : piece + 1].batch(), state)
                totals[first] += losses.sum(dtype=np.float64)
        first = last
    return totals


def states_after(network: Network, contexts: Sequence[Indices]) -> StackState:
    """The state after each context, as one batch."""
    state, steps = network.stack.start(len(contexts)), max(1, POSITIONS // len(contexts))
    for first in range(0, max(map(len, contexts)), steps):
        pieces = [context[first : first + steps] for context in contexts]
        sequences = Sequences.end_to_end([len(piece) for piece in pieces])
        _, state = network.read(np.concatenate(pieces), sequences, state)
    return state


def log_probabilities(network: Network, state: StackState) -> Array:
    """(batch, vocabulary), of the token that comes next."""
    logits = network.softmax.logits(state[0][-1])
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits
