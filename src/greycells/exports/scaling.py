"""Which features an export standardises itself, and which its caller must."""

from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.networks.graph import Graph
from greycells.networks.operations import Standardize

FARTHEST_CENTRE = 2**11  # spreads from zero, where float32 still resolves 1e-4 of a spread
SPREADS = 1e-30, 1e30  # between which float32 holds every value that is not clipped


class OuterScaling(NamedTuple):
    """The export reads (value - centre) / spread. That changes only what float32 cannot hold."""

    centre: Array
    spread: Array

    @classmethod
    def of(cls, graph: Graph, value: int) -> "OuterScaling":
        """For a raw input."""
        centre, spread = np.zeros(width := graph.types[value].width), np.ones(width)
        for reader, own in graph.all(Standardize):
            if graph.vertices[reader].args == (value,):
                is_far = np.abs(own.centre) / FARTHEST_CENTRE > own.spread
                outside = is_far | (own.spread != own.spread.clip(*SPREADS))
                centre[outside], spread[outside] = own.centre[outside], own.spread[outside]
        return cls(centre, spread)

    def apply(self, values: Array) -> Array:
        """NaN stays NaN, and the export clips what overflows."""
        with np.errstate(over="ignore"):
            return ((values - self.centre) / self.spread).astype(np.float32)
