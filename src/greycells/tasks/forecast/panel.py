"""What a forecaster knows of its series: their baselines, where each ended, and its last rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from greycells.errors import InputError
from greycells.readers.series import Series
from greycells.readers.series_layout import Layout
from greycells.tasks.forecast import baseline, selection
from greycells.tasks.forecast.baseline import LONGEST_LAG, Baseline, Column, Structure, filled
from greycells.tasks.forecast.windows import Framing, Track, Which, Windows
from greycells.tasks.supervised.reading import scaled, scaling

FEWEST_ROWS = 12
LARGEST = 1e100  # so that sums of squares stay finite


Record = dict[str, Any]  # all that was learned from one series
Placed = tuple[Series, Record | None]


def observed(series: Series, layout: Layout) -> int:
    """The rows up to the last that has a target. Any after it hold only what is known ahead."""
    present = np.flatnonzero(~np.isnan(series.values[:, : len(layout.targets)]).all(axis=1))
    return int(present[-1]) + 1 if len(present) else 0


def called(series: Series) -> str:
    return "The series" if series.name is None else f"The series {series.name!r}"


class Panel:
    """Made from, and kept as, plain JSON."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = schema
        self.layout, self.framing = Layout.from_json(schema["layout"]), Framing(**schema["framing"])
        self.seasons: list[int] = schema["seasons"]
        self.structures = [_structure(fields) for fields in schema["structures"]]
        self.records = {record["name"]: record for record in schema["series"]}

    @classmethod
    def study(cls, layout: Layout, all_series: Sequence[Series], horizon: int) -> Panel:
        lengths = [observed(series, layout) for series in all_series]
        if max(lengths) < (needed := max(FEWEST_ROWS, 2 * horizon + 4)):
            raise InputError(
                f"The history has {max(lengths):,} steps, and a horizon of {horizon:,} needs at "
                f"least {needed:,}. Give more history, or choose a shorter horizon."
            )
        longest = all_series[int(np.argmax(lengths))]
        for series in all_series:
            cls._require_values(series, layout)
        period = None if layout.date else selection.strongest_period(longest.values[:, 0])
        # A season that comes round less than twice is only a way to memorise.
        seasons = [season for season in layout.calendar.seasons if 2 * season <= max(lengths)]
        schema = {
            "layout": layout.to_json(),
            "framing": asdict(Framing.for_rows(horizon, int(np.median(lengths)))),
            "seasons": [period] if period else seasons,
            "rows": max(lengths),
            "structures": [],
            "series": [],
        }
        panel = cls(schema)
        ample = [s for s, n in zip(all_series, lengths, strict=True) if 2 * n >= max(lengths)]
        sample = [(s, observed(s, layout)) for s in ample[:: -(-len(ample) // 12)]]
        for target in range(len(layout.targets)):
            columns = [panel._column(s, target, scaling(s.values[:n]), n) for s, n in sample]
            panel.structures.append(selection.choose(columns, panel.seasons, horizon))
        schema["structures"] = [asdict(structure) for structure in panel.structures]
        schema["series"] = [panel.record(s, n) for s, n in zip(all_series, lengths, strict=True)]
        return cls(schema)

    def record(self, series: Series, rows: int) -> Record:
        """All that is learned from a series' first rows."""
        self._require_values(replace(series, values=series.values[:rows]), self.layout)
        by, baselines = scaling(series.values[:rows]), []
        for target, structure in enumerate(self.structures):
            if 2 * rows < self.schema["rows"]:  # a shorter series than the structure was chosen for
                structure = self._shrunk(structure, rows)
            baselines.append(baseline.fit(self._column(series, target, by, rows), structure))
        lags = max(len(own.memory) for own in baselines)
        spans = (own.structure.level_span for own in baselines)
        kept = max(self.framing.behind + lags, self.naive_period, *spans)
        last = series.values[max(0, rows - kept) :]
        return {
            "name": series.name,
            "end": series.start + rows,
            "scaling": by,
            "baselines": [asdict(fitted) for fitted in baselines],
            "last_start": series.start + max(0, rows - kept),
            "last": np.where(np.isnan(last), None, last).tolist(),  # type: ignore[call-overload]
        }

    @property
    def naive_period(self) -> int:
        return self.seasons[0] if self.seasons else 1

    def last_rows(self, name: str | None) -> Series:
        record = self.records[name]
        return Series(name, record["last_start"], np.array(record["last"], np.float64))

    def placed(self, series: Series) -> Placed:
        """A series with its record, if it is one that training saw; and the kept rows before it.

        Without dates, it is known by holding those rows in their old place.
        """
        if series.name not in self.records:
            return series, None
        record, last = self.records[series.name], self.last_rows(series.name)
        if not self.layout.date:
            end = record["end"]
            same = np.array_equal(
                series.values[last.start : end], last.values[: end - last.start], equal_nan=True
            )
            return series, record if same else None
        if last.start < series.start <= record["end"] + self.framing.behind:
            before = np.full((series.start - last.start, last.values.shape[1]), np.nan)
            before[: len(last.values)] = last.values[: len(before)]
            series = Series(series.name, last.start, np.vstack([before, series.values]))
        return series, record

    def windows(self, chosen: Sequence[tuple[Series, Record, Which]]) -> Windows:
        """For every target of each series, from the given origins."""
        tracks, targets = [], len(self.layout.targets)
        for series, record, own in chosen:
            rows = max(observed(series, self.layout), int(own.max(initial=0)))
            tracks += self._tracks(series, record, rows + self.framing.ahead)
        origins = [own for _, _, own in chosen for _ in range(targets)]
        return Windows(self.framing, tracks, origins, targets)

    @property
    def features(self) -> int:
        """How many the network reads at each of its steps."""
        counts = len(self.layout.targets), self._others, len(self.layout.known), len(self.seasons)
        return Windows.features(self.framing, *counts)

    @property
    def _others(self) -> int:
        """The targets and inputs that are read beside a target; a lone target needs no copy."""
        count = len(self.layout.targets) + len(self.layout.inputs)
        return count if count > 1 else 0

    def _shrunk(self, structure: Structure, rows: int) -> Structure:
        pairs = zip(structure.harmonics, self.seasons, strict=True)
        return replace(
            structure,
            harmonics=tuple(count if 2 * season <= rows else 0 for count, season in pairs),
            lags=tuple(lag for lag in structure.lags if 6 * lag <= rows),
            trend=structure.trend and rows >= FEWEST_ROWS,
        )

    def _tracks(self, series: Series, record: Record, rows: int) -> list[Track]:
        others = self._standard(series, record["scaling"], rows)[:, : self._others]
        return [
            Track(
                self._column(series, target, record["scaling"], rows),
                Baseline(**fields | {"structure": _structure(fields["structure"])}),
                target,
                others,
            )
            for target, fields in enumerate(record["baselines"])
        ]

    def _column(self, series: Series, target: int, by: dict[str, Any], rows: int) -> Column:
        steps = series.start + np.arange(rows)
        if self.layout.date:
            phases = self.layout.calendar.phases(steps)[:, : len(self.seasons)]
        else:
            phases = steps[:, None] / np.array(self.seasons) % 1
        known = np.zeros((rows, 0))
        if self.layout.known:
            known = self._standard(series, by, rows)[:, -len(self.layout.known) :]
        return Column(_padded(series.values[:, target], rows), steps, phases, known)

    def _standard(self, series: Series, by: dict[str, Any], rows: int) -> Any:
        values = _padded(series.values, rows)
        return filled(np.where(np.isnan(values), np.nan, np.clip(scaled(values, by), -30, 30)))

    @staticmethod
    def _require_values(series: Series, layout: Layout) -> None:
        for column, name in zip(series.values.T, layout.targets, strict=False):
            if np.isnan(column).all():
                raise InputError(
                    f"{called(series)} has no value of {name!r} to go on from. Leave it out."
                )
            if (largest := np.nanmax(np.abs(column))) > LARGEST:
                raise InputError(
                    f"{called(series)} has {name!r} as large as {largest:g}. "
                    "Scale it down, or name that value with --missing."
                )


def _padded(values: Any, rows: int) -> Any:
    beyond = np.full((max(0, rows - len(values)), *values.shape[1:]), np.nan)
    return np.concatenate([values[:rows], beyond])


def _structure(fields: dict[str, Any]) -> Structure:
    lags = tuple(fields["lags"])
    if max(lags, default=0) > LONGEST_LAG + 1:
        raise InputError("A baseline looks too far back.")
    return replace(Structure(**fields), harmonics=tuple(fields["harmonics"]), lags=lags)
