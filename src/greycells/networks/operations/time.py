"""Rearrange a sequence's steps."""

import numpy as np

from greycells.errors import InputError
from greycells.networks.history import History, check_history, reshaped
from greycells.networks.operations.base import Operation
from greycells.networks.operations.features import side_by_side
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import SEQUENCE, SHARED, Axis, Type, require_kind, require_steps
from greycells.storage.structs import Count, Size, require


class Broadcast(Operation, frozen=True):
    """A sequence's value, or a shared one, for each row of the second argument."""

    shared: bool

    def type(self, x: Type, like: Type) -> Type:
        require_kind("Broadcasting", "numbers", x)
        fits = x.axis == SHARED if self.shared else x.axis == SEQUENCE and like.axis.is_time
        require(fits, f"A value for {x.axis} cannot be given to {like.axis}.")
        return Type(x.width, like.axis)

    def looks_ahead(self, x: Type, like: Type) -> str | None:
        return None if self.shared else "a pooled value, of the whole sequence, meets each step"

    def forward(self, tape: Tape, weights: None, x: Tensor, like: Tensor) -> Tensor:
        steps = like.steps
        rows = np.zeros(steps.sequences.positions, np.int32) if self.shared else steps.owners
        return tape.take(x, rows, steps)


class Flip(Operation, frozen=True):
    """Each sequence's steps, last first."""

    def type(self, x: Type) -> Type:
        require_steps("Flipping time", x)
        return x

    def looks_ahead(self, x: Type) -> str:
        return "'flip time' reads each sequence from its end"

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        sequences = x.steps.sequences
        rows = sequences.gathered(sequences.reversed.starts, -1)
        return tape.take(x, rows.astype(np.int32), x.steps)


class Last(Operation, frozen=True):
    """Each sequence's last step; zeros if it has none.

    The last `reversed` features are a reverse pass's, which ends at the first step.
    """

    reversed: Count = 0

    def type(self, x: Type) -> Type:
        require_steps("pool", x)
        require(self.reversed <= x.width, "More features are reversed than there are.")
        return Type(x.width, SEQUENCE)

    def looks_ahead(self, x: Type) -> str | None:
        return "it reads the first step's output of a reverse pass" if self.reversed else None

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        sequences, width, parts = x.steps.sequences, x.value.shape[1], []
        middle, steps = width - self.reversed, x.steps.each()
        for start, stop, order in ((0, middle, sequences.reversed), (middle, width, sequences)):
            if start < stop:
                rows = np.where(sequences.lengths > 0, order.starts, -1).astype(np.int32)
                parts.append(tape.take(x, rows, steps, slice(start, stop)))
        return side_by_side(tape, parts)


class Tail(Operation, frozen=True):
    """Each sequence's last so many steps, with zeros before the start of a shorter one."""

    steps: Size
    exact: bool = False  # whether a sequence of any other length is refused

    def type(self, x: Type) -> Type:
        require_steps("Taking the last steps", x)
        check_history(self.steps, x.width)
        return Type(x.width, Axis(f"the last {self.steps} of {x.axis.name}", self.steps))

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        lengths = x.steps.sequences.lengths
        if self.exact and (others := np.flatnonzero(lengths != self.steps)).size:
            raise InputError(
                f"The network flattens {self.steps} steps, but sequence {others[0]} has "
                f"{lengths[others[0]]} there. Give inputs of the length that it was built for."
            )
        history = History(tape, x, None)
        return history.take(history.latest_places(self.steps), x.steps.each(self.steps))


class Flatten(Operation, frozen=True):
    """A fixed number of steps, side by side as one value for the sequence."""

    def type(self, x: Type) -> Type:
        require_steps("Flattening", x)
        require(x.axis.steps, "Only a fixed number of steps can be flattened.")
        return Type(x.width * (x.axis.steps or 0), SEQUENCE)

    def declare(self, parameters: object, x: Type) -> int:
        return self.type(x).width

    def forward(self, tape: Tape, width: int, x: Tensor) -> Tensor:
        return reshaped(tape, x, x.steps.each(), x.steps.sequences.batch, width=width)


class Unflatten(Operation, frozen=True):
    """The inverse of `Flatten`: a sequence's value, cut into so many steps."""

    steps: Size

    def type(self, x: Type) -> Type:
        require_kind("Unflattening", "numbers", x)
        fits = x.axis == SEQUENCE and x.width % self.steps == 0
        require(fits, f"This value cannot be cut into {self.steps} steps.")
        return Type(x.width // self.steps, Axis(f"{self.steps} steps", self.steps))

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        (batch, width), count = x.value.shape, self.steps
        return reshaped(tape, x, x.steps.each(count), batch * count, width=width // count)
