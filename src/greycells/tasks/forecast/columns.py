"""Which of a table's columns a forecaster reads, and within what limits."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from greycells.backends.protocol import Array
from greycells.readers.names import listed
from greycells.readers.series import Series
from greycells.readers.series_layout import Layout
from greycells.tasks.supervised.scaling import is_constant

LARGE_COUNT = 50

logger = logging.getLogger("greycells")


def observed(series: Series, layout: Layout) -> int:
    """The rows up to the last that has a target. Any after it hold only what is known ahead."""
    present = np.flatnonzero(~np.isnan(series.values[:, : len(layout.targets)]).all(axis=1))
    return int(present[-1]) + 1 if len(present) else 0


def constant_columns(layout: Layout, all_series: Sequence[Series]) -> list[str]:
    """Those that change in no series' history, such as an account number."""
    constant = np.all([is_constant(s.values[: observed(s, layout)]) for s in all_series], axis=0)
    return [name for name, own in zip(layout.columns, constant, strict=True) if own]


def without_constants(layout: Layout, all_series: Sequence[Series], named: bool) -> Layout:
    """Nothing can be learned from a constant column, and the model would give its value away.

    Targets stay if the user `named` them, or if none would be left.
    """
    constant = constant_columns(layout, all_series)
    if named or set(layout.targets) <= set(constant):
        constant = [name for name in constant if name not in layout.targets]
    if constant:
        logger.warning(
            "Leaving out what never changes in the history, blank cells aside: %s.",
            listed(constant),
        )
    return layout.without(constant)


def selected(all_series: Sequence[Series], layout: Layout, wanted: Layout) -> list[Series]:
    """Series that were read with one layout, with only the columns of another."""
    if layout.columns == wanted.columns:
        return list(all_series)
    places = [layout.columns.index(name) for name in wanted.columns]
    return [replace(series, values=series.values[:, places]) for series in all_series]


def count_targets(layout: Layout, all_series: Sequence[Series]) -> tuple[str, ...]:
    """Those that hold whole numbers from zero up, most of them small enough for that to matter."""
    values = np.concatenate([series.values[:, : len(layout.targets)] for series in all_series])
    present = (column[~np.isnan(column)] for column in values.T)
    return tuple(
        name
        for name, own in zip(layout.targets, present, strict=True)
        if len(own) and own.min() >= 0 and not (own % 1).any() and np.median(own) <= LARGE_COUNT
    )


def naive_errors(values: Array, period: int) -> Array:
    """For each column, the mean change over one season, or over one step if it has no season."""
    lag = period if period < len(values) else 1
    errors = np.abs(values[lag:] - values[:-lag])
    return np.nansum(errors, axis=0) / np.maximum(np.isfinite(errors).sum(axis=0), 1)


def static_codes(series: Series, layout: Layout) -> Array:
    """The number of the series' category in each static column; -1 for one that training lacked."""
    cells = ((series.static.get(column), own) for column, own in layout.static.items())
    return np.array([own.index(cell) if cell in own else -1 for cell, own in cells], np.int64)


def limits(values: Array, known: int, extrapolate: bool) -> tuple[Array, Array]:
    """The least and the most that each column is read as, given the rows that are fitted.

    A column that was constant stays so, as those rows say nothing of its effect. The last `known`
    columns act on the forecast linearly, and an effect measured over a cent is no guide to that
    of a dollar. So they may leave their range by no more than its width.
    """
    far = np.full(values.shape[1], sys.float_info.max)
    if extrapolate:
        return -far, far
    low, high = _range(values)
    changes = ~is_constant(values)
    low, high = np.where(changes, 2 * low - high, low), np.where(changes, 2 * high - low, low)
    free = changes & (np.arange(len(far)) < len(far) - known)
    return np.where(free, -far, low), np.where(free, far, high)


def _range(values: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value, or zeros for one that is all blank."""
    low, high = (extreme.reduce(values, initial=np.nan) for extreme in (np.fmin, np.fmax))
    return np.where(np.isnan(low), 0, low), np.where(np.isnan(high), 0, high)
