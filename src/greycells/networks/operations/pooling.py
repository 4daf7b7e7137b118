"""One value for each sequence: the mean or the maximum of its steps. Pooling is a cell too."""

from typing import Literal

import numpy as np

from greycells.backends.protocol import Array, Backend
from greycells.backends.sequences import Sequences
from greycells.graph.cell import Cell
from greycells.graph.node import Node
from greycells.graph.operations import maximum
from greycells.graph.tracing import CellParameters, cell
from greycells.layers.parameters import Parameters
from greycells.layers.stack import Stack
from greycells.networks.history import History, check_history, counting_state, counts_in, reshaped
from greycells.networks.operations.base import Name, Operation
from greycells.networks.operations.recurrent import scan
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import SEQUENCE, State, Type, require_steps
from greycells.storage.structs import Size


@cell
def running_maximum(p: CellParameters, x: Node, largest: Node | float = -1e30) -> Node:
    return maximum(largest, x)


@cell
def running_mean(p: CellParameters, x: Node, mean: Node, count: Node) -> tuple[Node, Node]:
    return mean + (x - mean) / (count + 1), count + 1


def weightless(backend: Backend, cell: Cell, width: int) -> Stack:
    """A cell that learns nothing, ready to run."""
    parameters = Parameters(backend)
    parameters.assign(np.empty(0, backend.dtype))
    return Stack(parameters, cell, width, width)


class Pool(Operation, frozen=True):
    """Over all the steps, or the last `window`; zeros if there are none. `name` is its state's."""

    name: Name
    kind: Literal["mean", "max"]
    window: Size | None = None

    @property
    def recordable(self) -> bool:  # type: ignore[override]
        return self.window is None

    @property
    def cell(self) -> Cell:
        return running_mean if self.kind == "mean" else running_maximum

    def type(self, x: Type) -> Type:
        require_steps("pool", x)
        check_history(self.window or 1, x.width)
        return Type(x.width, SEQUENCE)

    def declare(self, parameters: Parameters, x: Type) -> Stack:
        return weightless(parameters.backend, self.cell, x.width)

    def states(self, x: Type) -> list[State]:
        if self.window:
            return [
                State(f"{self.name}.past", self.window, x.width),
                State(f"{self.name}.count", 1, 1),
            ]
        return [State(f"{self.name}.{s.name}", 1, x.width, s.start) for s in self.cell.states]

    def forward(self, tape: Tape, stack: Stack, x: Tensor, *state: Tensor) -> Tensor:
        steps, batch = x.steps.each(), x.steps.sequences.batch
        if self.window:
            x, final = _latest(tape, self.window, x, *state)
            ends = scan(tape, stack, x).state
        else:
            ends = final = list(scan(tape, stack, x, state).state)
        result = reshaped(tape, ends[0], steps, batch)
        if self.kind == "max" and x.steps.sequences.has_empty:
            has_steps: Array = np.asarray(result.value)[:, 0] != stack.start(1)[0][0, 0, 0]
            result = tape.take(
                result, np.where(has_steps, range(batch), -1).astype(np.int32), steps
            )
        result.state = final
        return result


def _latest(
    tape: Tape, window: int, x: Tensor, past: Tensor | None = None, count: Tensor | None = None
) -> tuple[Tensor, list[Tensor]]:
    """Each sequence's steps in the window, and the state that holds them."""
    history, lengths = History(tape, x, past), x.steps.sequences.lengths
    places = history.latest_places(window)
    seen = lengths + (0 if count is None else counts_in(count, window))
    is_real = (places >= 0) & (np.arange(window, 0, -1) <= seen[:, None])
    counts = is_real.sum(axis=1)
    rows = history.take(places[is_real], Steps(Sequences.end_to_end(counts)))
    return rows, [history.latest(window), counting_state(tape, counts)] if tape.keeps_state else []
