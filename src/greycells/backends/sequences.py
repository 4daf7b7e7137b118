"""Where each step of each sequence lies among the rows of a matrix."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from greycells.forking import cached_property


class Group(NamedTuple):
    """Some neighbouring sequences as a batch of their own, and where they lie in the whole."""

    sequences: Sequences
    rows: slice
    positions: slice


class Sequences:
    """Step t of sequence b is the row, or *position*, `starts[b] + t * stride`.

    Layers see a batch as one (positions, width) matrix with no padding in it, so padding can be
    neither read nor paid for, and reading backwards is only another stride.
    """

    def __init__(self, starts: ArrayLike, lengths: ArrayLike, stride: int) -> None:
        self.starts = np.asarray(starts, np.int64)
        self.lengths = np.asarray(lengths, np.int64)
        self.stride = stride
        self.batch = len(self.lengths)
        self.positions = int(self.lengths.sum())
        self.steps = int(self.lengths.max(initial=0))
        self.has_empty = not self.lengths.all()
        self._shares: dict[tuple[int, int], tuple[NDArray[np.int64], int]] = {}
        self._groups: dict[int, list[Group]] = {}

    @classmethod
    def end_to_end(cls, lengths: ArrayLike) -> Sequences:
        """Each sequence whole, one after the other."""
        return cls(np.cumsum(lengths) - np.asarray(lengths), lengths, 1)

    @staticmethod
    @lru_cache(maxsize=64)
    def equal(batch: int, steps: int, time_first: bool = False) -> Sequences:
        """The rows of a (batch, time) array, or of a (time, batch) one."""
        if time_first:
            return Sequences(np.arange(batch), np.full(batch, steps), batch)
        return Sequences.end_to_end(np.full(batch, steps))

    @cached_property
    def reversed(self) -> Sequences:
        """The same sequences, each read from its own end."""
        return Sequences(self.starts + (self.lengths - 1) * self.stride, self.lengths, -self.stride)

    @cached_property
    def longest_first(self) -> NDArray[np.int64]:
        """(batch, 3): each sequence's index, start and length. Those still running come first."""
        order = np.argsort(-self.lengths, kind="stable")
        return np.stack([order, self.starts[order], self.lengths[order]], axis=1)

    @cached_property
    def owners(self) -> NDArray[np.int32]:
        """Which sequence each position belongs to, where they lie end to end."""
        return np.repeat(np.arange(self.batch, dtype=np.int32), self.lengths)

    @property
    def steps_in(self) -> NDArray[np.int64]:
        """How far into its sequence each position is, where they lie end to end."""
        return np.arange(self.positions) - np.repeat(self.starts, self.lengths)

    def gathered(self, starts: NDArray[np.int64], stride: int = 1) -> NDArray[np.int64]:
        """Where these end-to-end positions come from, if the sequences begin at `starts` there."""
        return np.repeat(starts, self.lengths) + self.steps_in * stride

    def shares(self, parts: int, heads: int = 1) -> tuple[NDArray[np.int64], int]:
        """Bounds that cut `longest_first` into equal shares of steps; and the most rows in one.

        With several `heads`, each sequence counts as so many in a row.
        """
        if (parts, heads) not in self._shares:
            lengths = self.longest_first[:, 2].repeat(heads)
            middles = np.cumsum(lengths) - lengths / 2
            bounds = middles.searchsorted(np.arange(parts + 1) * (heads * self.positions / parts))
            self._shares[parts, heads] = bounds, max(1, int(np.diff(bounds).max()))
        return self._shares[parts, heads]

    def groups(self, size: int) -> list[Group]:
        """So many sequences at a time, which lie end to end; or all, where time comes first."""
        if size >= self.batch or abs(self.stride) > 1:
            return [Group(self, slice(None), slice(None))]
        if size not in self._groups:
            ends, groups = np.append(0, np.cumsum(self.lengths)), []
            for first in range(0, self.batch, size):
                rows = slice(first, min(first + size, self.batch))
                start, stop = int(ends[first]), int(ends[rows.stop])
                own = Sequences(self.starts[rows] - start, self.lengths[rows], self.stride)
                groups.append(Group(own, rows, slice(start, stop)))
            self._groups[size] = groups
        return self._groups[size]

    def between(self, first: int, last: int) -> tuple[Sequences, NDArray[np.int32]]:
        """Steps `first` to `last`, exclusive, laid end to end; and the positions they came from."""
        piece = Sequences.end_to_end(np.clip(self.lengths - first, 0, last - first))
        positions = piece.gathered(self.starts + first * self.stride, self.stride)
        return piece, positions.astype(np.int32)
