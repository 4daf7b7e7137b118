"""A panel of series: fit a baseline to each, and cut the windows that the network reads."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.readers.series import Series
from greycells.readers.series_layout import Layout
from greycells.storage.structs import to_plain
from greycells.tasks.forecast import baseline
from greycells.tasks.forecast.baseline import Column, Structure, forward_filled
from greycells.tasks.forecast.columns import limits, naive_errors, observed, static_codes
from greycells.tasks.forecast.projections import RegressionWindows, SmoothingWindows
from greycells.tasks.forecast.schema import Design, Record, Records, Schema
from greycells.tasks.forecast.windows import CLIP, Track, Windows
from greycells.tasks.supervised.scaling import Scaling
from greycells.training.ensemble import Which

FEWEST_ROWS = 12
LARGEST = 1e100  # so that sums of squares stay finite

Items = TypeVar("Items", list[Any], Which)
Placed = tuple[Series, Record | None]


def called(series: Series) -> str:
    return "The series" if series.name is None else f"The series {series.name!r}"


class Panel:
    """`records` has what was learned from each training series, by its name."""

    def __init__(self, design: Design, records: Iterable[Record] = ()) -> None:
        self.design = design
        self.layout, self.framing, self.rules = design.layout, design.framing, design.rules
        self.records = {record.last.name: record for record in records}

    @classmethod
    def from_schema(cls, schema: Schema) -> Panel:
        return cls(schema.design, schema.records.unpack(schema.design.layout))

    def fitted(self, all_series: Sequence[Series]) -> Schema:
        records = [self.record(series, observed(series, self.layout)) for series in all_series]
        return Schema(self.design, Records.pack(records))

    def record(self, series: Series, rows: int) -> Record:
        """All that is learned from a series' first rows."""
        require_values(series, series.values[:rows], self.layout)
        (centre, spread, low, high), columns = self.fitted_columns(series, rows)
        fit, baselines = baseline.fit_known if self.framing.window else baseline.fit, []
        for target, column in enumerate(columns):
            signed = self.rules.allow_negative or (series.values[:rows, target] < 0).any()
            baselines.append(fit(column, self._structure(target, rows), not signed))
        lags = max(own.structure.order for own in baselines)
        spans = (own.structure.level_span for own in baselines)
        period, framing = self.design.naive_period, self.framing
        first = max(0, rows - max(framing.lookback + lags, framing.window, period, *spans))
        last = Series(series.name, series.start + first, series.values[first:])
        naive = naive_errors(series.values[:rows, : len(columns)], period)
        static = static_codes(series, self.layout)
        return Record(
            series.start + rows, centre, spread, low, high, baselines, last, naive, static
        )

    def placed(self, series: Series) -> Placed:
        """A series with its record, if it is one that training saw; and the kept rows before it.

        Without dates, it is known by holding those rows in their old place.
        """
        if series.name not in self.records:
            return series, None
        record = self.records[series.name]
        last, end = record.last, record.end
        if not self.layout.time:
            same = np.array_equal(
                series.values[last.start : end], last.values[: end - last.start], equal_nan=True
            )
            return series, record if same else None
        if last.start < series.start <= end + self.framing.lookback:
            before = _padded(last.values, series.start - last.start)
            values = np.vstack([before, series.values])
            series = dataclasses.replace(series, start=last.start, values=values)
        return series, record

    def windows(self, chosen: Sequence[tuple[Series, Record, Which]]) -> Windows:
        """For every target of each series, from the given origins."""
        tracks, targets = [], len(self.layout.targets)
        for series, record, own in chosen:
            rows = max(observed(series, self.layout), int(own.max(initial=0))) + self.framing.ahead
            ranges = record.centre, record.spread, record.low, record.high
            standard, columns = self._columns(series, rows, *ranges)
            static, others = self._indicators(record.static), standard[:, : self._others]
            for target, (name, column) in enumerate(zip(self.layout.targets, columns, strict=True)):
                figures = record.centre[target], record.naive_errors[target]
                fitted, is_count = record.baselines[target], name in self.design.counts
                tracks.append(Track(column, fitted, others, static, is_count, *figures))
        origins = [own for _, _, own in chosen for _ in range(targets)]
        kind = SmoothingWindows if self.framing.window else RegressionWindows
        return kind(self.framing, [series for series, _, _ in chosen], tracks, origins)

    def exported(self) -> dict[str, Any]:
        """As plain JSON, for a file that is shipped: so without any row of the user's data."""
        series = [
            {
                "name": name,
                "end": record.end,
                "scaling": {"centre": record.centre.tolist(), "spread": record.spread.tolist()},
                "baselines": [own.exported() for own in record.baselines],
            }
            for name, record in self.records.items()
        ]
        return {**to_plain(self.design), "series": series}

    @property
    def features(self) -> int:
        """How many the network reads at each of its steps."""
        targets, known, seasons = self.layout.targets, self.layout.known, self.design.seasons
        static = sum(map(len, self.layout.static.values()))
        return Windows.features(
            self.framing, len(targets), self._others, len(known), len(seasons), static
        )

    @property
    def _others(self) -> int:
        """The targets and inputs that are read beside a target; a lone target needs no copy."""
        count = len(self.layout.targets) + len(self.layout.inputs)
        return count if count > 1 else 0

    def _indicators(self, codes: Array) -> Array:
        """One for each category of each static column."""
        pairs = zip(self.layout.static.values(), codes, strict=True)
        return np.array([i == code for own, code in pairs for i in range(len(own))], bool)

    def _structure(self, target: int, rows: int) -> Structure:
        """A series much shorter than those that the structure was chosen on gets a smaller one."""
        structure = self.design.structures[target]
        if 2 * rows >= self.design.rows:
            return structure
        pairs = zip(structure.harmonics, self.design.seasons, strict=True)
        return replace(
            structure,
            harmonics=tuple(count if 2 * season <= rows else 0 for count, season in pairs),
            lags=tuple(lag for lag in structure.lags if 6 * lag <= rows),
            trend=structure.trend and rows >= FEWEST_ROWS,
        )

    def fitted_columns(self, series: Series, rows: int) -> tuple[list[Array], list[Column]]:
        """The centre, spread and limits of a series' first rows, and its targets in those rows."""
        values = series.values[:rows]
        ranges = list(Scaling.of(values).arrays())
        ranges += limits(values, len(self.layout.known), self.rules.extrapolate)
        columns = self._columns(series, rows, *ranges)[1]
        for name, column in zip(self.layout.targets, columns, strict=True):
            if np.isnan(column.values).all():
                raise InputError(
                    f"{called(series)} has no row with both {name!r} and every known column. "
                    "Fill in the blank cells."
                )
        return ranges, columns

    def _columns(
        self, series: Series, rows: int, centre: Array, spread: Array, low: Array, high: Array
    ) -> tuple[Array, list[Column]]:
        """So many rows of every column, standardised for the network; and of each target."""
        layout, seasons, steps = self.layout, self.design.seasons, series.start + np.arange(rows)
        if layout.date:
            phases = (series.calendar or layout.calendar).phases(steps)[:, : len(seasons)]
        else:
            phases = steps[:, None] / np.array(seasons) % 1
        values = _padded(series.values, rows)
        blank, known = np.isnan(values), slice(len(layout.columns) - len(layout.known), None)
        by = Scaling(centre.tolist(), spread.tolist())
        standard = by.apply(values.clip(low, high))
        standard = forward_filled(np.where(blank, np.nan, standard.clip(-CLIP, CLIP)))
        if not self.rules.carry_known:
            # Without a known column's value there is no telling how much of a target it caused.
            values[(blank & (low < high))[:, known].any(axis=1)] = np.nan
        targets = values.T[: len(layout.targets)].copy()
        return standard, [Column(own, steps, phases, standard[:, known]) for own in targets]


def thinned(items: Items, most: int) -> Items:
    """At most so many of a list or an array, evenly spaced."""
    return items[:: max(1, -(-len(items) // most))]


def require_values(series: Series, values: Array, layout: Layout) -> None:
    for column, name in zip(values.T, layout.targets, strict=False):
        if np.isnan(column).all():
            raise InputError(
                f"{called(series)} has no value of {name!r} to go on from. Leave it out."
            )
    if (too_large := np.abs(values) > LARGEST).any():
        row, column = np.argwhere(too_large)[0]
        raise InputError(
            f"{called(series)} has {layout.columns[column]!r} as large as "
            f"{values[row, column]:g}. Scale it down, or name that value with --missing."
        )


def _padded(values: Array, rows: int) -> Array:
    """A copy with so many rows, of which any new ones are blank."""
    beyond = np.full((max(0, rows - len(values)), *values.shape[1:]), np.nan)
    return np.concatenate([values[:rows], beyond])
