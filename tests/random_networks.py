"""A Hypothesis strategy for networks that use every operation of the language."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from greycells import (
    Network,
    concat,
    dropout,
    layer_norm,
    pool,
    rms_norm,
    sigmoid,
    softmax,
    softplus,
    tanh,
)

TOKENS = 7
SIZES = st.sampled_from([2, 3, 6, 18])

# Each takes (p, x, size, n), where n is 1, 2 or 3.
CAUSAL = {
    "linear": lambda p, x, size, n: tanh(p.linear("a", x, size=size, bias=None if n == 1 else 0.1)),
    "conv": lambda p, x, size, n: p.conv("a", x, size, kernel=n, dilation=4 - n),
    "stride": lambda p, x, size, n: p.conv("a", x, size, kernel=n, stride=2),
    "depthwise": lambda p, x, size, n: p.conv("a", x, p.width(x), n + 1, groups=p.width(x)),
    "groups": lambda p, x, size, n: p.conv("a", concat(x, x * x), 2 * size, n, groups=2),
    "gru": lambda p, x, size, n: p.recurrent("a", x, "gru", size, layers=1 + n // 3),
    "lstm": lambda p, x, size, n: p.recurrent("a", x, "lstm", size, recompute_every=n + 2),
    "residual": lambda p, x, size, n: x + p.recurrent("a", layer_norm(x), "gru", p.width(x)),
    "rms_norm": lambda p, x, size, n: rms_norm(x) * p.vector("a", (0.5, 1.5)),
    "joint norm": lambda p, x, size, n: layer_norm(x, p.linear("a", x, size=size))[1],
    "scalar gate": lambda p, x, size, n: sigmoid(p.linear("a", x, size=1) + p.vector("b")) * x,
    "slices": lambda p, x, size, n: concat(
        x[1:], softplus(x[:1]), p.linear("a", x[-1:], size=size)
    ),
    "sum of maps": lambda p, x, size, n: (
        (p.linear("a", x, size=size) - 2 * p.linear("b", tanh(x), size=size)) / 3
    ),
    "softmax": lambda p, x, size, n: softmax(p.linear("a", x, size=size) if n == 1 else x),
    "dropout": lambda p, x, size, n: dropout(x, 0.5),
}
LOOKING_AHEAD = {
    "both ways": lambda p, x, size, n: p.recurrent("a", x, "gru", size, bidirectional=True),
    "centred conv": lambda p, x, size, n: p.conv("a", x, size, kernel=n + 1, causal=False),
    "centring": lambda p, x, size, n: concat(x - pool(x, "mean"), pool(x, "last")),
}
ENDINGS = {
    "steps": lambda p, x: x,
    "last": lambda p, x: p.linear("out", pool(x, "last"), size=2),
    "mean": lambda p, x: pool(x, "mean"),
    "max": lambda p, x: tanh(p.linear("out", pool(x, "max"), size=3)),
    "windows": lambda p, x: concat(pool(x, "mean", window=3), pool(x, "max", window=2)),
    "two outputs": lambda p, x: (p.linear("out", x, size=2), pool(x, "mean")),
}


@dataclass
class Case:
    input_size: int | None  # None for tokens
    blocks: list[tuple[str, int, int]]
    ending: str

    def __post_init__(self):
        self._rng = np.random.default_rng(0)

    def network(self, seed=0, **options):
        def function(p, x):
            x = x if self.input_size else p.embedding("words", x, TOKENS, 4)
            for index, (name, size, n) in enumerate(self.blocks):
                x = (CAUSAL | LOOKING_AHEAD)[name](p.scope(f"b{index}"), x, size, n)
            return ENDINGS[self.ending](p, x)

        return Network(function, self.input_size, seed=seed, **options)

    def inputs(self, batch, steps):
        if self.input_size is None:
            return self._rng.integers(TOKENS, size=(batch, steps))
        return self._rng.standard_normal((batch, steps, self.input_size), np.float32)


def networks(causal=False):
    names = st.sampled_from(list(CAUSAL if causal else CAUSAL | LOOKING_AHEAD))
    blocks = st.lists(st.tuples(names, SIZES, st.integers(1, 3)), min_size=2, max_size=4)
    return st.builds(Case, st.sampled_from([3, 17, None]), blocks, st.sampled_from(list(ENDINGS)))
