"""Choose the tokens that follow a context: by drawing them, or by beam search."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from greycells.backends.protocol import Indices, Sampling
from greycells.backends.randomness import new_seed
from greycells.backends.sequences import Sequences
from greycells.tasks.language.network import Network
from greycells.tasks.language.scoring import log_probabilities, states_after

BURST = 32  # tokens drawn in one call, without a return to Python between them


def drawn(
    network: Network,
    context: Indices,
    count: int,
    sampling: Sampling,
    banned: Sequence[int],
    rng: np.random.Generator,
    length: int,
) -> Iterator[Indices]:
    """Bursts of (steps, count) tokens, `length` steps in all, that continue the context."""
    backend, sequences = network.backend, Sequences.equal(count, 1)
    state = [np.repeat(part, count, axis=1) for part in states_after(network, [context[:-1]])]
    bias = network.softmax.bias.of(network.parameters.values).copy()
    bias[:, list(banned)] = -np.inf
    seeds = np.full(count, new_seed(rng), np.int32)
    tokens = np.full((1 + BURST, count), context[-1], np.int32)

    def step() -> None:
        outputs, final = network.read(tokens[0], sequences, state)
        backend.draw(network.softmax.logits(outputs, bias), sampling, seeds, tokens)
        network.carry(state, final)

    def latest(steps: int) -> Indices:
        return tokens[1 + (seeds[0] - steps + np.arange(steps)) % BURST]

    if length:
        step()  # once as it is, so that packing the weights is not among what is repeated
        yield latest(1)
    repeat = backend.repeatable(step)
    for done in range(1, length, BURST):
        repeat(min(BURST, length - done))
        yield latest(min(BURST, length - done))


def beam_search(
    network: Network,
    context: Indices,
    beam_size: int,
    banned: Sequence[int],
    length: int,
    has_ended: Callable[[list[int]], bool],
) -> list[list[int]]:
    """The likeliest continuations that were found, best first."""
    state = states_after(network, [context])
    beams: list[list[int]] = [[]]
    scores = np.zeros(1)
    ended: list[tuple[float, list[int]]] = []
    for _ in range(length):
        totals = scores[:, None] + log_probabilities(network, state)
        totals[:, list(banned)] = -np.inf
        room = min(beam_size - len(ended), int(np.isfinite(totals).sum()))
        best = np.argpartition(-totals.ravel(), room - 1)[:room]
        parents, tokens = np.divmod(best, totals.shape[1])
        scores = totals.ravel()[best]
        beams = [[*beams[p], t] for p, t in zip(parents.tolist(), tokens.tolist(), strict=True)]
        alive = np.array([not has_ended(beam) for beam in beams], bool)
        ended += [(scores[i], beams[i]) for i in np.flatnonzero(~alive)]
        beams, scores = [beams[i] for i in np.flatnonzero(alive)], scores[alive]
        if not beams:
            break
        state = [np.take(part, parents[alive], axis=1) for part in state]
        _, state = network.read(
            tokens[alive].astype(np.int32), Sequences.equal(len(beams), 1), state
        )
    ended += zip(scores, beams, strict=True)
    return [beam for _, beam in sorted(ended, key=lambda pair: -pair[0])]
