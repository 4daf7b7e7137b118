"""What the network reads for one forecast, and what it should answer.

History and horizon are cut into segments, a step of the network each, since a cell that takes a
day at a time remembers a month more easily than one that takes an hour (Lin et al., 2023). Values
are measured from the latest level, in units of the baseline's error. So neither the level nor the
units of a series matter, and one network serves every series.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.forking import cached_property
from greycells.readers.series import Series
from greycells.storage.structs import Struct, require
from greycells.tasks.forecast.baseline import Baseline, Column, trailing_means
from greycells.tasks.forecast.smoothing import SMOOTHED_ROWS
from greycells.training.ensemble import Which

CLIP = 30  # standard deviations, at which an outlier is clipped
LONGEST_HORIZON = 10_000
MOST_SKIP_WEIGHTS = 2**22
LONGEST_WINDOW = 2**20
CONTEXT = 3  # features that describe a smoothed window as a whole
VALUES_AT_ONCE = 2**21  # forecasts times their steps


class Framing(Struct, frozen=True):
    """`skip` is whether a dense layer joins every step that is read to every one that is forecast.

    Its size grows with the square of the horizon, so a long horizon goes without.

    `window` is how many rows exponential smoothing reads, and `periods` are the seasons that it
    adjusts for. Without a window, the baseline is a regression.
    """

    horizon: Annotated[int, Meta(ge=1, le=LONGEST_HORIZON)]
    segment: Annotated[int, Meta(ge=1, le=LONGEST_HORIZON)]  # steps
    past: Annotated[int, Meta(ge=1, le=100)]  # segments
    skip: bool
    window: Annotated[int, Meta(ge=0, le=LONGEST_WINDOW)] = 0
    periods: tuple[Annotated[int, Meta(ge=2)], ...] = ()

    def __post_init__(self) -> None:
        needed = max([self.lookback * bool(self.window), *(2 * own for own in self.periods)])
        require(needed <= self.window, "Its window is too short")

    @classmethod
    def for_regression(cls, horizon: int, rows: int) -> Framing:
        return cls._reading(horizon, rows / 4)

    @classmethod
    def for_smoothing(cls, horizon: int, rows: int, periods: Sequence[int]) -> Framing:
        longest = max(periods, default=0)
        framing = cls._reading(horizon, min(0.6 * rows, max(5 * horizon, 2 * longest, 16)))
        window = max(SMOOTHED_ROWS, 4 * longest, framing.lookback)
        return replace(framing, window=window, periods=tuple(periods))

    @classmethod
    def _reading(cls, horizon: int, lookback: float) -> Framing:
        segment = max(1, round(horizon / 4))
        past = int(np.clip(lookback / segment, 2, 28))
        return cls(
            horizon, segment, past, (past * segment + horizon) * horizon <= MOST_SKIP_WEIGHTS
        )

    @property
    def future(self) -> int:
        return -(-self.horizon // self.segment)

    @property
    def lookback(self) -> int:
        return self.past * self.segment

    @property
    def ahead(self) -> int:
        return self.future * self.segment

    @property
    def last_rows(self) -> Which:
        """Of each segment, counted from the origin."""
        return np.arange(1 - self.past, self.future + 1) * self.segment - 1


class Track(NamedTuple):
    """One target of one series. The column runs `ahead` steps past the last origin."""

    column: Column
    baseline: Baseline
    others: Array  # (time, columns): every target and input, standardised; one for all targets
    static: Array  # (categories,): indicators of the series' static columns
    is_count: bool
    mean: float  # of the fitted rows
    naive_error: float  # the scale of MASE


class Projection(NamedTuple):
    """The baseline's forecasts, still transformed, and what the network reads of them."""

    medians: Array  # (forecasts, horizon), before any floor
    units: Array  # (forecasts,): the size of a usual error
    spreads: Array  # (forecasts, horizon): that of each step's, in those units
    line: Array  # (forecasts, lookback + ahead): the history, and then the forecast
    absent: Array  # (forecasts, past): the share of each segment that is missing
    extras: Array  # (forecasts, segments, features)


