"""Windows over time, with any padding: what other libraries' convolutions and pooling read."""

from typing import ClassVar

import numpy as np

from greycells.backends.sequences import Sequences
from greycells.graph.node import CellError
from greycells.networks.history import History, check_history, counting_state, counts_in, reshaped
from greycells.networks.operations.base import Name, Operation
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import Axis, State, Type, require_steps
from greycells.storage.structs import Count, Size, require


class Taps(Operation, frozen=True):
    """Each window's steps side by side, the earliest first. Only whole windows count.

    So many zeros stand `before` a sequence's start and `after` its end. If steps are lost, the
    result has an axis of its own; a second argument is an earlier value on that same axis.
    Its states are the latest steps of x, and how many more must come before the next window.
    Until the first window, that count is raised by `stride`, which tells a stream to give zeros.

    `centred` is TensorFlow's padding "same": it takes only as many of the zeros as the last window
    needs, and splits those in half. So the windows lie by each sequence's length.
    """

    recordable: ClassVar[bool] = False

    name: Name
    kernel: Size
    stride: Size = 1
    dilation: Size = 1
    before: Count = 0
    after: Count = 0
    centred: bool = False

    @property
    def reach(self) -> int:
        """From the first tap to the last."""
        return (self.kernel - 1) * self.dilation

    @property
    def history(self) -> int:
        """The steps from which the latest window can be read again, between two strides."""
        return self.reach + self.stride

    @property
    def wait(self) -> int:
        """The steps that pass before the one that completes the first window."""
        return self.reach - self.before - self.after

    @property
    def keeps_steps(self) -> bool:
        return self.stride == 1 and not self.wait

    def type(self, x: Type, *like: Type) -> Type:
        require_steps("A window", x)
        require(self.wait >= 0, "A window has more padding than it can reach.")
        is_halved = (self.before, self.wait) == (self.reach // 2, 0)
        require(is_halved or not self.centred, "A centred window has other padding.")
        check_history(self.history, x.width)
        axis = Axis(f"{x.axis.name} from {self.wait} by {self.stride}")
        require([each.axis for each in like] in ([], [axis]), "Two windows have unlike steps.")
        return Type(self.kernel * x.width, x.axis if self.keeps_steps else axis)

    def states(self, x: Type, *like: Type) -> list[State]:
        if self.after:
            return []
        past = State(f"{self.name}.past", self.history, x.width)
        wait = State(f"{self.name}.wait", 1, 1, self.wait + self.stride)
        return [past] if self.keeps_steps else [past, wait]

    def looks_ahead(self, *args: Type) -> str | None:
        return f"the window {self.name!r} is padded after the end" if self.after else None

    def declare(self, parameters: object, *args: Type) -> int:
        return len(args) - 1

    def forward(self, tape: Tape, likes: int, x: Tensor, *rest: Tensor) -> Tensor:
        state, steps, lengths = rest[likes:], x.steps, x.steps.sequences.lengths
        waits, is_first = np.full_like(lengths, self.wait), np.ones_like(lengths, bool)
        if not self.keeps_steps:
            if steps.resets is not None:
                raise CellError("A network that loses steps takes no resets. Give each a row.")
            if state:
                waits = counts_in(state[1], self.wait + self.stride)
                is_first = waits >= self.stride
                waits = waits - self.stride * is_first
            spans = ((n - waits).clip(0) for n in (lengths, steps.padded))
            counts, padded = (-(-span // self.stride) for span in spans)
            earlier = -(-(steps.earlier - self.wait).clip(0) // self.stride)
            steps = Steps(Sequences.end_to_end(counts), earlier, padded=int(padded.max(initial=0)))
        history = History(tape, x, state[0] if state else None)
        needed = (self.reach - (lengths - 1) % self.stride).clip(0)
        firsts = self.before - needed // 2 if self.centred else waits
        times = steps.sequences.gathered(firsts, self.stride)
        offsets = np.arange(self.kernel) * self.dilation - self.reach + self.after
        taps = history.take(history.places(steps.sequences.owners, times, offsets))
        result = reshaped(tape, taps, steps, len(times), width=self.kernel * x.value.shape[1])
        if not self.after and tape.keeps_state:
            waits = waits + np.maximum(steps.sequences.lengths, is_first) * self.stride - lengths
            final = [history.latest(self.history), counting_state(tape, waits)]
            result.state = final[: 2 - self.keeps_steps]
        return result
