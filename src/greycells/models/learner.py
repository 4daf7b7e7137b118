"""A user's network with its losses, as the objective on examples trains it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from greycells.models.arrays import Arrays
from greycells.networks.executor import Executor
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import Axis
from greycells.training.ensemble import Batch


class Learner:
    """An ensemble of one. The graph's outputs are its losses, whose means add up."""

    scopes: Sequence[str] = ("",)

    def __init__(self, executor: Executor) -> None:
        self.executor, self.parameters = executor, executor.parameters
        self.backend = executor.backend

    def mean_loss(self, tape: Tape, scope: str, batch: Batch) -> float:
        losses = self.executor.plan()(tape, *tensors(batch)).outputs
        return sum(float(np.asarray(terms.value).mean()) for terms in losses)


def tensors(batch: Batch) -> list[Tensor]:
    """The inputs, and then the targets."""
    arrays: Arrays = batch.examples.inputs
    steps: dict[Axis, Steps] = {}
    found = []
    for column in arrays.columns:
        taken, earlier = column.rows.take(batch.which), column.rows.sequences.lengths[batch.earlier]
        own = steps.setdefault(column.type.axis, Steps(taken.sequences, earlier))
        found.append(Tensor(taken.values, own, needs_gradient=False))
    return found
