"""Choose the tokens that follow a context: by drawing them, or by beam search."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from greycells.backends.protocol import Array, Indices, Sampling
from greycells.backends.randomness import new_seed
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.executor import Executor
from greycells.networks.streaming.lowering import lowered
from greycells.networks.streaming.stream import Stream
from greycells.networks.tape import Tape, Tensor
from greycells.tasks.beam_search import beam_search
from greycells.tasks.finite import not_finite
from greycells.tasks.language.scoring import log_probabilities, states_after, stream_state

BURST = 32  # tokens drawn in one call, without a return to Python between them


def _without(executor: Executor, banned: Sequence[int]) -> Executor:
    """The network with these tokens' logits at minus infinity. A stream adds that to the bias."""
    mask = np.zeros(executor.graph.type_of("outputs").width, np.float32)
    mask[list(banned)] = -np.inf
    return executor.extended(lambda p, logits: logits + applied(ops.Constant(mask)), ["outputs"])


def drawn(
    executor: Executor,
    context: Indices,
    count: int,
    sampling: Sampling,
    banned: Sequence[int],
    rng: np.random.Generator,
    length: int,
    weights: str,
) -> Iterator[Indices]:
    """Bursts of (steps, count) tokens, `length` steps in all, that continue the context."""
    latest: dict[object, Stream] = executor.parameters.derived("sampler", dict)
    if (stream := latest.get((count, weights))) is None:
        stream = Stream(
            lowered(_without(executor, banned)), count, weights, executor.backend.threads
        )
        latest.clear()  # each holds a copy of the weights
        latest[count, weights] = stream
    stream = stream.fork()
    stream.state = [part.repeat(count, axis=1) for part in stream_state(executor, context[:-1])]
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


def searched(
    executor: Executor,
    context: Indices,
    beam_size: int,
    banned: Sequence[int],
    length: int,
    has_ended: Callable[[Indices], bool],
) -> list[list[int]]:
    """The likeliest continuations that were found, best first."""
    if not length:
        return [[]]
    plan, tape, never = executor.plan(), Tape(executor.backend), np.array(banned, np.int64)

    def decoder(latest: Tensor, state: Sequence[Tensor]) -> tuple[Array, Sequence[Tensor]]:
        (logits,), state = plan(tape, latest, state=state)
        logarithms = log_probabilities(executor, logits)
        logarithms[:, never] = -np.inf
        return logarithms, state

    (found,) = beam_search(
        decoder,
        context[-1:].astype(np.int32),
        states_after(executor, [context[:-1]]),
        beam_size,
        np.array([length]),
        lambda beams: np.array(list(map(has_ended, beams)), bool),
    )
    return [each.tokens for each in sorted(found, key=lambda each: -each.log_probability)]
