"""An endless shuffled order that is computed and not stored, so that a run resumes anywhere."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_GOLDEN = (math.sqrt(5) - 1) / 2


def shuffled(draws: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    """Which of `count` items each draw gets. Every epoch of `count` draws has each item once.

    An epoch walks the items in strides of about the golden ratio of their number, so any run of
    draws is spread more evenly over sorted data than a random one would be.
    """
    epochs, places = np.divmod(draws, count)
    first = int(epochs.min())
    walks = np.array([_walk(count, seed, epoch) for epoch in range(first, int(epochs.max()) + 1)])
    starts, strides = walks[epochs - first].T
    return (starts + strides * places) % count


@lru_cache(maxsize=256)
def _walk(count: int, seed: int, epoch: int) -> tuple[int, int]:
    rng = np.random.default_rng([seed, epoch])
    stride = round(count * (_GOLDEN + rng.uniform(-0.005, 0.005)))
    while math.gcd(stride, count) != 1:
        stride += 1
    return int(rng.integers(count)), stride
