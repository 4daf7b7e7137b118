"""The gradient reducer of data-parallel training: sum the ranks' gradients, and share updates.

Rotating a wide matrix would be much of a rank's work, so each rank owns a run of its rows. Their
gradients go to the owner alone, and the new weights come back: as many bytes as one sum.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.layers.parameters import Parameter
from greycells.training.objective import StepOutput
from greycells.training.optimiser import Soap
from greycells.training.ranks import Link, Ranks

WIDE = 128  # columns; a narrower matrix is quicker to update on every rank
WORTH_MORE_MESSAGES = 2**24  # multiply-adds in one rotation of all the wide matrices


class GradientReducer:
    """With one process, there is nothing to do."""

    def __init__(self, ranks: Ranks, optimiser: Soap) -> None:
        self.link, self.ranks, self.optimiser = ranks.link, ranks, optimiser
        self._others = [rank for rank in range(ranks.size) if rank != ranks.rank]
        self._shared = self._worth_sharding() if self.link else []
        trainable = (p for p in optimiser.parameters.declared if p.trainable)
        self._whole = [p for p in trainable if p not in self._shared]
        optimiser.share_out({p: self._rows(p, ranks.rank) for p in self._shared}, ranks.summed)
        self._memory = np.empty(0, np.float32)

    def _worth_sharding(self) -> list[Parameter]:
        """Rotations in int8 differ from one CPU to another, so ranks' own copies would drift."""
        tall = [p for p in self.optimiser.rotated if p.shape[0] >= self.ranks.size]
        if any(self.ranks.everyones(self.optimiser.parameters.backend.precision == "int8")):
            return tall
        wide = [p for p in tall if p.shape[1] >= WIDE]
        work = sum(math.prod(p.shape) * p.shape[1] for p in wide)
        return wide if work >= WORTH_MORE_MESSAGES else []

    def gradients(
        self, output: StepOutput, extras: Sequence[float]
    ) -> tuple[StepOutput, Sequence[float]]:
        """Give the optimiser the whole batch's gradients. The loss and `extras` are summed too.

        Of a large table, only the rows that some rank has used are sent.
        """
        if not self.link:
            return output, extras
        rows = _used_by_any(self.link, output.rows) if output.rows else {}
        shapes = [(len(rows[p]), p.shape[1]) if p in rows else p.shape for p in self._whole]
        with _on_the_host(self.optimiser.gradients) as gradients, np.errstate(all="ignore"):
            squares = self._send_to_owners(self.link, gradients, output.weights)
            message, (*parts, numbers) = self._laid_out([*shapes, (2 + len(extras),)])
            numbers[:] = output.loss, squares, *extras
            for p, part in zip(self._whole, parts, strict=True):
                own = p.of(gradients)[rows.get(p, slice(None))]
                np.multiply(own, output.weights.get(p, 0.0), out=part)
            self.link.all_reduce(message)
            for p, part in zip(self._whole, parts, strict=True):
                p.of(gradients)[rows.get(p, slice(None))] = part
        loss, squares, *extras = numbers.tolist()
        norm = math.sqrt(squares + self._sum_of_squares(message[: -len(numbers)]))
        return StepOutput(loss, output.items, rows, norm=norm), extras

    def complete(self, flat: Array) -> None:
        """In a buffer laid out like the weights, fetch the rows that other ranks own."""
        if self.link and self._shared:
            with _on_the_host(flat) as values:
                own = self._blocks(values, self.ranks.rank)
                theirs = {rank: self._blocks(values, rank) for rank in self._others}
                self.link.swap(dict.fromkeys(self._others, own), theirs)

    def _send_to_owners(
        self, link: Link, gradients: Array, weights: Mapping[Parameter, float]
    ) -> float:
        """Sum each run of rows on its owner. Returns the sum of squares of this rank's."""
        if not self._shared:
            return 0.0
        for p in self._shared:
            p.of(gradients)[...] *= weights.get(p, 0.0)
        own = self._blocks(gradients, self.ranks.rank)
        _, parts = self._laid_out([(len(self._others), *block.shape) for block in own])
        link.swap(
            {rank: self._blocks(gradients, rank) for rank in self._others},
            {rank: [part[i] for part in parts] for i, rank in enumerate(self._others)},
        )
        for block, part in zip(own, parts, strict=True):
            for received in part:
                block += received
        return sum(map(self._sum_of_squares, own))

    def _sum_of_squares(self, values: Array) -> float:
        return self.optimiser.parameters.backend.sum_of_squares(values.reshape(-1))

    def _rows(self, matrix: Parameter, rank: int) -> slice:
        height, size = matrix.shape[0], self.ranks.size
        return slice(height * rank // size, height * (rank + 1) // size)

    def _blocks(self, flat: Array, rank: int) -> list[Array]:
        return [p.of(flat)[self._rows(p, rank)] for p in self._shared]

    def _laid_out(self, shapes: Sequence[tuple[int, ...]]) -> tuple[Array, list[Array]]:
        """A message, and its parts. The memory is used again: new pages cost more than copying."""
        ends = list(accumulate(map(math.prod, shapes)))
        if len(self._memory) < ends[-1]:
            self._memory = np.empty(ends[-1], np.float32)
        bounds = zip([0, *ends], ends, shapes, strict=False)
        return self._memory[: ends[-1]], [self._memory[a:b].reshape(s) for a, b, s in bounds]


@contextmanager
def _on_the_host(flat: Array) -> Iterator[Array]:
    host = np.asarray(flat)
    yield host
    if host is not flat:
        flat[...] = host


def _used_by_any(link: Link, rows: Mapping[Parameter, Indices]) -> dict[Parameter, Indices]:
    ends = np.cumsum([table.shape[0] for table in rows])
    used = np.zeros(ends[-1], bool)
    for part, own in zip(np.split(used, ends[:-1]), rows.values(), strict=True):
        part[own] = True
    by_any = np.unpackbits(np.bitwise_or.reduce(link.gather(np.packbits(used)))).view(bool)
    parts = np.split(by_any, ends)[:-1]
    return {t: np.flatnonzero(part).astype(np.int32) for t, part in zip(rows, parts, strict=True)}
