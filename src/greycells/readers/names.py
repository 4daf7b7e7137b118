"""Names of columns, classes and series in messages, and names that may be slips for each other."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

logger = logging.getLogger("greycells")


def listed(names: Sequence[object], limit: int = 10) -> str:
    shown = ", ".join(map(repr, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def note_near_duplicates(names: Iterable[object], what: str) -> None:
    """Give a notice of names that differ only in case, spacing, a full stop or an accent's form."""
    spellings = defaultdict(list)
    for name, count in Counter(map(str, names)).items():
        key = "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
        spellings[key.rstrip(".")].append(f"{name!r} ({count:,})")
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        logger.warning(
            "These are separate %s, with nearly the same name: %s. If they are one, spell it "
            "one way.",
            what,
            "; ".join(alike[:5]),
        )
