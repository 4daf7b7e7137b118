"""What a forecaster's file holds beside its weights, and what must be true of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import numpy as np
from msgspec import Meta

from greycells.backends.protocol import Array
from greycells.readers.series import Series
from greycells.readers.series_layout import Layout
from greycells.storage.structs import Count, Struct, require, require_array
from greycells.tasks.forecast.baseline import Baseline, Structure
from greycells.tasks.forecast.windows import Framing

LATEST_STEP = 2**60


class Rules(Struct, frozen=True):
    """What a model may do that a new one, by default, may not."""

    allow_negative: bool = False  # forecast below zero for a series that never was
    extrapolate: bool = False  # follow a column however far it leaves the range seen in training
    carry_known: bool = False  # read a blank in a known column as the value before it
    omit_mean: bool = False  # predict and export only the median and the quantiles


@dataclass(frozen=True)
class Record:
    """All that was learned from one series. Each array has a value for each column."""

    end: int  # the step after the last one that was fitted
    centre: Array
    spread: Array
    low: Array  # with `high`, the limits within which the column is read
    high: Array
    baselines: Sequence[Baseline]  # one for each target
    last: Series  # the latest rows, to go on from
    naive_errors: Array  # each target's mean, in the fitted rows; MASE is relative to it
    static: Array  # the number of its category in each static column, or -1


class Records(Struct, frozen=True):
    """The records of all series in a few arrays, since a file's JSON header cannot hold them.

    Baselines come series by series, each with every target in turn. Their coefficients and
    weights lie end to end, as many for each as its structure says.
    """

    names: list[str | None]
    steps: np.ndarray  # (series, 3): the first kept step, the end, the step after the kept rows
    columns: np.ndarray  # (series, 4, columns): centre, spread, low, high
    last_rows: np.ndarray  # (rows, columns), series after series
    structures: list[Structure]  # each once
    structure_ids: np.ndarray  # (baselines,)
    origins: np.ndarray  # (baselines,)
    figures: np.ndarray  # (baselines, 4): centre, scale, floor, noise
    nonnegative: np.ndarray  # (baselines,)
    coefficients: np.ndarray
    ar_weights: np.ndarray
    naive_errors: np.ndarray  # (series, targets)
    static: np.ndarray  # (series, static columns)

    @classmethod
    def pack(cls, records: Sequence[Record]) -> Records:
        baselines = [baseline for record in records for baseline in record.baselines]
        ids: dict[Structure, int] = {}
        structure_ids = [ids.setdefault(baseline.structure, len(ids)) for baseline in baselines]
        return cls(
            names=[record.last.name for record in records],
            steps=np.array(
                [(r.last.start, r.end, r.last.start + len(r.last.values)) for r in records]
            ),
            columns=np.array([(r.centre, r.spread, r.low, r.high) for r in records]),
            last_rows=np.concatenate([record.last.values for record in records]),
            structures=list(ids),
            structure_ids=np.array(structure_ids),
            origins=np.array([baseline.origin for baseline in baselines]),
            figures=np.array([(b.centre, b.scale, b.floor, b.noise) for b in baselines]),
            nonnegative=np.array([baseline.nonnegative for baseline in baselines]),
            coefficients=np.concatenate([baseline.coefficients for baseline in baselines]),
            ar_weights=np.concatenate([baseline.ar_weights for baseline in baselines]),
            naive_errors=np.array([record.naive_errors for record in records]),
            static=np.array([record.static for record in records], np.int64),
        )

    def unpack(self, layout: Layout) -> Iterator[Record]:
        baselines, row = self._baselines(len(layout.known)), 0
        parts = self.names, self.steps, self.columns, self.naive_errors, self.static
        for name, steps, columns, naive_errors, static in zip(*parts, strict=True):
            (start, end, stop), (centre, spread, low, high) = steps.tolist(), columns
            last = Series(name, start, self.last_rows[row : (row := row + stop - start)])
            own = list(islice(baselines, len(layout.targets)))
            yield Record(end, centre, spread, low, high, own, last, naive_errors, static)

    def check(self, layout: Layout) -> None:
        """Every series must have a sound figure for each column, target and coefficient."""
        series, columns = len(self.names), len(layout.columns)
        baselines = series * len(layout.targets)
        require(0 < series == len(set(self.names)), "`names` must be distinct, and at least one")
        require_array("steps", self.steps, np.int64, series, 3)
        require_array("columns", self.columns, np.float64, series, 4, columns)
        require_array("structure_ids", self.structure_ids, np.int64, baselines)
        require_array("origins", self.origins, np.int64, baselines)
        require_array("figures", self.figures, np.float64, baselines, 4)
        require_array("nonnegative", self.nonnegative, np.bool_, baselines)
        require_array("naive_errors", self.naive_errors, np.float64, series, len(layout.targets))
        require_array("static", self.static, np.int64, series, len(layout.static))
        sizes = np.array(list(map(len, layout.static.values())))
        require(((self.static >= -1) & (self.static < sizes)).all(), "a category is missing")

        steps = np.append(self.steps, self.origins)
        require(-LATEST_STEP <= steps.min() <= steps.max() <= LATEST_STEP, "a step is too far off")
        start, end, stop = self.steps.T
        require(((start < end) & (end <= stop)).all(), "`steps` must be in order")
        require_array(
            "last_rows", self.last_rows, np.float64, sum((stop - start).tolist()), columns
        )
        require(not np.isinf(self.last_rows).any(), "`last_rows` cannot be infinite")

        ids = self.structure_ids
        require(0 <= ids.min() <= ids.max() < len(self.structures), "a structure is missing")
        sizes = np.array([(s.terms(len(layout.known)), s.order) for s in self.structures])
        terms, orders = sizes[ids].sum(axis=0).tolist()
        require_array("coefficients", self.coefficients, np.float64, terms)
        require_array("ar_weights", self.ar_weights, np.float64, orders)
        for name in ("columns", "figures", "coefficients", "ar_weights", "naive_errors"):
            require(np.isfinite(getattr(self, name)).all(), f"`{name}` must be finite")
        positive = np.append(self.columns[:, 1], self.figures[:, [1, 3]]) > 0
        require(positive.all(), "each spread, scale and noise must be positive")

    def _baselines(self, known: int) -> Iterator[Baseline]:
        term = lag = 0
        parts = self.structure_ids, self.origins, self.figures, self.nonnegative
        for index, origin, figures, nonnegative in zip(*(p.tolist() for p in parts), strict=True):
            structure, (centre, scale, floor, noise) = self.structures[index], figures
            coefficients = self.coefficients[term : (term := term + structure.terms(known))]
            weights = self.ar_weights[lag : (lag := lag + structure.order)]
            yield Baseline(
                structure, origin, centre, scale, floor, coefficients, weights, noise, nonnegative
            )


class Design(Struct, frozen=True):
    """What all of a forecaster's series share."""

    layout: Layout
    framing: Framing
    rules: Rules
    seasons: list[Annotated[int, Meta(ge=1, le=2**40)]]  # their lengths, in steps
    rows: Count  # of the longest series
    structures: list[Structure]  # one for each target
    counts: tuple[str, ...] = ()  # the targets whose medians and quantiles are whole numbers

    @property
    def naive_period(self) -> int:
        """What the seasonal naive forecast repeats."""
        return self.seasons[0] if self.seasons else 1


class Schema(Struct, frozen=True):
    design: Design
    records: Records

    def __post_init__(self) -> None:
        design, layout = self.design, self.design.layout
        require(0 < len(layout.targets) == len(design.structures), "a target needs one structure")
        require(
            not layout.date or len(design.seasons) <= len(layout.calendar.seasons),
            "the calendar lacks one of `seasons`",
        )
        for structure in (*design.structures, *self.records.structures):
            require(len(structure.harmonics) == len(design.seasons), "`seasons` lack `harmonics`")
        self.records.check(layout)
