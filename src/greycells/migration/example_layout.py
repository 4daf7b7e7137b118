"""How the command line read a classifier's or a regressor's file, from version 1."""

from typing import Any


def upgraded_layout(old: dict[str, Any] | None) -> dict[str, Any] | None:
    """Version 1 took the point of an ambiguous 1.234 as decimal, so its models still do."""
    if not old:
        return None
    kept = {key: old[key] for key in ("format", "header", "text", "label", "coarse") if key in old}
    if kept.get("format") == "json lines":
        kept["format"] = "table"
    return kept | {"decimal_marks": {old.get("label") or "label": "plain"}}
