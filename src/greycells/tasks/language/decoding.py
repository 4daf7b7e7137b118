"""Choose the tokens that follow a context: by drawing them, or by beam search."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from greycells.backends.protocol import Indices, Sampling
from greycells.backends.randomness import new_seed
from greycells.backends.sequences import Sequences
from greycells.layers.route import Route
from greycells.layers.stream import Stream
from greycells.tasks.finite import not_finite
from greycells.tasks.language.network import Network
from greycells.tasks.language.scoring import log_probabilities, states_after

BURST = 32  # tokens drawn in one call, without a return to Python between them


def route_to_logits(network: Network, banned: Sequence[int] = ()) -> Route:
    values = network.parameters.values
    bias = network.softmax.bias.of(values).copy()
    bias[:, list(banned)] = -np.inf
    route = Route.of_tokens(network.embedding.weight.of(values))
    route.recurrent(network.stack)
    route.dense(network.softmax.weight.of(values), bias)
    return route


def drawn(
    network: Network,
    context: Indices,
    count: int,
    sampling: Sampling,
    banned: Sequence[int],
    rng: np.random.Generator,
    length: int,
    weights: str,
) -> Iterator[Indices]:
    """Bursts of (steps, count) tokens, `length` steps in all, that continue the context."""
    latest: dict[object, Stream] = network.parameters.derived("sampler", dict)
    if (stream := latest.get((count, weights))) is None:
        stream = Stream(route_to_logits(network, banned), count, weights, network.backend.threads)
        latest.clear()  # each holds a copy of the weights
        latest[count, weights] = stream
    stream = stream.fork()
    stream.state = [part.repeat(count, axis=1) for part in states_after(network, [context[:-1]])]
    pipeline, backend = stream.pipeline, stream.pipeline.backend
    seeds = np.full(count, new_seed(rng), np.int32)
    tokens = np.full((1 + BURST, count), context[-1], np.int32)
    logits = backend.empty(count, 1, stream.output_size)

    def step() -> None:
        pipeline.run(tokens[0].reshape(count, 1), logits)
        backend.draw(logits[:, 0], sampling, seeds, tokens)

    repeat = backend.repeatable(step)
    for done in range(0, length, BURST):
        steps = min(BURST, length - done)
        repeat(steps)
        if not math.isfinite(logits.item(logits.argmax())):  # a banned token has -inf
            raise not_finite(f"by token {done + steps:,}")
        yield tokens[1 + (seeds[0] - steps + np.arange(steps)) % BURST]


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
