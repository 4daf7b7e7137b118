"""What training tells its user: the data before the first step, and the outcome after the last."""

import logging
from collections.abc import Mapping
from typing import Any

from greycells.training.records import TrainingRecord

MOST_LISTED, LONGEST_EXCERPT = 10, 70

logger = logging.getLogger("greycells")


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


def report_outcome(record: TrainingRecord) -> None:
    """The score beside the baseline's, and what it was measured on."""
    if record.is_held_out is False:
        logger.info(
            "Nothing was held out for validation, since there is too little data. "
            "The scores are of the training data, and say nothing about new data."
        )
    if (found := record.comparison) is None:
        return
    logger.info(
        f"{'Validation' if record.is_held_out else 'Training'} {found.metric}: {found.score:#.4g}, "
        f"against {found.baseline_score:#.4g} for the baseline ({found.baseline})."
    )
    if not found.beats_baseline:
        logger.warning(
            f"The model has not beaten the baseline ({found.baseline}) by more than chance could. "
            "Check that the data was read as you meant, or give it more data or more steps."
        )