class Truth(NamedTuple):
    """Each is (forecasts, horizon), from the baseline's forecast and in the units of its error."""

    residuals: Array  # NaN where the truth is not known
    floors: Array  # the least that it could have been
    spreads: Array


class WindowBatch(NamedTuple):
    sequences: Sequences
    segments: Array  # (positions, features)
    line: Array  # (forecasts, lookback + ahead)
    projection: Projection


class Windows(ABC):
    """Forecasts from the given origins of each track. An origin is the first row to be forecast.

    Tracks come series by series, each with every target in turn. All lie end to end, each after
    a margin of blank rows for the earliest origins to look back on.
    """

    def __init__(
        self,
        framing: Framing,
        series: Sequence[Series],
        tracks: Sequence[Track],
        origins: Sequence[Which],
    ) -> None:
        self.framing, self.series, self.tracks = framing, series, tracks
        self.targets = targets = len(tracks) // len(series)
        orders = (len(track.baseline.ar_weights) for track in tracks)
        self._margin = max(framing.lookback, framing.window, *orders)

        paths = [track.baseline.path(track.column) for track in tracks]
        actual = [
            track.baseline.transformed(track.column.values) - path
            for track, path in zip(tracks, paths, strict=True)
        ]
        self.paths, track_starts = self._stacked(paths)
        self.actual, _ = self._stacked(actual, np.nan)
        self._negative, _ = self._stacked([track.column.values < 0 for track in tracks])
        self._nonnegative = np.array([track.baseline.nonnegative for track in tracks])
        self.counts = np.array([track.is_count for track in tracks])
        self._floors = np.array([track.baseline.transformed_zero for track in tracks])

        firsts = tracks[::targets]
        self.known, series_starts = self._stacked([np.float32(s.column.known) for s in firsts])
        self.calendar, _ = self._stacked([_waves(s.column.phases) for s in firsts])
        self.others, _ = self._stacked([self._described(s.others) for s in firsts])
        self._static = np.array([s.static for s in firsts], np.float32)
        self._prepare(actual)

        rows: Any = np.concatenate(origins)
        self.rows: Which = rows
        self.owners = np.repeat(np.arange(len(tracks)), list(map(len, origins)))
        self.origins: Which = rows + track_starts[self.owners]
        self.series_origins: Which = rows + series_starts[self.owners // targets]

    @abstractmethod
    def _prepare(self, actual: Sequence[Array]) -> None:
        """From each track's transformed values, less its path."""

    @abstractmethod
    def projection(self, which: Which) -> Projection: ...

    @staticmethod
    def features(
        framing: Framing, targets: int, others: int, known: int, seasons: int, static: int
    ) -> int:
        extras = framing.segment + CONTEXT if framing.window else 0
        return (
            framing.segment * (1 + known) + 2 * (1 + seasons + others) + targets + static + extras
        )

    @cached_property
    def sequences(self) -> Sequences:
        steps = self.framing.past + self.framing.future
        return Sequences.end_to_end(np.full(len(self.rows), steps))

    @property
    def every(self) -> Which:
        return np.arange(len(self.rows))

    def subset(self, which: Which) -> Self:
        """Only these forecasts, of the same tracks."""
        part = copy(self)
        vars(part).pop("sequences", None)
        part.rows, part.owners = self.rows[which], self.owners[which]
        part.origins, part.series_origins = self.origins[which], self.series_origins[which]
        return part

    def pieces(self) -> Iterator[Self]:
        """Every forecast in order, few enough at a time to bound the memory."""
        size = max(1, VALUES_AT_ONCE // (self._margin + 4 * self.framing.ahead))
        for first in range(0, len(self.rows), size):
            yield self.subset(np.arange(first, min(first + size, len(self.rows))))

    def take(self, which: Which) -> WindowBatch:
        projection = self.projection(which)
        sequences = Sequences.equal(len(which), self.framing.past + self.framing.future)
        return WindowBatch(
            sequences, self._segments(which, projection), projection.line, projection
        )

    def truth(self, which: Which, projection: Projection) -> Truth:
        origins, horizon = self.origins[which], self.framing.horizon
        values = runs(self.actual, origins, horizon) + runs(self.paths, origins, horizon)
        floors = (self._floors[self.owners[which]] + self.minima(which))[:, None]
        residuals, floors = (
            ((own - projection.medians) / projection.units[:, None]).astype(np.float32)
            for own in (values, floors)
        )
        residuals = residuals.clip(-CLIP, CLIP)
        floors = np.fmin(floors.clip(-100 * CLIP, CLIP), residuals)
        return Truth(residuals, floors, projection.spreads.astype(np.float32))

    def answer_counts(self, which: Which) -> Which:
        """For each forecast, how many steps have a known truth."""
        truth = runs(self.actual, self.origins[which], self.framing.horizon)
        return (~np.isnan(truth)).sum(axis=1)

    def minima(self, which: Which) -> Array:
        """(forecasts,): zero where neither the fitted rows nor the lookback were ever below it."""
        lookback = self.framing.lookback
        recently = runs(self._negative, self.origins[which] - lookback, lookback).any(axis=1)
        return np.where(self._nonnegative[self.owners[which]] & ~recently, 0.0, -np.inf)

    def restored(self, which: Which, values: Array) -> Array:
        """Transformed (forecasts, horizon, n) values, in the series' units. Changes them."""
        owners = self.owners[which]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        for owner, run in zip(owners[starts], np.split(values, starts[1:]), strict=True):
            run[...] = self.tracks[owner].baseline.restored(run)
        return np.maximum(values, self.minima(which)[:, None, None], out=values)

    def _segments(self, which: Which, projection: Projection) -> Array:
        count, size, past = len(which), self.framing.segment, self.framing.past
        last_rows, owners = self.framing.last_rows, self.owners[which]
        ends = self.series_origins[which, None] + last_rows
        known = runs(self.known, ends[:, 0] + 1 - size, len(last_rows) * size)
        at_any_time = [
            projection.line.reshape(count, -1, size),
            self.calendar.take(ends, axis=0),
            known.swapaxes(1, 2).reshape(count, len(last_rows), -1),
            (owners[:, None, None] % self.targets) == np.arange(self.targets),
            last_rows[None, :, None] >= 0,
            self._static[owners // self.targets, None],
            projection.extras,
        ]
        others = self.others.take(ends[:, :past], axis=0)
        usual = others[:, :, others.shape[2] // 2 :].mean(axis=1, keepdims=True)
        others -= np.tile(usual, 2)  # so that a level that training never saw looks like any other
        in_the_past = [projection.absent[..., None], others]

        width = sum(part.shape[2] for part in at_any_time + in_the_past)
        segments, column = np.zeros((count, len(last_rows), width), np.float32), 0
        for steps, parts in ((slice(None), at_any_time), (slice(past), in_the_past)):
            for part in parts:
                segments[:, steps, column : column + part.shape[2]] = part
                column += part.shape[2]
        return segments.reshape(-1, width)

    def _stacked(self, arrays: Sequence[Any], blank: float = 0.0) -> tuple[Array, Which]:
        """The arrays end to end with their margins, and where each begins."""
        margin = np.full((self._margin, *arrays[0].shape[1:]), blank, arrays[0].dtype)
        ends = np.cumsum([self._margin + len(array) for array in arrays])
        whole = np.concatenate([part for array in arrays for part in (margin, array)])
        return whole, ends - list(map(len, arrays))

    def _segment_means(self, values: Array) -> Array:
        """Of the segment that ends at each row."""
        return trailing_means(values, self.framing.segment).astype(np.float32)

    def _described(self, others: Array) -> Array:
        return np.hstack([others, self._segment_means(others)], dtype=np.float32)


def runs(values: Array, starts: Which, length: int) -> Array:
    """So many rows from each start, along the last axis."""
    return np.lib.stride_tricks.sliding_window_view(values, length, axis=0)[starts]


def _waves(phases: Array) -> Array:
    return np.hstack([np.sin(2 * np.pi * phases), np.cos(2 * np.pi * phases)], dtype=np.float32)
