"""The batched beam search, against one that follows a single start with plain lists."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from greycells.networks.tape import Tensor
from greycells.tasks.beam_search import beam_search

END, CONTEXTS = 0, 1_009


def following(context, token):
    return (context * 31 + token + 1) % CONTEXTS


def plain_search(table, first, beam_size, longest):
    beams, ended = [([], 0.0, following(0, first))], []
    while beams:
        longer = [
            ([*tokens, token], score + gain, following(context, token))
            for tokens, score, context in beams
            for token, gain in enumerate(table[context])
            if gain > -np.inf
        ]
        kept = sorted(longer, key=lambda beam: -beam[1])[: beam_size - len(ended)]
        beams = [beam for beam in kept if beam[0][-1] != END and len(beam[0]) < longest]
        ended += [beam for beam in kept if beam not in beams]
    return ended


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.integers(3, 14), st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_each_start_gets_what_it_would_alone(beam_size, vocabulary, longest):
    rng = np.random.default_rng([beam_size, vocabulary])
    tables = np.log(rng.dirichlet(np.ones(vocabulary), (len(longest), CONTEXTS)))
    tables[..., 1] = -np.inf
    first = rng.integers(vocabulary, size=len(longest), dtype=np.int32)

    def decoder(latest, state):
        contexts = following(state[0].value[0, :, 0], latest.value)
        return tables[latest.steps.owners, contexts], [Tensor(contexts[None, :, None])]

    start = [Tensor(np.zeros((1, len(first), 1), int))]
    found = beam_search(
        decoder, first, start, beam_size, np.array(longest), lambda beams: beams[:, -1] == END
    )
    for hypotheses, table, token, limit in zip(found, tables, first, longest, strict=True):
        expected = sorted(plain_search(table, token, beam_size, limit))
        assert sorted(hypotheses) == [(ids, pytest.approx(score)) for ids, score, _ in expected]
