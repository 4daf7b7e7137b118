"""A recurrent layer's states as values, as when an encoder hands them to a decoder."""

from greycells.layers.parameters import Parameters
from greycells.layers.stack import Stack
from greycells.networks.history import reshaped
from greycells.networks.operations.base import Operation
from greycells.networks.operations.recurrent import Recurrence
from greycells.networks.tape import SHARED_ROW, Tape, Tensor
from greycells.networks.types import SEQUENCE, State, Type, require_steps
from greycells.storage.structs import Count, Size, require

NO_SUCH_STATE = "The network reads a state that its layer does not have."


class StartedRecurrence(Recurrence, frozen=True):
    """One layer in one direction. After x, it reads each of its initial states."""

    def type(self, x: Type, *initial: Type) -> Type:
        result, states = super().type(x), super().states(x)
        fits = list(initial) == [Type(s.width, SEQUENCE) for s in states if s.depth == 1]
        require(initial and fits, "A layer's initial states do not have the sizes of its own.")
        return result

    def declare(self, parameters: Parameters, x: Type, *initial: Type) -> Stack:
        return super().declare(parameters, x)

    def states(self, x: Type, *initial: Type) -> list[State]:
        return []

    def looks_ahead(self, x: Type, *initial: Type) -> str:
        return "a recurrent layer starts from a state that is given for each sequence"

    def forward(self, tape: Tape, stack: Stack, x: Tensor, *initial: Tensor) -> Tensor:
        state = [reshaped(tape, part, SHARED_ROW, 1, len(part.value)) for part in initial]
        return super().forward(tape, stack, x, *state)


class FinalState(Operation, frozen=True):
    """One of the states after the last step, of the single layer whose outputs it is given."""

    part: Count
    size: Size

    def type(self, outputs: Type) -> Type:
        require_steps("A final state", outputs)
        return Type(self.size, SEQUENCE)

    def forward(self, tape: Tape, weights: None, outputs: Tensor) -> Tensor:
        batch, found = outputs.steps.sequences.batch, outputs.state[self.part : self.part + 1]
        require([part.value.shape for part in found] == [(1, batch, self.size)], NO_SUCH_STATE)
        return reshaped(tape, found[0], outputs.steps.each(), batch)
