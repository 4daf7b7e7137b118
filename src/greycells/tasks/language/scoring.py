"""A text's cross-entropy under a network, which is always exact, and in float32."""

import math
from collections.abc import Sequence

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences
from greycells.data.batches import Batch, Spans
from greycells.data.tokenizers import Tokenizer
from greycells.networks.executor import Executor
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.tasks.finite import require_finite
from greycells.tasks.language.network import with_loss

POSITIONS = 4096  # at a time, which bounds the memory whatever the length of the text


class UnknownCost:
    """What the vocabulary lacks is the oddest thing that a text can hold, so it is never free.

    A character that was left out, or a word that became the unknown token, costs at least as much
    as a token that came once in all the training text.
    """

    def __init__(self, tokenizer: Tokenizer, tokens_seen: int) -> None:
        self.nats = math.log(max(tokens_seen, 2))
        self.floors = np.zeros(tokenizer.size, np.float32)  # of each token's loss
        self.floors[list(tokenizer.unsampleable)] = self.nats


def span_losses(executor: Executor, spans: Spans, floors: Array | None = None) -> Array:
    """Each span's summed loss in nats, read from a fresh state. No token costs below its floor."""
    plan, tape = with_loss(executor).plan(), Tape(executor.backend)

    def losses_of(batch: Batch, state: Sequence[Tensor] = ()) -> tuple[Array, Sequence[Tensor]]:
        steps = Steps(batch.sequences)
        inputs = Tensor(batch.tokens, steps), Tensor(batch.targets, steps)
        (terms,), state = plan(tape, *inputs, state=state)
        losses = np.asarray(terms.value)[:, 0]
        return losses if floors is None else np.maximum(losses, floors[batch.targets]), state

    state: Sequence[Tensor]
    totals = np.zeros(len(spans))
    ends, first = np.cumsum(spans.lengths, dtype=np.int64), 0
    while first < len(spans):
        last = int(ends.searchsorted(ends[first] - spans.lengths[first] + 4 * POSITIONS, "right"))
        if last > first:
            batch = spans[first:last].batch()
            owners = np.repeat(np.arange(last - first), batch.sequences.lengths)
            totals[first:last] = np.bincount(owners, losses_of(batch)[0], last - first)
        else:
            last, state = first + 1, ()
            pieces = spans[first:last].cut(POSITIONS)
            for piece in range(len(pieces)):
                losses, state = losses_of(pieces[piece : piece + 1].batch(), state)
                totals[first] += losses.sum(dtype=np.float64)
        first = last
    return totals


def read(executor: Executor, contexts: Sequence[Indices]) -> tuple[Tensor, list[Tensor]]:
    """The value `hidden` at each context's last token, if it has any; and the state after it."""
    plan, tape = executor.plan(["hidden"]), Tape(executor.backend)
    state, steps = list(map(Tensor, plan.start(len(contexts)))), max(1, POSITIONS // len(contexts))
    last = np.zeros((len(contexts), executor.graph.type_of("hidden").width), np.float32)
    for first in range(0, max(map(len, contexts)), steps):
        pieces = [context[first : first + steps] for context in contexts]
        sequences = Sequences.end_to_end([len(piece) for piece in pieces])
        (hidden,), state = plan(tape, Tensor(np.concatenate(pieces), Steps(sequences)), state=state)
        goes_on = sequences.lengths > 0
        last[goes_on] = hidden.value[(sequences.starts + sequences.lengths - 1)[goes_on]]
    return Tensor(last), state


def states_after(executor: Executor, contexts: Sequence[Indices]) -> list[Tensor]:
    return read(executor, contexts)[1]


def stream_state(executor: Executor, context: Indices) -> list[Array]:
    """After one context, in the shapes that a stream takes."""
    parts = zip(states_after(executor, [context]), executor.plan().states, strict=True)
    return [part.value.reshape(state.shape(1)) for part, state in parts]


def log_probabilities(executor: Executor, logits: Tensor) -> Array:
    """(batch, vocabulary), in the logits' place."""
    require_finite(logits.value)
    executor.backend.softmax(logits.value, logarithms=True)
    return logits.value
