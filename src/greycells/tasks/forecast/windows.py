"""What the network reads for one forecast, and what it should answer.

History and horizon are cut into segments, a step of the network each, since a cell that takes a
day at a time remembers a month more easily than one that takes an hour (Lin et al., 2023). Values
are what the baseline leaves, measured from the last one, in units of the baseline's error. So
neither the level nor the units of a series matter, and one network serves every series.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.readers.series import Series
from greycells.storage.structs import Struct
from greycells.tasks.forecast.autoregression import Autoregressions
from greycells.tasks.forecast.baseline import Baseline, Column, forward_filled, trailing_means

Which = NDArray[np.int64]

WILDEST = 30  # standard deviations; an outlier is cut there
LONGEST_HORIZON = 10_000
MOST_SKIP_WEIGHTS = 2**22
VALUES_AT_ONCE = 2**21  # forecasts times their steps


class Framing(Struct, frozen=True):
    """`skip` is whether a dense layer joins every step that is read to every one that is forecast.

    Its size grows with the square of the horizon, so a long horizon goes without.
    """

    horizon: Annotated[int, Meta(ge=1, le=LONGEST_HORIZON)]
    segment: Annotated[int, Meta(ge=1, le=LONGEST_HORIZON)]  # steps
    past: Annotated[int, Meta(ge=1, le=100)]  # segments
    skip: bool

    @classmethod
    def for_rows(cls, horizon: int, rows: int) -> Framing:
        segment = max(1, round(horizon / 4))
        past = int(np.clip(rows / 4 / segment, 2, 28))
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


class Track(NamedTuple):
    """One target of one series. The column runs `ahead` steps past the last origin."""

    column: Column
    baseline: Baseline
    others: Array  # (time, columns): every target and input, standardised; one for all targets


class Batch(NamedTuple):
    sequences: Sequences
    segments: Array  # (positions, features)
    line: Array  # (forecasts, lookback + ahead): the history, and then the baseline's forecast
    residuals: Array  # (forecasts, horizon): the truth less the baseline; NaN where it is not known


class Windows:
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
        weights = [track.baseline.ar_weights for track in tracks]
        self._autoregressions = Autoregressions(weights, framing.ahead)
        self.lags = self._autoregressions.lags
        self._margin = max(framing.lookback, self.lags)

        paths = [track.baseline.path(track.column) for track in tracks]
        actual = [
            track.baseline.transformed(track.column.values) - path
            for track, path in zip(tracks, paths, strict=True)
        ]
        self.paths, track_starts = self._stacked(paths)
        self.actual, _ = self._stacked(actual, np.nan)
        residuals = list(map(forward_filled, actual))
        self.residuals, _ = self._stacked(residuals)
        levels = [t.baseline.levels(own) for t, own in zip(tracks, residuals, strict=True)]
        self.levels, _ = self._stacked(levels)
        volatility = [
            t.baseline.volatility(a, framing.lookback) for t, a in zip(tracks, actual, strict=True)
        ]
        self.volatility, _ = self._stacked(volatility, 1.0)
        self.absent, _ = self._stacked([self._segment_means(np.isnan(a)) for a in actual])
        self._negative, _ = self._stacked([track.column.values < 0 for track in tracks])
        self._nonnegative = np.array([track.baseline.nonnegative for track in tracks])

        firsts = tracks[::targets]
        self.known, series_starts = self._stacked([np.float32(s.column.known) for s in firsts])
        self.calendar, _ = self._stacked([_waves(s.column.phases) for s in firsts])
        self.others, _ = self._stacked([self._described(s.others) for s in firsts])

        noises = np.array([track.baseline.noise for track in tracks])
        spreads = noises[:, None] * self._autoregressions.deviations(framing.horizon)
        self.units = np.sqrt(np.mean(spreads**2, axis=1))
        self._spreads = spreads / self.units[:, None]

        rows: Any = np.concatenate(origins)
        self.rows: Which = rows
        self.owners = np.repeat(np.arange(len(tracks)), list(map(len, origins)))
        self.origins: Which = rows + track_starts[self.owners]
        self.series_origins: Which = rows + series_starts[self.owners // targets]
        self.sequences = Sequences.end_to_end(np.full(len(rows), framing.past + framing.future))

    @staticmethod
    def features(framing: Framing, targets: int, others: int, known: int, seasons: int) -> int:
        return framing.segment * (1 + known) + 2 + 2 * seasons + 2 * others + targets

    def pieces(self) -> Iterator[Which]:
        """Every forecast in order, few enough at a time to bound the memory."""
        size = max(1, VALUES_AT_ONCE // (self.framing.lookback + self.framing.ahead + self.lags))
        for first in range(0, len(self.rows), size):
            yield np.arange(first, min(first + size, len(self.rows)))

    def take(self, which: Which) -> Batch:
        framing, origins, owners = self.framing, self.origins[which], self.owners[which]
        expected, units = self._expected(which), self.units[owners, None]
        history = _runs(self.residuals, origins - framing.lookback, framing.lookback)
        line = np.empty((len(which), framing.lookback + framing.ahead), np.float32)
        np.subtract(history, history[:, -1:], out=line[:, : framing.lookback])
        np.subtract(expected, history[:, -1:], out=line[:, framing.lookback :])
        line /= units.astype(np.float32)
        line.clip(-WILDEST, WILDEST, out=line)

        truth = _runs(self.actual, origins, framing.horizon)
        residuals = (truth - expected[:, : framing.horizon]) / units
        sequences = Sequences.equal(len(which), framing.past + framing.future)
        return Batch(sequences, self._segments(which, line), line, residuals.astype(np.float32))

    def answer_counts(self, which: Which) -> Which:
        """For each forecast, how many steps have a known truth."""
        truth = _runs(self.actual, self.origins[which], self.framing.horizon)
        return (~np.isnan(truth)).sum(axis=1)

    def spreads(self, which: Which) -> Array:
        """(forecasts, horizon): how far off the baseline expects to be, given its latest errors."""
        return self._spreads[self.owners[which]] * self.volatility[self.origins[which] - 1, None]

    def baselines(self, which: Which) -> Array:
        """(forecasts, horizon): the baseline's own forecast, still transformed."""
        horizon = self.framing.horizon
        return self._expected(which)[:, :horizon] + _runs(self.paths, self.origins[which], horizon)

    def minima(self, which: Which) -> Array:
        """(forecasts,): zero where neither the fitted rows nor the lookback were ever below it."""
        lookback = self.framing.lookback
        recently = _runs(self._negative, self.origins[which] - lookback, lookback).any(axis=1)
        return np.where(self._nonnegative[self.owners[which]] & ~recently, 0.0, -np.inf)

    def restored(self, which: Which, offsets: Array) -> Array:
        """Forecasts in the series' units, from (forecasts, horizon, n) offsets to the baseline."""
        owners = self.owners[which]
        values = self.baselines(which)[..., None] + offsets * self.units[owners, None, None]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        for owner, run in zip(owners[starts], np.split(values, starts[1:]), strict=True):
            run[...] = self.tracks[owner].baseline.restored(run)
        return np.maximum(values, self.minima(which)[:, None, None])

    def _expected(self, which: Which) -> Array:
        """(forecasts, ahead): the residuals that the baseline expects."""
        latest = _runs(self.residuals, self.origins[which] - self.lags, self.lags)
        level = self.levels[self.origins[which] - 1, None]
        return level + self._autoregressions.forecast(self.owners[which], latest - level)

    def _segments(self, which: Which, line: Array) -> Array:
        count, size, past = len(which), self.framing.segment, self.framing.past
        last_rows = np.arange(1 - past, self.framing.future + 1) * size - 1  # from the origin
        ends = self.series_origins[which, None] + last_rows
        known = _runs(self.known, ends[:, 0] + 1 - size, len(last_rows) * size)
        at_any_time = [
            line.reshape(count, -1, size),
            self.calendar.take(ends, axis=0),
            known.swapaxes(1, 2).reshape(count, len(last_rows), -1),
            (self.owners[which, None, None] % self.targets) == np.arange(self.targets),
            last_rows[None, :, None] >= 0,
        ]
        others = self.others.take(ends[:, :past], axis=0)
        usual = others[:, :, others.shape[2] // 2 :].mean(axis=1, keepdims=True)
        others -= np.tile(usual, 2)  # so that a level that training never saw looks like any other
        absent = self.absent.take(self.origins[which, None] + last_rows[:past])
        in_the_past = [absent[..., None], others]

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


def _runs(values: Array, starts: Which, length: int) -> Array:
    """So many rows from each start, along the last axis."""
    return np.lib.stride_tricks.sliding_window_view(values, length, axis=0)[starts]


def _waves(phases: Array) -> Array:
    return np.hstack([np.sin(2 * np.pi * phases), np.cos(2 * np.pi * phases)], dtype=np.float32)
