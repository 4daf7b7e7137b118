"""Stages that take a raw value's centre off and put it back, for a stream with no float64 around.

A centre is held as the sum of two float32s, so that a signal far from zero keeps its detail.
"""

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.graph.operations import if_positive
from greycells.networks.streaming.builder import AffineMap, StreamBuilder, Value


def centred(stream: StreamBuilder, x: Value, centre: Array) -> int:
    """NaN, for which no comparison holds, becomes zero."""
    return stream.elementwise(
        lambda x, high, low: if_positive(abs(x) + 1, x - high - low, 0.0), [x, *_parts(centre)]
    )


def uncentred(stream: StreamBuilder, x: Value, centre: Array) -> int:
    return stream.elementwise(lambda x, high, low: x + low + high, [x, *_parts(centre)])


def _parts(centre: Array) -> list[AffineMap]:
    if (farthest := np.abs(centre).max()) > np.finfo(np.float32).max:
        raise InputError(
            f"This model has values near {farthest:.3g}, which float32 cannot hold. "
            "Train it on data in larger units."
        )
    high = centre.astype(np.float32)
    return [AffineMap({}, high), AffineMap({}, centre - high)]
