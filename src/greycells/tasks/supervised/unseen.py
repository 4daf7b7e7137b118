"""What becomes of a label or a tag that is not among the model's own."""

import logging
from collections.abc import Sequence
from typing import Any

from greycells.errors import InputError

logger = logging.getLogger("greycells")


def note_unseen(noun: str, unseen: Sequence[Any]) -> None:
    """In evaluation, it is a mistake like any other."""
    if unseen:
        logger.warning("Training never saw the %s(s) %s: they count as wrong.", noun, unseen[:5])


def refuse_unseen(noun: str, unseen: Sequence[Any], known: Sequence[Any]) -> None:
    """In validation data or in fine-tuning, the network has no output to learn it with."""
    if unseen:
        raise InputError(
            f"The {noun} {unseen[0]!r} is not among those of the training data, or of the init "
            f"model: {', '.join(map(repr, known[:10]))}. Correct it or leave it out."
        )
