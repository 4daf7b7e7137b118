"""How a forecaster read its table, from version 1."""

from typing import Any

_DAY = 86_400_000_000
_WEEKDAYS = [0, 1, 4, 5, 6]  # in a week from Thursday


def upgraded_layout(layout: dict[str, Any]) -> dict[str, Any]:
    """Version 1 preferred decimal points, summed incomplete periods and kept seasons in UTC."""
    calendar = dict(layout["calendar"])
    if calendar["unit"] == "weekday":
        calendar |= {"unit": "microsecond", "stride": _DAY, "slots": _WEEKDAYS}
        calendar |= {"offset": calendar["time"], "time": 0}
    columns = [*layout["targets"], *layout["inputs"], *layout["known"]]
    return layout | {
        "series": [] if layout["series"] is None else [layout["series"]],
        "decimal_marks": dict.fromkeys(columns, "plain"),
        "whole_periods": False,
        "calendar": calendar | {"zone": "+00:00" if calendar["utc"] else None},
    }
