"""Make one step of the ranks' steps: sum their gradients, and hand round what each has updated."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from math import prod

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.layers.parameters import Parameter
from greycells.training.objective import Lesson
from greycells.training.optimiser import AdamW
from greycells.training.ranks import Link, Ranks

WIDE = 128  # columns, from which rotating a row takes longer than sending it
WORTH_A_MESSAGE = 2**24  # multiply-adds in one rotation of all the wide matrices


class Pool:
    """Every rank sums all the gradients, but rotates and updates only its rows of a wide matrix.

    With one process, there is nothing to do.
    """

    def __init__(self, ranks: Ranks, optimiser: AdamW) -> None:
        self.link, self.rank, self.optimiser = ranks.link, ranks.rank, optimiser
        self._ranks = ranks.size
        wide = [p for p in optimiser.rotated if p.shape[1] >= WIDE and p.shape[0] >= ranks.size]
        is_worth_it = self.link and sum(prod(p.shape) * p.shape[1] for p in wide) >= WORTH_A_MESSAGE
        self._shared = wide if is_worth_it else []
        optimiser.own_rows = {p: self._rows(p, self.rank) for p in self._shared}
        self._message = np.empty(0, np.float32)

    def gradients(self, lesson: Lesson, news: Sequence[float]) -> tuple[Lesson, Sequence[float]]:
        """Give the optimiser the whole batch's gradients. The loss and `news` are summed too.

        Of a large table, only the rows that some rank has used are sent.
        """
        if not self.link:
            return lesson, news
        rows = _used_by_any(self.link, lesson.rows) if lesson.rows else {}
        declared = self.optimiser.parameters.declared
        shapes = [(len(rows[p]), p.shape[1]) if p in rows else p.shape for p in declared]
        message, (numbers, *parts) = self._laid_out([(1 + len(news),), *shapes])
        numbers[:] = lesson.loss, *news
        with _on_the_host(self.optimiser.gradients) as gradients, np.errstate(invalid="ignore"):
            for p, part in zip(declared, parts, strict=True):
                own = p.of(gradients)[rows.get(p, slice(None))]
                np.multiply(own, lesson.weights.get(p, 0.0), out=part)
            self.link.sum(message)
            for p, part in zip(declared, parts, strict=True):
                p.of(gradients)[rows.get(p, slice(None))] = part
        loss, *news = numbers.tolist()
        return Lesson(loss, lesson.items, rows), news

    def complete(self, flat: Array) -> None:
        """In a buffer laid out like the weights, fetch the rows that other ranks have updated."""
        if not (self.link and self._shared):
            return
        shapes = [(-(-p.shape[0] // self._ranks), p.shape[1]) for p in self._shared]
        message, parts = self._laid_out(shapes)
        with _on_the_host(flat) as values:
            for p, part in zip(self._shared, parts, strict=True):
                own = p.of(values)[self._rows(p, self.rank)]
                part[: len(own)] = own
            for rank, received in enumerate(self.link.gather(message)):
                for p, part in zip(self._shared, _parts(received, shapes), strict=True):
                    if rank != self.rank:
                        theirs = p.of(values)[self._rows(p, rank)]
                        theirs[...] = part[: len(theirs)]

    def _rows(self, matrix: Parameter, rank: int) -> slice:
        height = matrix.shape[0]
        return slice(height * rank // self._ranks, height * (rank + 1) // self._ranks)

    def _laid_out(self, shapes: Sequence[tuple[int, ...]]) -> tuple[Array, list[Array]]:
        """A message, and its parts. Its memory is kept, since new pages cost more than copying."""
        size = sum(map(prod, shapes))
        if len(self._message) < size:
            self._message = np.zeros(size, np.float32)
        return self._message[:size], _parts(self._message, shapes)


def _parts(message: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    starts = accumulate(map(prod, shapes), initial=0)
    return [message[at : at + prod(s)].reshape(s) for at, s in zip(starts, shapes, strict=False)]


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
