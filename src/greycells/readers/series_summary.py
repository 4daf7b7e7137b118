"""What was read from a table of time series, in a few lines for the start of training."""

from collections.abc import Sequence

import numpy as np

from greycells.readers.names import listed
from greycells.readers.series import Series
from greycells.readers.series_layout import Layout

_MOST_SHOWN = 6  # columns of the example


def summary(layout: Layout, all_series: Sequence[Series]) -> list[str]:
    """The series with their span and step, the columns with their roles, and one example."""
    rows = [
        np.flatnonzero(~np.isnan(s.values[:, : len(layout.targets)]).all(1)) for s in all_series
    ]
    filled = [(series, own) for series, own in zip(all_series, rows, strict=True) if len(own)]
    if not filled:
        return [_roles(layout)]
    ends = np.array([series.start + own[[0, -1]] for series, own in filled])
    return [_span(layout, all_series, ends), _roles(layout), _example(layout, *filled[0])]


def _span(layout: Layout, all_series: Sequence[Series], ends: np.ndarray) -> str:
    calendar, lengths = layout.calendar, ends[:, 1] - ends[:, 0] + 1
    names = f" ({listed([str(s.name) for s in all_series[:3]])}" if layout.series else ""
    names += "" if not names else ", ...)" if len(all_series) > 3 else ")"
    length = " to ".join(f"{count:,}" for count in np.unique([lengths.min(), lengths.max()]))
    counted = f"{len(all_series):,} series{names} of {length} steps"
    if not layout.time:
        return f"{counted}. There are no dates, so each row is one step."
    first, last = calendar.iso(np.array([ends.min(), ends.max()]))
    step = "1" if calendar.description == "rows" else calendar.description
    clock = f" Seasons follow the clock of {calendar.zone}." if calendar.zone else ""
    return f"{counted}, from {first} to {last}. The step is: {step}.{clock}"


def _roles(layout: Layout) -> str:
    roles = {
        "Forecasting": layout.targets,
        "Also reading": layout.inputs,
        "Known in advance:": layout.known,
        "Static categories:": tuple(layout.static),
        "The time is in": () if layout.across else layout.time,
        "The series are named in": layout.series,
    }
    return " ".join(f"{role} {listed(columns)}." for role, columns in roles.items() if columns)


def _example(layout: Layout, series: Series, rows: np.ndarray) -> str:
    [date] = layout.calendar.iso(series.start + rows[:1])
    pairs = zip(layout.columns[:_MOST_SHOWN], series.values[rows[0]], strict=False)
    cells = [f"{name!r} is {'blank' if np.isnan(v) else f'{v:.12g}'}" for name, v in pairs]
    place = (
        ("" if layout.date else "step ") + date + (f" of {series.name!r}" if series.name else "")
    )
    return f"For example, at {place}: {', '.join(cells)}."
