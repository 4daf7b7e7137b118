"""Cut a stream of tokens into batches. A step's batch follows from its number alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from greycells.backends.protocol import Indices
from greycells.backends.sequences import Sequences
from greycells.data.shuffling import shuffled
from greycells.readers.scratch import stored

Ids = NDArray[Any]
Places = NDArray[np.int64]

PASSAGE = 512  # tokens that a row reads on for, with its state carried, before it starts elsewhere
LONGEST_EXAMPLE = 2048  # tokens; a longer line is learned in pieces
_PART = 1 << 18  # spans or tokens at a time, so that the index of a large corpus stays on disk


@dataclass(frozen=True)
class Batch:
    """Each position's token and the token after it."""

    tokens: Indices
    targets: Indices
    sequences: Sequences


@dataclass(frozen=True)
class Spans:
    """Stretches of a stream, each read from a fresh state: `lengths` tokens from `starts` on."""

    ids: Ids
    starts: Places
    lengths: Places

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: slice | NDArray[Any]) -> Spans:
        return Spans(self.ids, self.starts[which], self.lengths[which])

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    def batch(self) -> Batch:
        sequences = Sequences.end_to_end(self.lengths.astype(np.int64))
        return Batch(*pairs_at(self.ids, sequences.gathered(self.starts)), sequences)

    def cut(self, longest: int) -> Spans:
        """The same tokens, in spans no longer than that."""
        if self.lengths.max() <= longest:
            return self
        return self._joined(part._cut(longest) for _, part in self._parts())

    def without(self, chosen: NDArray[np.bool_]) -> Spans:
        return self._joined(part[~chosen[which]] for which, part in self._parts())

    def _cut(self, longest: int) -> Spans:
        pieces = -(-self.lengths.astype(np.int64) // longest)
        owners = np.repeat(np.arange(len(self)), pieces)
        offsets = (np.arange(len(owners)) - (np.cumsum(pieces) - pieces)[owners]) * longest
        lengths = np.minimum(self.lengths[owners] - offsets, longest)
        return Spans(self.ids, self.starts[owners] + offsets, lengths)

    def spread(self, tokens: int) -> NDArray[np.bool_]:
        """Choose spans evenly from start to end, to about so many tokens."""
        count = int(np.clip(round(len(self) * tokens / self.tokens), 1, len(self)))
        chosen = np.zeros(len(self), bool)
        chosen[((np.arange(count) + 0.5) * len(self) / count).astype(np.int64)] = True
        return chosen

    def _parts(self) -> Iterator[tuple[slice, Spans]]:
        for first in range(0, len(self), _PART):
            yield (which := slice(first, first + _PART)), self[which]

    def _joined(self, parts: Iterable[Spans]) -> Spans:
        pairs = (np.stack([part.starts, part.lengths], axis=1) for part in parts)
        index = stored(pairs, self.starts.dtype, "the index of the lines")
        return Spans(self.ids, index[::2], index[1::2])


def whole(ids: Ids) -> Spans:
    """All of a stream as one span. Its last token is only a target."""
    return Spans(ids, np.zeros(1, np.int64), np.array([len(ids) - 1]))


def lines_of(ids: Ids, newline: int) -> Spans:
    """Each line, from the line end before it up to its own, in the narrowest type that serves."""
    kind = np.int32 if len(ids) < 2**31 else np.int64
    found = (
        np.flatnonzero(ids[at : at + _PART] == newline) + at for at in range(0, len(ids), _PART)
    )
    ends = stored(found, kind, "the index of the lines")
    lengths = (np.diff(ends[at : at + _PART + 1]) for at in range(0, len(ends), _PART))
    return Spans(ids, ends[:-1], stored(lengths, kind, "the index of the lines"))


def windows_of(spans: Spans, window: int, stride: int) -> Spans:
    """Overlapping windows. The last in a span reaches its end, even if the stride does not."""
    lengths = np.minimum(spans.lengths, window)
    lasts = spans.starts + spans.lengths - lengths
    starts = [
        np.append(np.arange(a, b, stride), b) for a, b in zip(spans.starts, lasts, strict=True)
    ]
    return Spans(spans.ids, np.concatenate(starts), np.repeat(lengths, list(map(len, starts))))


class Examples:
    """Spans in a shuffled order, each from a fresh state."""

    def __init__(self, spans: Spans, batch_size: int, seed: int) -> None:
        self.spans, self.batch_size, self.seed = spans, min(batch_size, len(spans)), seed
        self.steps_per_epoch = len(spans) / self.batch_size

    def __getitem__(self, step: int) -> Batch:
        draws = step * self.batch_size + np.arange(self.batch_size)
        return self.spans[shuffled(draws, len(self.spans), self.seed)].batch()


class BpttBatches:
    """Truncated backpropagation through time: a row reads on, a window a step, with its state.

    After a passage it starts afresh at another place. So the model learns to begin from nothing,
    as it must for a prompt, and every part of a long text is seen all through an epoch.
    """

    def __init__(
        self, spans: Spans, batch_size: int, window: int, seed: int, passage: int = PASSAGE
    ) -> None:
        self.seed, self.size = seed, spans.tokens
        self.window, self.sequences = window, Sequences.equal(batch_size, window)
        self.steps_per_epoch = self.size / (batch_size * window)
        self._steps = max(1, min(passage, self.size) // window)  # in a passage
        # The spans are read as if they were one, and in a ring.
        self._ends = np.cumsum(spans.lengths, dtype=np.int64)
        self._shifts = spans.starts - (self._ends - spans.lengths)

    def places(self, step: int) -> tuple[Places, NDArray[np.bool_]]:
        """Where in the stream the step reads, and which rows go on from the step before."""
        batch_size, length = self.sequences.batch, self._steps * self.window
        rows, passages = np.arange(batch_size), -(-self.size // length)
        turns, done = np.divmod(step + rows * self._steps // batch_size, self._steps)
        draws = turns * batch_size + rows
        # Each epoch cuts the text at other places.
        starts = shuffled(draws, passages, self.seed) * length + draws // passages * 7919
        places = (
            (starts + done * self.window)[:, None] + np.arange(self.window)
        ).ravel() % self.size
        places += self._shifts[self._ends.searchsorted(places, side="right")]
        return places, done > 0


def pairs_at(ids: Ids, places: Places) -> tuple[Indices, Indices]:
    """The tokens at these places, and those that follow them."""
    return np.asarray(ids[places], np.int32), np.asarray(ids[places + 1], np.int32)
