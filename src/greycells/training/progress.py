"""What a run tells the world as it goes: a callback's argument, the history, and the log."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from greycells.errors import InputError


@dataclass(frozen=True)
class Progress:
    """The state of a run after a step. Figures are means since the last entry in the history."""

    step: int
    epoch: float
    done: float  # from 0 to 1
    seconds: float
    items_per_second: float  # tokens, for a language model
    learning_rate: float
    train_loss: float | None  # None while every step is being skipped
    gradient_norm: float | None
    clipped: float  # the share of steps whose gradient was cut short
    skipped: int  # steps so far with a loss or gradient that was not finite
    valid_loss: float | None  # only after the steps that were followed by a validation

    def record(self) -> dict[str, Any]:
        return asdict(self)


# Called after every step. Returning True pauses the run: it ends here, and can be resumed.
Callback = Callable[[Progress], bool | None]


def append_to_log(path: Path, records: list[dict[str, Any]], afresh: bool = False) -> None:
    """One JSON object a line."""
    try:
        with path.open("w" if afresh else "a", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
    except OSError as error:
        raise InputError(f"Cannot write the log {path}: {error.strerror}.") from None
