"""What a trace consists of: the values of one step, each with the addresses of its features."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from greycells.backends.protocol import Array
from greycells.exports.blocks import Weights
from greycells.graph.node import Node
from greycells.networks.operations import Operation

# A value has a row for all sequences, for each, or for each step. Further axes are of time too.
SHARED, SEQUENCE, TIME = range(3)


@dataclass(eq=False)
class Source:
    """One traced operation. Its `operands` are the addresses that it reads, in any one step.

    constant: `array`, which is learned if it has a `name`
    input:    of the network, or a frame's state; with a `detail`, of that many tokens
    opaque:   what the graph has but a network does not, for the reason in `name`
    map:      the expression `detail` of (size, arguments, depth) operands, summed in depth
    maximum:  likewise, but the largest in depth
    product:  (groups, rows, depth) operands times the (groups, columns, depth) `array`
    layer:    the operation `detail` on whole sequences of the operands, with its `weights`
    """

    kind: Literal["constant", "input", "opaque", "map", "maximum", "product", "layer"]
    width: int
    axis: int
    name: str = ""
    operands: Array = field(default_factory=lambda: np.empty(0, np.int64))
    array: Array = field(default_factory=lambda: np.empty(0))
    detail: Node | Operation | int | None = None
    weights: Weights = field(default_factory=dict)
    start: int = 0  # its first address

    @property
    def addresses(self) -> Array:
        return np.arange(self.start, self.start + self.width, dtype=np.int32)


class Sources(list[Source]):
    """In the order of their addresses."""

    def owners(self, addresses: Array) -> list[Source]:
        """The sources that these addresses belong to."""
        found, left = [], np.sort(addresses, axis=None)
        while left.size:
            found.append(owner := self.at(int(left[-1])))
            left = left[: left.searchsorted(owner.start)]
        return found[::-1]

    def at(self, address: int) -> Source:
        return self[bisect_right(self, address, key=lambda source: source.start) - 1]

    def whole(self, addresses: Array) -> Source | None:
        """The source that has exactly these addresses, in this order, if there is one."""
        source = self.at(addresses.flat[0])
        is_whole = addresses.size == source.width and (addresses.ravel() == source.addresses).all()
        return source if is_whole else None

    def needed(self, results: Array) -> list[Source]:
        """The sources that these addresses depend on."""
        is_read, found = np.zeros(self[-1].start + self[-1].width, bool), []
        is_read[results] = True
        for source in reversed(self):
            if is_read[source.start : source.start + source.width].any():
                is_read[source.operands] = True
                found.append(source)
        return found[::-1]
