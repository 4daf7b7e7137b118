"""How fast this machine trains, for a run that is sized by the time it is given."""

import math
import timeit

from greycells.backends.protocol import Backend

ROWS, DEPTH, COLUMNS = 1024, 256, 768  # a usual layer's product, over a whole batch
SHARE, SHARE_IN_INT8 = 0.5, 0.35  # of that product's speed, which a whole training step reaches


def measured_flops_a_second(backend: Backend) -> float:
    """Rounded to a power of the root of 2, so that noise seldom changes the network's size."""
    left, right = backend.full(1.0, ROWS, DEPTH), backend.pack(backend.full(1.0, DEPTH, COLUMNS))
    out = backend.empty(ROWS, COLUMNS)
    fastest = min(timeit.repeat(lambda: backend.matmul(left, right, out=out), number=1, repeat=16))
    share = SHARE_IN_INT8 if backend.precision == "int8" else SHARE
    return 2 ** (round(2 * math.log2(share * 2 * ROWS * DEPTH * COLUMNS / fastest)) / 2)
