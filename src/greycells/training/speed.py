"""How fast this machine trains, for a run that is sized by the time it is given."""

import math
import timeit

from greycells.backends.cpu.target import chosen_target
from greycells.backends.protocol import Backend

ROWS, DEPTH, COLUMNS = 1024, 256, 768  # a usual layer's product, over a whole batch
SECONDS = 0.05  # long enough for sleeping threads to wake and find cores of their own
SHARE = 0.5  # of that product's speed, which a whole training step reaches
SHARE_WITH_INT8_DOT = 0.35  # an instruction that makes products so quick that the rest weighs more


def measured_flops_a_second(backend: Backend) -> float:
    """Rounded to a power of the root of 2, so that noise seldom changes the network's size."""
    left, right = backend.full(1.0, ROWS, DEPTH), backend.pack(backend.full(1.0, DEPTH, COLUMNS))
    out = backend.empty(ROWS, COLUMNS)
    product = timeit.Timer(lambda: backend.matmul(left, right, out=out))
    times = [product.timeit(1)]  # which may have to compile
    while sum(times[1:]) < SECONDS:
        times.append(product.timeit(1))
    fastest = min(times)
    has_dot = backend.precision == "int8" and chosen_target().has_int8_dot
    share = SHARE_WITH_INT8_DOT if has_dot else SHARE
    return 2 ** (round(2 * math.log2(share * 2 * ROWS * DEPTH * COLUMNS / fastest)) / 2)
