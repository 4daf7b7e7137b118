"""Leave out the steps that a mask marks, so that layers pass over them, and put them back."""

import re
from typing import ClassVar

import numpy as np

from greycells.backends.sequences import Sequences
from greycells.graph.node import CellError
from greycells.networks.operations.base import Operation
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import Axis, Type, require_kind, require_steps
from greycells.storage.structs import Count, require


class KeptSteps(Operation, frozen=True):
    """The steps at which a mask is positive. Its value is each one's row on the mask's axis."""

    recordable: ClassVar[bool] = False

    number: Count  # which tells one mask's axis from another's

    def type(self, mask: Type) -> Type:
        require_steps("Masking", mask)
        require(mask.width == 1, "A mask has one number for each step.")
        return Type(1, Axis(f"{mask.axis.name} under mask {self.number}"), "steps")

    def forward(self, tape: Tape, weights: None, mask: Tensor) -> Tensor:
        steps, rows = mask.steps, np.flatnonzero(np.asarray(mask.value) > 0).astype(np.int32)
        if steps.resets is not None:
            raise CellError("A network with a mask takes no resets. Give each episode a row.")
        lengths = np.bincount(steps.sequences.owners[rows], minlength=steps.sequences.batch)
        return Tensor(
            rows, Steps(Sequences.end_to_end(lengths), steps.earlier, padded=steps.padded)
        )


class TakeSteps(Operation, frozen=True):
    """A value at the `KeptSteps` of its axis."""

    def type(self, x: Type, kept: Type) -> Type:
        require_steps("Masking", x)
        _require_among(kept, x.axis)
        return Type(x.width, kept.axis)

    def forward(self, tape: Tape, weights: None, x: Tensor, kept: Tensor) -> Tensor:
        return tape.take(x, kept.value, kept.steps)


class HoldSteps(Operation, frozen=True):
    """Back on the mask's axis: each step has the latest kept value, or else zeros."""

    def type(self, x: Type, kept: Type, mask: Type) -> Type:
        require_steps("Masking", x)
        require(x.axis == kept.axis, "A value does not have its mask's steps.")
        _require_among(kept, mask.axis)
        return Type(x.width, mask.axis)

    def forward(self, tape: Tape, weights: None, x: Tensor, kept: Tensor, mask: Tensor) -> Tensor:
        sequences = mask.steps.sequences
        latest = np.searchsorted(kept.value, np.arange(sequences.positions), "right") - 1
        is_own = latest >= kept.steps.sequences.starts[sequences.owners]
        return tape.take(x, np.where(is_own, latest, -1).astype(np.int32), mask.steps)


def _require_among(kept: Type, axis: Axis) -> None:
    require_kind("Masking", "steps", kept)
    is_among = re.fullmatch(rf"{re.escape(axis.name)} under mask \d+", kept.axis.name)
    require(is_among, "A mask belongs to other steps.")
