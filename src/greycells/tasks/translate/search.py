"""Translate a batch of sentences: the encoder once, and then the decoder in a beam search."""

from collections.abc import Sequence

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.networks.executor import Executor
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.tasks.beam_search import Hypothesis, beam_search
from greycells.tasks.translate.network import MEMORY


def translate(
    executor: Executor,
    sources: Ragged,
    end: int,
    beam_size: int,
    longest: Array,
    banned: Sequence[int],
) -> list[list[int]]:
    """For each source, the translation with the best log-probability per token, without `end`."""
    tape, plan = Tape(executor.backend), executor.plan(None, ("written", *MEMORY))
    x = Tensor(sources.values, Steps(sources.sequences))
    memory = executor.plan(MEMORY, ["x"])(tape, x).outputs

    def decoder(latest: Tensor, state: Sequence[Tensor]) -> tuple[Array, Sequence[Tensor]]:
        (logits,), state = plan(tape, latest, *memory, state=state)
        logits.value[:, list(banned)] = -1e9
        executor.backend.softmax(logits.value, logarithms=True)
        return logits.value, state

    first = np.full(len(sources), end, np.int32)
    found = beam_search(decoder, first, (), beam_size, longest, lambda beams: beams[:, -1] == end)
    best = (max(hypotheses, key=_per_token).tokens for hypotheses in found)
    return [[token for token in tokens if token != end] for tokens in best]


def _per_token(hypothesis: Hypothesis) -> float:
    return hypothesis.log_probability / len(hypothesis.tokens)
