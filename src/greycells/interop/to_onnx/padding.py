"""Which steps of a padded batch are real."""

from functools import cached_property

import numpy as np
from onnx import TensorProto

from greycells.backends.protocol import Array
from greycells.interop.to_onnx.graph import Graph


class Steps:
    """Of `x`, which is batch first. Without `lengths`, each row is as long as the batch."""

    def __init__(self, graph: Graph, x: str, lengths: str | None = None) -> None:
        self.graph = graph
        self.batch, self.time = graph("Shape", x, end=1), graph("Shape", x, start=1, end=2)
        within = graph("Min", lengths, self.time) if lengths else self.time
        self.lengths = graph("Expand", within, self.batch)
        self.is_padded = lengths is not None

    @classmethod
    def with_lengths(cls, graph: Graph, x: str) -> "Steps":
        """`lengths` becomes an optional input."""
        return cls(graph, x, graph.input("lengths", ["rows"], np.int64, np.array([2**31 - 1])))

    @cached_property
    def lengths_32(self) -> str:
        return self.graph("Cast", self.lengths, to=TensorProto.INT32) if self.is_padded else ""

    @cached_property
    def _times(self) -> str:
        """(time, 1, 1)"""
        graph = self.graph
        return graph("Unsqueeze", graph("Range", 0, graph("Squeeze", self.time), 1), [1, 2])

    @cached_property
    def real(self) -> str:
        """(time, batch, 1)"""
        return self.graph("Less", self._times, self.graph("Unsqueeze", self.lengths, [1]))

    def masked(self, sequence: str, padding: float | Array = 0.0) -> str:
        return self.graph("Where", self.real, sequence, padding)

    def last(self, sequence: str) -> str:
        """(batch, features); zeros for an empty row."""
        graph = self.graph
        is_last = graph(
            "Equal", graph("Add", self._times, 1), graph("Unsqueeze", self.lengths, [1])
        )
        return graph("ReduceSum", graph("Where", is_last, sequence, 0.0), [0], keepdims=0)
