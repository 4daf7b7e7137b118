"""Associative recall: read 32 pairs of a key and a value, and then answer 192 keys.

A matrix state can hold a value under each key. A GRU with as many units cannot.
"""

import argparse

import numpy as np

from greycells import Network, network, rms_norm, silu

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--pairs", type=int, default=32)
parser.add_argument("--updates", type=int, default=800)
options = parser.parse_args()
PAIRS, STEPS, SYMBOLS = options.pairs, 8 * options.pairs, 2 * options.pairs
rng = np.random.default_rng(0)


def examples(count):
    """Keys are the tokens below SYMBOLS, and values the rest. While it reads, the answer is 0."""
    keys = rng.random((count, SYMBOLS)).argsort(axis=1)[:, :PAIRS]
    values = rng.integers(SYMBOLS, 2 * SYMBOLS, (count, PAIRS))
    pairs = np.stack([keys, values], axis=2).reshape(count, -1)
    asked = rng.integers(PAIRS, size=(count, STEPS - 2 * PAIRS))
    queries, answers = (np.take_along_axis(part, asked, axis=1) for part in (keys, values))
    return np.hstack([pairs, queries]), np.hstack([np.zeros_like(pairs), answers])


for cell, heads in (("gated_deltanet", 2), ("gru", 1)):

    @network
    def recall(p, tokens, cell=cell, heads=heads):
        x = p.embedding("embedding", tokens, 2 * SYMBOLS)
        x = silu(p.conv("neighbours", x, kernel=2))  # so that a value arrives beside its key
        x = rms_norm(p.recurrent("memory", x, cell, heads=heads))
        return p.linear("answer", x, size=2 * SYMBOLS)

    net = Network(recall, input_size=None, hidden_size=4 * PAIRS, seed=0)
    tokens, answers = examples(16 * options.updates)
    net.fit(tokens, answers, "cross_entropy", steps=options.updates, batch_size=16)
    tokens, answers = examples(200)
    is_right = net(tokens)[0].argmax(axis=2) == answers
    print(f"{cell:14}  accuracy {is_right[:, 2 * PAIRS :].mean():.1%}")
