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
