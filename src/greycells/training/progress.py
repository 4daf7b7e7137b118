"""What a run tells the world as it goes: a callback's argument, the history, and the log."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from greycells.storage.atomic import check_output
from greycells.storage.structs import Count, Finite

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Progress:
    """The state of a run after a step. Figures are means since the last entry in the history."""

    step: Count
    epoch: Finite
    done: Finite  # from 0 to 1
    seconds: Finite
    items_per_second: Finite  # tokens, for a language model
    learning_rate: Finite
    train_loss: Finite | None  # None while every step is being skipped
    gradient_norm: Finite | None
    clipped: Finite  # the share of steps whose gradient was cut short
    skipped: Count  # steps so far with a loss or gradient that was not finite
    valid_loss: Finite | None  # only after the steps that were followed by a validation

    def record(self) -> dict[str, Any]:
        return asdict(self)


# Called after every step. Returning True pauses the run: it ends here, and can be resumed.
Callback = Callable[[Progress], bool | None]


class Log:
    """The history, one JSON object a line. A log that cannot be written never ends a run."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._entries = 0  # that it has been given
        self._is_whole, self._has_warned = False, False
        if not self.path.exists() or self.path.is_dir():
            check_output(self.path)

    def follow(self, history: Sequence[Progress]) -> None:
        """Add the new entries. After a failure, which may have cut a line short, write them all."""
        if len(history) == self._entries:
            return
        mode, new = ("a", history[self._entries :]) if self._is_whole else ("w", history)
        self._entries, self._is_whole = len(history), True
        try:
            with self.path.open(mode, encoding="utf-8") as file:
                file.writelines(json.dumps(entry.record()) + "\n" for entry in new)
        except OSError as error:
            if not self._has_warned:
                logger.warning(
                    f"Cannot write the log {self.path}: {error.strerror}. Training goes on, and "
                    "the model will hold the history."
                )
            self._is_whole, self._has_warned = False, True
