"""Beam search, from many starts at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences
from greycells.networks.tape import Steps, Tensor
from greycells.tasks.finite import require_finite

Decoder = Callable[[Tensor, Sequence[Tensor]], tuple[Array, Sequence[Tensor]]]


class Hypothesis(NamedTuple):
    tokens: list[int]
    log_probability: float


def beam_search(
    decoder: Decoder,
    first: Indices,
    state: Sequence[Tensor],
    beam_size: int,
    longest: Array,
    has_ended: Callable[[Indices], NDArray[np.bool_]],
) -> list[list[Hypothesis]]:
    """For each start, up to `beam_size` hypotheses, in no order.

    decoder:   from each hypothesis's latest token and state, to (hypotheses, vocabulary)
               log-probabilities, which are overwritten, and the next state. The tokens' `origins`
               are their starts. A token at minus infinity is never chosen.
    first:     each start's token, which the decoder reads in `state`
    longest:   for each start, the number of tokens at which a hypothesis must end
    has_ended: which of some (hypotheses, length) tokens are complete

    A hypothesis that ends gives up its place in the beam, so the batch shrinks as it goes.
    """
    count = len(first)
    found: list[list[Hypothesis]] = [[] for _ in range(count)]
    origins, room = np.arange(count, dtype=np.int32), np.full(count, beam_size)
    scores, written = np.zeros(count), first[:, None]
    while len(origins):
        steps = Steps(Sequences.equal(len(origins), 1), origins=origins)
        logarithms, state = decoder(Tensor(np.ascontiguousarray(written[:, -1]), steps), state)
        parents, tokens, scores = _best_continuations(logarithms, scores, origins, room)
        require_finite(scores, f"by token {written.shape[1]:,}")
        written = np.concatenate([written[parents], tokens[:, None]], axis=1, dtype=np.int32)
        origins = origins[parents]

        ended = has_ended(written[:, 1:]) | (written.shape[1] > longest[origins])
        if ended.any():
            for row in np.flatnonzero(ended):
                room[origins[row]] -= 1
                found[origins[row]].append(Hypothesis(written[row, 1:].tolist(), scores[row]))
            parents, origins, scores, written = (
                each[~ended] for each in (parents, origins, scores, written)
            )
        state = [Tensor(part.value.take(parents, axis=1)) for part in state]
    return found


def _best_continuations(
    logarithms: Array, scores: Array, origins: Indices, room: Array
) -> tuple[Array, Array, Array]:
    """The parents, tokens and scores of as many hypotheses as each start has room for.

    A NaN sorts as the highest score, so that it is always noticed.
    """
    if origins[0] == origins[-1]:  # one start may have a wide beam, which a partial sort suits
        totals, count = (scores[:, None] + logarithms).ravel(), room[origins[0]]
        picks = totals.argpartition(-min(count, len(totals)))[-count:]
        picks = picks[totals[picks] != -np.inf]
        parents, tokens = np.divmod(picks, logarithms.shape[1])
        return parents, tokens, totals[picks]

    tokens, gains = _largest(logarithms, room.max())
    totals = (scores[:, None] + gains).ravel()
    owners = origins.repeat(tokens.shape[1])
    order = np.lexsort((totals, -owners))[::-1]  # the owners are in order already, and stay so
    ranks = np.arange(len(order)) - owners.searchsorted(owners)
    picks = order[(ranks < room[owners]) & (totals[order] != -np.inf)]
    return picks // tokens.shape[1], tokens.ravel()[picks], totals[picks]


def _largest(values: Array, count: int) -> tuple[Indices, Array]:
    """The columns and values of each row's largest few, overwriting `values`.

    A few maxima beat a partial sort.
    """
    rows, count = np.arange(len(values)), min(count, values.shape[1])
    chosen, largest = np.empty((len(rows), count), np.int32), np.empty((len(rows), count))
    for place in range(count):
        chosen[:, place] = columns = values.argmax(axis=1)
        largest[:, place], values[rows, columns] = values[rows, columns], -np.inf
    return chosen, largest
