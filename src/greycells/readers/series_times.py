"""Put a table's dates on a calendar, whichever clock they were written by."""

import logging

import numpy as np
import pandas as pd
from msgspec.structs import replace

from greycells.errors import InputError
from greycells.readers import zones
from greycells.readers.calendars import Calendar
from greycells.readers.dates import Dates
from greycells.readers.series_layout import Layout

logger = logging.getLogger("greycells")


def settle_calendar(name: str, layout: Layout, dates: Dates) -> Calendar:
    """The calendar of training data. Steps are counted in UTC where they are even only there."""
    if not layout.every and (dates.local == dates.local[0]).all():
        raise InputError(f"{name} has only one date. Give a longer history.")
    local = _calendar_of(dates.local, layout)
    if dates.utc is None:
        return local
    is_in_utc = (dates.utc == dates.local).all()
    if is_in_utc and not layout.every and (zone := zones.zone_of_daily(dates.utc)):
        logger.info("The dates shift by an hour in UTC, so reading them as in %s.", zone)
        return replace(Calendar.infer(zones.to_local(dates.utc, zone)), zone=zone)
    if not local.sub_daily:
        return local
    zone = dates.zone or zones.zone_of(dates.utc, dates.local)
    is_offset = zone is not None and zone[0] in "+-"
    fixed_at = int(dates.utc.max().astype(np.int64)) if is_offset else None
    utc = local if is_in_utc else _calendar_of(dates.utc, layout)
    is_even = not utc.slots and (layout.every or utc.holds(dates.utc).all())
    if is_even or not (layout.every or local.holds(dates.local).all()):
        if zone is None:
            logger.warning("No one time zone has the offsets of %s, so seasons follow UTC.", name)
        return replace(utc, utc=True, zone=zone, fixed_at=fixed_at)
    return replace(local, zone=zone, fixed_at=fixed_at)


def later_calendar(calendar: Calendar, dates: Dates) -> Calendar:
    """A model that saw only one offset learns of the clock changes in a later table.

    If no zone has both the model's offset and the table's, the table is merely written in another.
    """
    if calendar.zone is None or calendar.fixed_at is None or dates.utc is None:
        return calendar
    seen = np.array([calendar.fixed_at], "datetime64[us]")
    local = np.r_[zones.to_local(seen, calendar.zone), dates.local]
    return replace(calendar, zone=zones.zone_of(np.r_[seen, dates.utc], local) or calendar.zone)


def calendar_times(name: str, calendar: Calendar, dates: Dates, owners: np.ndarray) -> np.ndarray:
    """Each row's time, on the clock by which the calendar counts."""
    if not calendar.utc:
        if calendar.zone is None or dates.utc is None:
            return dates.local
        return zones.to_local(dates.utc, calendar.zone)
    if dates.utc is not None:
        return dates.utc
    if calendar.zone is None:
        raise InputError(
            f"The times of {name} have no offsets, and the model's were of several time zones. "
            "Write each with its offset, as in 2020-12-31T23:00+01:00."
        )
    logger.info("The times of %s have no offsets. Reading them as in %s.", name, calendar.zone)
    rows = pd.DataFrame({"owner": owners, "time": dates.local})
    is_repeat = rows.duplicated(keep="first" if dates.local[0] <= dates.local[-1] else "last")
    return zones.to_utc(dates.local, calendar.zone, ~is_repeat.to_numpy())


def step_at(calendar: Calendar, moment: pd.Timestamp) -> int:
    """The step in which a moment falls, whether or not it has a zone."""
    local = np.array([moment.tz_localize(None).to_datetime64()], "datetime64[us]")
    utc = np.array([moment.to_datetime64()], "datetime64[us]") if moment.tz else None
    return int(
        calendar.steps(calendar_times("`after`", calendar, Dates(local, utc), np.zeros(1)))[0]
    )


def _calendar_of(times: np.ndarray, layout: Layout) -> Calendar:
    """A period without rows has a total, which is zero, but it has no mean."""
    if not layout.every:
        return Calendar.infer(times)
    calendar = Calendar.every(layout.every)
    return calendar if layout.totals else calendar.keeping_to(times)
