"""What a validation finds: the loss, and how the model compares with a trivial baseline."""

import math
from typing import NamedTuple, Self

import numpy as np

from greycells.backends.protocol import Array
from greycells.storage.structs import Finite, Struct

STANDARD_ERRORS = 2  # a smaller gain than so many may be chance


class Comparison(Struct, frozen=True):
    """The model's score and a baseline's, on the same data."""

    metric: str
    score: Finite
    baseline: str  # in words, such as "always answering the commonest class"
    baseline_score: Finite
    beats_baseline: bool

    @classmethod
    def of(
        cls,
        metric: str,
        scores: Array,
        baseline: str,
        baseline_scores: Array,
        *,
        higher_is_better: bool,
    ) -> Self:
        """From each side's score for each item. The metric is their mean."""
        ours, theirs = (np.asarray(side, np.float64).ravel() for side in (scores, baseline_scores))
        with np.errstate(all="ignore"):  # a run that diverges is reported by the trainer
            gains = ours - theirs if higher_is_better else theirs - ours
            beats = gains.mean() > STANDARD_ERRORS * gains.std() / math.sqrt(len(gains))
            return cls(metric, float(ours.mean()), baseline, float(theirs.mean()), bool(beats))

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.score) and math.isfinite(self.baseline_score)


class Validation(NamedTuple):
    loss: float  # by which the best weights are chosen
    comparison: Comparison | None = None
    is_held_out: bool = True  # False where the data was too small to spare any
    own_loss: float | None = None  # of the trained part, if `loss` is of a blend with another
