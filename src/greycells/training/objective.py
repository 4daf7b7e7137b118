"""A task's side of training."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.layers.parameters import Parameter, Parameters
from greycells.training.validation import Validation


class StepOutput(NamedTuple):
    """What came of one rank's share of a batch."""

    loss: float  # its part of the whole batch's mean loss
    items: int  # in the whole batch
    rows: Mapping[Parameter, Indices] = {}  # of large tables, the only rows with a gradient
    weights: Mapping[Parameter, float] = {}  # what its gradients count for among all ranks'
    norm: float | None = None  # of the gradient, once the ranks have summed it


class Objective(Protocol):
    parameters: Parameters
    steps_per_epoch: float

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> StepOutput:
        """Add the gradients of the mean loss over this rank's share of the step's batch.

        What is drawn from `rng` must not depend on the share.
        """

    def validate(self) -> Validation:
        """Measure the current weights. Every rank takes part."""

    def carried(self) -> dict[str, Array]:
        """What one step leaves for the next, over all ranks, for checkpoints."""

    def carry(self, arrays: Mapping[str, Array]) -> None:
        """Go on from what `carried` gave."""

    def forget(self) -> None:
        """Drop what was carried, since it may not be finite."""
