"""The processes that train one model together, and the few ways in which they talk.

One process alone is the same thing with a count of 1, so the loop and the tasks are written once.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError


class Link(Protocol):
    """Every rank must make the same calls in the same order, on contiguous NumPy arrays."""

    def all_reduce(self, array: Array) -> None:
        """In place, and with the same bits on every rank."""

    def gather(self, array: Array) -> Array:
        """(ranks, size), from each rank's vector."""

    def broadcast(self, array: Array) -> None:
        """Overwrite with the first rank's."""

    def swap(
        self, sent: Mapping[int, Sequence[Array]], received: Mapping[int, Sequence[Array]]
    ) -> None:
        """Send arrays to other ranks, and fill arrays with what they send to this one."""


class Share(NamedTuple):
    """A rank's rows of a batch. One that has none repeats the first row, at a weight of nothing."""

    rows: slice
    counts: bool = True

    def before(self, sizes: Array) -> int:
        return int(sizes[: self.rows.start].sum())

    def weight(self, sizes: Array) -> float:
        """What turns a mean over these rows into their part of the mean over all."""
        return int(sizes[self.rows].sum()) / max(1, int(sizes.sum())) if self.counts else 0.0


class Ranks(NamedTuple):
    link: Link | None = None
    rank: int = 0
    size: int = 1
    on_this_machine: int = 1
    restarted: bool = False  # whether torchrun has started this command before

    @property
    def leads(self) -> bool:
        """The first rank alone keeps the time, reports and saves."""
        return self.rank == 0

    def share(self, sizes: Array) -> Share:
        """Cut rows of these sizes into runs of about equal work."""
        if not self.link:
            return Share(slice(0, len(sizes)))
        ends = np.cumsum(sizes)
        cuts = np.array([self.rank, self.rank + 1]) * ends[-1] / self.size
        first, last = (ends - sizes / 2).searchsorted(cuts).tolist()
        return Share(slice(first, last)) if first < last else Share(slice(0, 1), counts=False)

    def total(self, number: float) -> float:
        return float(self.summed(np.array([number], np.float64))[0])

    def summed(self, array: Array) -> Array:
        """In place."""
        if self.link and array.size:
            self.link.all_reduce(array)
        return array

    def concatenated(self, rows: Array) -> Array:
        """Every rank's rows, in order. Their numbers may differ."""
        if not self.link:
            return rows
        return np.concatenate(self._gathered(rows.ravel())).reshape(-1, *rows.shape[1:])

    def everyones(self, value: Any) -> list[Any]:
        """Each rank's value, through JSON: unlike a pickle, that runs nothing."""
        sent = np.frombuffer(json.dumps(value).encode(), np.uint8)
        return [json.loads(part.tobytes()) for part in self._gathered(sent)]

    def leaders(self, value: Any) -> Any:
        """The first rank's value. This waits for every rank."""
        return self.everyones(value if self.leads else None)[0] if self.link else value

    def leaders_array(self, array: Array) -> Array:
        """In place."""
        if self.link and array.size:
            self.link.broadcast(array)
        return array

    def insist_on_same(self, facts: Mapping[str, Any]) -> None:
        """Stop every rank, unless all have these settings."""
        first, *others = self.everyones(facts) if self.link else [facts]
        for rank, other in enumerate(others, 1):
            for name in {**first, **other}:
                if first.get(name) != other.get(name):
                    raise InputError(
                        f"The ranks differ in {name}: rank 0 has {first.get(name)!r:.40}, but rank "
                        f"{rank} has {other.get(name)!r:.40}. Give every machine the same command, "
                        "files and version of greycells."
                    )

    def _gathered(self, vector: Array) -> list[Array]:
        if not self.link:
            return [vector]
        lengths = self.link.gather(np.array([len(vector)]))[:, 0]
        padded = np.zeros(max(1, lengths.max()), vector.dtype)
        padded[: len(vector)] = vector
        return [row[:n] for row, n in zip(self.link.gather(padded), lengths, strict=True)]


ALONE = Ranks()

current_ranks: ContextVar[Ranks] = ContextVar("ranks", default=ALONE)
