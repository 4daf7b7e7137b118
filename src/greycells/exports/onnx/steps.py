"""The steps of one axis of time in a padded batch: which are real, and how to pick among them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from greycells.backends.protocol import Array
from greycells.exports.onnx.builder import Builder


class Steps:
    """`batch` and `time` are the sizes of its values, each of the shape (1,).

    lengths: (batch,); without them, every step is real
    carried: whether the states of the layers on this axis are inputs and outputs
    shown:   how many of the steps an output has, if not all
    """

    def __init__(
        self,
        onnx: Builder,
        batch: str,
        time: str,
        lengths: str | None = None,
        carried: bool = False,
        shown: str | None = None,
    ) -> None:
        self.onnx, self.batch, self.time, self.carried = onnx, batch, time, carried
        self.lengths = lengths or onnx("Expand", time, batch)
        self.is_padded, self.shown = lengths is not None, shown or time
        # What is known of some values, which spares nodes: Where is among the slowest.
        self.zero_padded: set[str] = set()
        self.finite_padded: set[str] = set()
        self.ends: dict[tuple[str, int], str] = {}  # by a value and its reversed features: its Last
        self.finals: dict[str, list[str]] = {}  # by a recurrent layer's outputs: its final states

    @property
    def real(self) -> str:
        """(time, batch, 1)"""
        onnx = self.onnx
        times = onnx("Unsqueeze", self.numbers, [1, 2])
        return onnx("Less", times, onnx("Unsqueeze", self.lengths, [1]))

    @cached_property
    def attention_mask(self) -> str:
        """(batch, 1, time): what to add to the scores of these steps."""
        return self.onnx("Where", self.onnx("Transpose", self.real, perm=[1, 2, 0]), 0.0, -1e30)

    def masked(self, sequence: str, padding: float | Array = 0.0) -> str:
        if not self.is_padded or (sequence in self.zero_padded and not padding):
            return sequence
        if sequence in self.finite_padded and not padding:
            return self.onnx("Mul", sequence, self.onnx.cast(self.real, np.float32))
        return self.onnx("Where", self.real, sequence, padding)

    def unless_empty(self, value: str, otherwise: str | float) -> str:
        """For values whose last axes are (batch, width)."""
        if not self.is_padded:
            return value
        has_steps = self.onnx("Greater", self.onnx("Unsqueeze", self.lengths, [1]), 0)
        return self.onnx("Where", has_steps, value, otherwise)

    @property
    def counts(self) -> str:
        """(batch, 1): the lengths as floats."""
        return self.onnx.cast(self.onnx("Unsqueeze", self.lengths, [1]), np.float32)

    def last(self, sequence: str) -> str:
        """(batch, width); zeros for an empty row."""
        if not self.is_padded:
            return self.onnx("Gather", sequence, -1)
        return self.unless_empty(self.at(sequence, self.onnx("Sub", self.lengths, 1)), 0.0)

    def latest(self, history: str, depth: int) -> str:
        """Each row's last `depth` steps, from a sequence with so many more before its start."""
        if not self.is_padded:
            return self.onnx.part(history, 0, -depth)
        return self.at(history, self.onnx("Add", np.arange(depth)[:, None], self.lengths))

    def stretch(self, sequence: str, starts: str, count: str) -> str:
        """So many steps of each row, from its own start. Past the end, the last is repeated."""
        onnx = self.onnx
        times = onnx("Add", onnx("Unsqueeze", self._range(count), [1]), starts)
        return self.at(sequence, onnx("Min", times, onnx("Sub", onnx("Shape", sequence, end=1), 1)))

    def fewer(self, counted: Callable[[str], str]) -> Steps:
        """A shorter axis, whose lengths are `counted` from this one's."""
        shown = self.onnx("ReduceMax", counted(self.onnx("Expand", self.shown, self.batch)))
        time = self.onnx("Max", shown, 1)  # some operators refuse a sequence of no steps
        return Steps(self.onnx, self.batch, time, counted(self.lengths), self.carried, shown)

    @property
    def numbers(self) -> str:
        """(time,): from 0 up."""
        return self._range(self.time)

    def at(self, sequence: str, times: str) -> str:
        """Each row at its own times, whose last axis is the batch."""
        onnx = self.onnx
        places = onnx("Add", onnx("Mul", times, self.batch), self._range(self.batch))
        return onnx("Gather", onnx("Flatten", sequence, axis=2), places)

    def _range(self, size: str) -> str:
        return self.onnx("Range", 0, self.onnx("Squeeze", size), 1)
