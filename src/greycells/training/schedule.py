"""How long a run lasts, and how its learning rate rises and falls."""

from dataclasses import dataclass

WARM_UP, COOL_DOWN = 0.02, 0.6  # shares of the run


@dataclass(frozen=True)
class Schedule:
    """A run ends after `steps` or `seconds`, whichever comes first; at least one is set."""

    steps: int | None
    seconds: float | None
    learning_rate: float
    weight_decay: float
    rotate_up_to: int  # see AdamW
    validations: int

    def done(self, steps: float, seconds: float) -> float:
        """The share of the run that is over. Time counts only where it is the tighter limit."""
        by_steps = steps / self.steps if self.steps else 0.0
        by_time = seconds / self.seconds if self.seconds else 0.0
        if self.steps and by_time < WARM_UP:  # a slow first step must not change a run that fits
            return by_steps
        return max(by_steps, by_time)

    def rate(self, done: float) -> float:
        return self.learning_rate * max(0.0, min(done / WARM_UP, 1, (1 - done) / COOL_DOWN))


def affordable_validations(trained: float, validated: float, *, usual: int, most: int) -> int:
    """They may add a 30th to a run; or up to a third, to reach the usual number.

    The work of the whole run and of one validation are given as the work of their forward passes.
    """
    worth = 3 * trained / validated  # the way back costs twice the way forth
    return int(max(1, min(worth / 30, most), min(worth / 3, usual)))
