"""Beam search, from many starts at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences
from greycells.networks.tape import Steps, Tensor
from greycells.tasks.finite import not_finite

FEW = 8  # up to so many maxima are found faster one by one than by a partial sort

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
    """For each start, up to `beam_size` hypotheses, in the order in which they ended.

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
        tokens, gains = _largest(logarithms, beam_size)
        if np.isnan(gains).any():
            raise not_finite(f"by token {written.shape[1]:,}")
        parents, places = _best_continuations(scores[:, None] + gains, origins, room)
        origins, scores = origins[parents], scores[parents] + gains[parents, places]
        written = np.column_stack([written[parents], tokens[parents, places]])

        ended = has_ended(written[:, 1:]) | (written.shape[1] - 1 >= longest[origins])
        for row in np.flatnonzero(ended):
            room[origins[row]] -= 1
            found[origins[row]].append(Hypothesis(written[row, 1:].tolist(), float(scores[row])))
        parents, origins, scores, written = (a[~ended] for a in (parents, origins, scores, written))
        state = [Tensor(np.take(part.value, parents, axis=1)) for part in state]
    return found


def _best_continuations(totals: Array, origins: Indices, room: Array) -> tuple[Array, Array]:
    """The rows and columns of each start's highest totals, as many as it has room for."""
    firsts = origins.searchsorted(np.arange(len(room)))  # a start's rows lie together
    by_start = np.full((len(room), room.max(), totals.shape[1]), -np.inf)
    by_start[origins, np.arange(len(origins)) - firsts[origins]] = totals
    picks, best = _largest(by_start.reshape(len(room), -1), room.max())
    kept = (np.arange(best.shape[1]) < room[:, None]) & (best > -np.inf)
    rows, columns = np.divmod(picks, totals.shape[1])
    return (firsts[:, None] + rows)[kept], columns[kept]


def _largest(values: Array, count: int) -> tuple[Indices, Array]:
    """The columns and values of each row's largest few, in order. `values` is overwritten."""
    rows, count = np.arange(len(values)), min(count, values.shape[1])
    if count > FEW:
        chosen = np.argpartition(values, -count, axis=1)[:, -count:]
        order = np.argsort(-values[rows[:, None], chosen], axis=1)
        chosen = chosen[rows[:, None], order].astype(np.int32)
        return chosen, values[rows[:, None], chosen]
    chosen, largest = np.empty((len(rows), count), np.int32), np.empty((len(rows), count))
    for place in range(count):
        chosen[:, place] = columns = values.argmax(axis=1)
        largest[:, place], values[rows, columns] = values[rows, columns], -np.inf
    return chosen, largest
