"""The words in which training describes the data to its user, before the first step."""

from collections.abc import Mapping
from typing import Any

MOST_LISTED, LONGEST_EXCERPT = 10, 70


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def excerpt(text: str) -> str:
    """The beginning of a text in quotes, with nothing in it that a terminal would obey."""
    return repr(text[:LONGEST_EXCERPT]) + "..." * (len(text) > LONGEST_EXCERPT)


def shown(label: object) -> str:
    return excerpt(label) if isinstance(label, str) else str(label)


def listed_counts(counts: Mapping[Any, int]) -> str:
    """The commonest first."""
    names = sorted(counts, key=lambda name: -counts[name])
    listed = ", ".join(f"{shown(name)} ({counts[name]:,})" for name in names[:MOST_LISTED])
    rest = len(names) - MOST_LISTED
    return f"{listed} and {rest:,} more" if rest > 0 else listed
