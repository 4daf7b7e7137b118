"""How long a run lasts, and how its learning rate rises and falls."""

from typing import Annotated

from msgspec import Meta

from greycells.storage.structs import Count, Struct, require

Amount = Annotated[float, Meta(ge=0, le=1e18)]

WARMUP, DECAY = 0.02, 0.6  # shares of the run
SHORT_MOMENTUM = 0.8  # with Nesterov's method, it suits models that predict tokens


class Schedule(Struct, frozen=True):
    """A run ends after `steps` or `seconds`, whichever comes first; at least one is set.

    With `most_steps`, it grows up to that length for as long as validation improves.
    """

    steps: Count | None
    seconds: Amount | None
    learning_rate: Amount
    weight_decay: Amount
    max_precondition_size: Count  # see Soap
    validations: Count
    patience: Count = 3  # validations without a better loss, after which the run winds down early
    most_steps: Count = 0
    momentum: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    nesterov: bool = False

    def __post_init__(self) -> None:
        require(self.steps or self.seconds, "A schedule needs a limit in steps or in seconds")

    def done(self, steps: float, seconds: float) -> float:
        """The share of the run that is over. Time counts only where it is the tighter limit."""
        by_steps = steps / self.steps if self.steps else 0.0
        by_time = seconds / self.seconds if self.seconds else 0.0
        if self.steps and by_time < WARMUP:  # a slow first step must not change a run that fits
            return by_steps
        return max(by_steps, by_time)

    def rate(self, done: float) -> float:
        return self.learning_rate * max(0.0, min(done / WARMUP, 1, (1 - done) / DECAY))


def affordable_validations(trained: float, validated: float, *, usual: int, most: int) -> int:
    """They may add a 30th to a run; or up to a third, to reach the usual number.

    The work of the whole run and of one validation are given as the work of their forward passes.
    """
    worth = 3 * trained / validated  # a backward pass costs twice a forward one
    return int(max(1, min(worth / 30, most), min(worth / 3, usual)))
