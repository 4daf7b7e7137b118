"""Check the columns that are known in advance: a forecast needs each of them, at every step."""

import logging
from collections.abc import Sequence

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.readers.series import Series
from greycells.readers.series_layout import Layout
from greycells.tasks.forecast.columns import observed
from greycells.tasks.forecast.panel import Panel, called
from greycells.tasks.forecast.schema import Record

MOST_BLANK = 0.25  # the share of a training history that may lack a known column

logger = logging.getLogger("greycells")


def require_known(panel: Panel, placed: Sequence[tuple[Series, Record]]) -> None:
    """Refuse a horizon that lacks a known value, and point out values beyond their limits."""
    layout, horizon = panel.layout, panel.framing.horizon
    if not layout.known:
        return
    columns, beyond = slice(-len(layout.known), None), []
    for series, record in placed:
        rows = observed(series, layout)
        coming = series.values[rows : rows + horizon, columns]
        if len(coming) < horizon:
            raise InputError(
                f"{called(series)} needs {', '.join(layout.known)} for the next {horizon} step(s), "
                f"but has {len(coming)}. Add those rows, with the targets blank."
            )
        if np.isnan(coming).any() and not panel.rules.carry_known:
            step, column = np.argwhere(np.isnan(coming))[0]
            [date] = layout.calendar.iso(series.start + rows + np.array([step]))
            raise InputError(
                f"{called(series)} needs {layout.known[column]} for the next {horizon} step(s), "
                f"but has none for {date}. Give it for every step, in rows with the targets blank."
            )
        read = coming.clip(record.low[columns], record.high[columns])
        for step, column in np.argwhere(np.abs(coming - read) > 0)[:1]:
            given, limit = coming[step, column], read[step, column]
            beyond.append(
                f"{called(series)} has {layout.known[column]} at {given:.12g}, too far from its "
                f"history to tell the effect, so it is read as {limit:.12g}."
            )
    if beyond:
        others = f" {len(beyond)} series have such values." if len(beyond) > 1 else ""
        logger.warning("%s%s", beyond[0], others)


def refuse_much_blank(layout: Layout, all_series: Sequence[Series]) -> None:
    """So many blanks more likely mean "none" than "unknown", and their rows would be lost."""
    blank = _blank_known(layout, all_series)
    for name, count in zip(layout.known, blank.sum(axis=0).tolist(), strict=True):
        if count > MOST_BLANK * len(blank):
            raise InputError(
                f"The known column {name!r} is blank in {count:,} of {len(blank):,} rows, which "
                "could not be learned from. Write 0 where a blank means none. Otherwise leave out "
                "those rows, or that column."
            )


def note_blank_known(panel: Panel, all_series: Sequence[Series]) -> None:
    """Say how many rows of the history are of no use, for want of a known value."""
    count = _blank_known(panel.layout, all_series).any(axis=1).sum()
    if count and not panel.rules.carry_known:
        logger.warning(
            "%d row(s) have a target but a blank in a known column, and count as missing. "
            "Where a blank means none, write 0.",
            count,
        )


def _blank_known(layout: Layout, all_series: Sequence[Series]) -> Array:
    """(rows, known columns): which cells are blank, in the rows that have a target."""
    blank = np.isnan(np.concatenate([series.values for series in all_series]))
    has_target = ~blank[:, : len(layout.targets)].all(axis=1)
    return blank[has_target, len(layout.columns) - len(layout.known) :]
