"""The default hyperparameters of a network that gives one answer for a whole sequence."""

from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.task import MOST_MEMBERS
from greycells.training.ensemble import Examples, batch_size_for


def pooled_defaults(examples: Examples, reads_text: bool, noisy: bool) -> Hyperparameters:
    """`noisy` is whether numeric inputs may be jittered: a class survives that, a sum may not."""
    batch_size = batch_size_for(examples, 16, 256)
    if reads_text:
        return Hyperparameters(
            64, 64, 1, 0.5, batch_size, 0.006, 0.05, passes=6, members=MOST_MEMBERS
        )
    noise = 0.4 if noisy else 0.0
    return Hyperparameters(
        64, 1, 1, noise, batch_size, 0.006, 0.05, passes=30, members=MOST_MEMBERS
    )
