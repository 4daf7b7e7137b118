"""Operations on bags of features, which are weighted ids, before an embedding reads them."""

from typing import Any, ClassVar

import numpy as np

from greycells.backends.protocol import Indices
from greycells.backends.sequences import Sequences
from greycells.layers.parameters import Parameters
from greycells.networks.operations.base import Operation
from greycells.networks.operations.embedding import Bags
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import SEQUENCE, Type, require_kind, require_steps
from greycells.storage.structs import Count, Size, require, require_array

TINY = 1e-12  # added under a square root, where there may be no ids at all


class BagSlice(Operation, frozen=True):
    """The ids from `start` up to `stop`, counted from `start`."""

    recordable: ClassVar[bool] = False

    start: Count
    stop: Size

    def type(self, x: Type) -> Type:
        require_kind("A slice of ids", "bags", x)
        return x._replace(width=self.stop - self.start)

    def forward(self, tape: Tape, weights: None, x: Any) -> Tensor:
        positions, ids, scales = x.value
        kept = (ids >= self.start) & (ids < self.stop)
        bags: Any = Bags(positions[kept], ids[kept] - self.start, scales[kept])
        return Tensor(bags, x.steps)


class TfIdf(Operation, frozen=True):
    """One bag for each sequence, of length 1, in which `ids[i]` has become i and others are gone.

    An id counts with the square root of its summed scales, times its `idf`.
    """

    recordable: ClassVar[bool] = False

    ids: np.ndarray  # (terms,) int32
    idf: np.ndarray  # (terms,) float32, the inverse document frequency

    def type(self, x: Type) -> Type:
        require_steps("TF-IDF", x, "bags")
        require_array("ids", self.ids, np.int32, None)
        require_array("idf", self.idf, np.float32, len(self.ids))
        require(((self.ids >= 0) & (self.ids < x.width)).all(), "TF-IDF has ids out of range.")
        return Type(len(self.ids), SEQUENCE, "bags")

    def declare(self, parameters: Parameters | None, x: Type) -> Indices:
        """Each id's place among the terms, or -1."""
        places = np.full(x.width, -1, np.int32)
        places[self.ids] = np.arange(len(self.ids))
        return places

    def forward(self, tape: Tape, places: Indices, x: Any) -> Tensor:
        bags: Any = self.weighted(places, summed(x.value, x.steps.sequences, len(places)))
        return Tensor(bags, x.steps.each())

    def weighted(self, places: Indices, totals: Bags) -> Bags:
        kept = (terms := places[totals.features]) >= 0
        rows, terms = totals.positions[kept], terms[kept]
        values = np.sqrt(np.abs(totals.scales[kept])) * self.idf[terms]
        lengths = np.sqrt(np.bincount(rows, values**2) + TINY)
        return Bags(rows, terms, (values / lengths[rows]).astype(values.dtype))


def summed(bags: Bags, sequences: Sequences, width: int) -> Bags:
    """One bag for each sequence, which has each id once, in order."""
    keys = sequences.owners[bags.positions].astype(np.int64) * width + bags.features
    keys, places = np.unique(keys, return_inverse=True)
    rows, ids = np.divmod(keys, width)
    totals = np.bincount(places, bags.scales).astype(bags.scales.dtype)
    return Bags(rows.astype(np.int32), ids.astype(np.int32), totals)
