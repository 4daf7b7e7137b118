"""What the network reads for one forecast, and what it should answer.

History and horizon are cut into segments, a step of the network each, since a cell that takes a
day at a time remembers a month more easily than one that takes an hour (Lin et al., 2023). Values
are what the baseline leaves, measured from the last one, in units of the baseline's error. So
neither the level nor the units of a series matter, and one network serves every series.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.tasks.forecast.baseline import Baseline, Column, filled

Which = NDArray[np.int64]


@dataclass(frozen=True)
class Framing:
    horizon: int
    segment: int  # steps
    past: int  # segments

    @classmethod
    def for_rows(cls, horizon: int, rows: int) -> Framing:
        segment = max(1, round(horizon / 4))
        return cls(horizon, segment, int(np.clip(rows / 4 / segment, 2, 28)))

    @property
    def future(self) -> int:
        return -(-self.horizon // self.segment)

    @property
    def behind(self) -> int:
        return self.past * self.segment

    @property
    def ahead(self) -> int:
        return self.future * self.segment


class Track(NamedTuple):
    """One target of one series. The column runs `ahead` steps past the last origin."""

    column: Column
    baseline: Baseline
    target: int
    others: Array  # (time, columns): every target and input, standardised


class Batch(NamedTuple):
    sequences: Sequences
    segments: Array  # (positions, features)
    line: Array  # (forecasts, behind + ahead): the history, and then the baseline's forecast
    misses: Array  # (forecasts, horizon): the truth less the baseline; NaN where it is not known


class Windows:
    """Forecasts from the given origins of each track. An origin is the first row to be forecast."""

    def __init__(
        self, framing: Framing, tracks: Sequence[Track], origins: Sequence[Which], targets: int
    ) -> None:
        self.framing, self.tracks, self.targets = framing, tracks, targets
        lags = max(len(track.baseline.memory) for track in tracks)
        margin = max(framing.behind, lags)

        def stacked(arrays: Sequence[Array], fill: float = 0.0) -> Array:
            padded = [part for a in arrays for part in (np.full((margin, *a.shape[1:]), fill), a)]
            return np.concatenate(padded, dtype=arrays[0].dtype)

        self.paths = stacked([track.baseline.path(track.column) for track in tracks])
        self.actual = (
            stacked([t.baseline.transformed(t.column.values) for t in tracks], np.nan) - self.paths
        )
        bounds = np.cumsum([0, *(margin + len(track.column.values) for track in tracks)])
        self.residuals = np.concatenate(
            [filled(part) for part in np.split(self.actual, bounds[1:-1])]
        )
        self.absent = np.isnan(self.actual).cumsum()
        self.known = stacked([track.column.known.astype(np.float32) for track in tracks])
        angles = stacked([2 * np.pi * track.column.phases.astype(np.float32) for track in tracks])
        self.calendar = np.hstack([np.sin(angles), np.cos(angles)])
        self.others = stacked([track.others.astype(np.float32) for track in tracks])
        self.other_sums = self.others.cumsum(axis=0, dtype=np.float64)

        self.propagation = np.zeros((len(tracks), framing.ahead, lags))
        for rows, track in zip(self.propagation, tracks, strict=True):
            rows[:, lags - len(track.baseline.memory) :] = track.baseline.propagation(framing.ahead)
        spreads = np.array([track.baseline.spread(framing.horizon) for track in tracks])
        self.units = np.sqrt(np.mean(spreads**2, axis=1))
        self.spreads = spreads / self.units[:, None]

        self.owners = np.repeat(np.arange(len(tracks)), list(map(len, origins)))
        self.origins = np.concatenate(origins) + bounds[self.owners] + margin
        self.target_of = np.array([track.target for track in tracks])
        count, length = len(self.origins), framing.past + framing.future
        self.sequences = Sequences.end_to_end(np.full(count, length))

    @staticmethod
    def features(framing: Framing, targets: int, others: int, known: int, seasons: int) -> int:
        return framing.segment * (1 + known) + 2 + 2 * seasons + 2 * others + targets

    def baselines(self, which: Which) -> Array:
        """(forecasts, ahead): the residuals that the baseline expects."""
        owners, lags = self.owners[which], self.propagation.shape[2]
        latest = self.residuals[self.origins[which, None] + np.arange(-lags, 0)]
        result = np.empty((len(which), self.framing.ahead))
        if len(self.tracks) > 16:
            return np.einsum("bhl,bl->bh", self.propagation[owners], latest)
        for track in range(len(self.tracks)):
            result[owners == track] = np.einsum(
                "hl,bl->bh", self.propagation[track], latest[owners == track]
            )
        return result

    def take(self, which: Which) -> Batch:
        f, origins, owners = self.framing, self.origins[which, None], self.owners[which]
        count, length, units = len(which), f.past + f.future, self.units[owners, None]
        expected = self.baselines(which)
        history = np.lib.stride_tricks.sliding_window_view(self.residuals, f.behind)[
            origins[:, 0] - f.behind
        ]
        line = np.clip((np.hstack([history, expected]) - history[:, -1:]) / units, -30, 30).astype(
            np.float32
        )
        misses = (self.actual[origins + np.arange(f.horizon)] - expected[:, : f.horizon]) / units

        ends = (
            origins + np.arange(1 - f.past, f.future + 1) * f.segment - 1
        )  # each segment's last row
        seen = ends[:, : f.past]
        before = np.maximum(seen - f.segment, 0)
        latest = self.others[origins - 1]
        observed = [
            ((self.absent[seen] - self.absent[before]) / f.segment)[..., None],
            self.others[seen] - latest / 2,
            (self.other_sums[seen] - self.other_sums[before]) / f.segment - latest,
        ]
        anytime = [
            line.reshape(count, length, f.segment),
            self.calendar[ends],
            self.known[ends[..., None] + np.arange(1 - f.segment, 1)].reshape(count, length, -1),
            np.eye(self.targets)[self.target_of[owners], None],
            (np.arange(length) >= f.past)[None, :, None],
        ]
        segments, column = (
            np.zeros((count, length, sum(p.shape[2] for p in anytime + observed)), np.float32),
            0,
        )
        for index, part in enumerate(anytime + observed):
            segments[
                :, : length if index < len(anytime) else f.past, column : column + part.shape[2]
            ] = part
            column += part.shape[2]
        return Batch(
            Sequences.equal(count, length),
            segments.reshape(count * length, -1),
            line,
            misses.astype(np.float32),
        )

    def restored(self, which: Which, corrections: Array) -> Array:
        """Forecasts in the series' units, from (forecasts, horizon, n) offsets to the baseline."""
        horizon, owners = self.framing.horizon, self.owners[which]
        base = (
            self.baselines(which)[:, :horizon]
            + self.paths[self.origins[which, None] + np.arange(horizon)]
        )
        values = base[..., None] + corrections * self.units[owners, None, None]
        for track in np.unique(owners):
            values[owners == track] = self.tracks[track].baseline.restored(values[owners == track])
        return values
