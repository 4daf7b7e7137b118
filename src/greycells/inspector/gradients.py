"""The gradient that reaches back through time, in float64, so that tiny values are real."""

from typing import Any

import numpy as np

from greycells.backends.sequences import Sequences
from greycells.inspector.strand import NO_GRADIENTS, Strand, flops, in_precision, spread
from greycells.layers.direction import Input

STEPS, MOST_WINDOWS = 100, 8
WORK = 8e6  # floating-point operations in a step, since float64 runs on the slow reference
VANISHING, EXPLODING = 1e-3, 1e3


def by_distance(strand: Strand) -> dict[str, Any]:
    """`sizes[d]` is the gradient's length d steps before an output, as a share of that at 0.

    It is the mean over a few windows of the input, which is repeated if it is too short. The
    output's units are summed with random signs, since a plain sum may be constant.
    """
    stack = in_precision(strand.source, "float64")
    starts = spread(max(1, len(strand.x) - STEPS + 1), min(WORK / flops(stack), MOST_WINDOWS))
    sequences = Sequences.equal(len(starts), STEPS)
    x = strand.x.take(sequences.gathered(starts), axis=0, mode="wrap").astype(np.float64)
    result = stack(Input(x), sequences, saving=True)

    d_outputs = np.zeros_like(result.outputs)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(starts), stack.output_size))
    d_outputs[STEPS - 1 :: STEPS] = signs
    d_x, _ = result.backward(d_outputs, None, NO_GRADIENTS)

    # Unlike a sum of squares, hypot keeps the whole range of float64.
    sizes = np.hypot.reduce(np.abs(d_x), axis=1).reshape(-1, STEPS).mean(axis=0)[::-1]
    sizes /= next(iter(sizes[sizes > 0]), 1.0)
    return {"sizes": sizes, "verdict": verdict(sizes[-1])}


def verdict(size: float) -> str:
    return "vanishing" if size < VANISHING else "stable" if size <= EXPLODING else "exploding"
