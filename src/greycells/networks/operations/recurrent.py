"""A scan of a cell over time: recurrent layers on top of each other."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array
from greycells.forking import cached_property
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.graph.lowering import step_of
from greycells.graph.node import CellError
from greycells.graph.serialising import cell_from_json, cell_to_json
from greycells.graph.widths import Widths
from greycells.layers.direction import Input
from greycells.layers.noise import Noise
from greycells.layers.parameters import Parameters
from greycells.layers.stack import MAX_LAYERS, Stack
from greycells.networks.operations.base import Name, Operation, dotted
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import State, Type, require_steps
from greycells.storage.structs import Rate

Units = Annotated[int, Meta(ge=1, le=MAX_SIZE)]


class Recurrence(Operation, frozen=True):
    """Its options are those of `Recurrent`. Either way, its outputs are in the input's order."""

    name: Name
    equations: dict[str, Any]  # the cell, as plain data
    size: Units
    layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS)] = 1
    direction: Literal["forward", "reverse", "both"] = "forward"
    projection_size: Units | None = None
    dropout: Rate = 0.0
    recurrent_dropout: Rate = 0.0
    zoneout: Rate = 0.0
    recompute_every: Annotated[int, Meta(ge=1)] | None = None

    @classmethod
    def of(cls, name: str, cell: Cell, size: int, **options: Any) -> Self:
        recurrence = cls(name, cell_to_json(cell), size, **options)
        vars(recurrence)["cell"] = cell  # whose nodes know the lines that they were written on
        return recurrence

    @cached_property
    def cell(self) -> Cell:
        return cell_from_json(self.equations)

    @cached_property
    def projected_cell(self) -> Cell:
        return self.cell.projected(self.projection_size) if self.projection_size else self.cell

    @property
    def directions(self) -> int:
        return 2 if self.direction == "both" else 1

    def type(self, x: Type) -> Type:
        require_steps("p.recurrent", x)
        if x.width > MAX_SIZE:
            raise CellError(
                f"A recurrent layer reads at most {MAX_SIZE:,} values, not {x.width:,}."
            )
        width = x.width
        for _ in range(self.layers):
            width = self.directions * self._state_widths(width)[0]
        return Type(width, x.axis)

    def _state_widths(self, input_size: int) -> list[int]:
        try:
            step = step_of(self.projected_cell)
            sizes = step.widths.resolve(input_size, self.size)
        except CellError as error:
            Widths(self.cell).resolve(input_size, self.size)  # if the mistake is the cell's own
            raise CellError(
                f"The cell {self.cell.name} uses its previous output elementwise, so it cannot "
                f"have projection_size={self.projection_size}. Leave that out, or choose a cell "
                "that reads its output only through p.linear, such as lstm."
            ) from error
        return [state.columns(sizes) for state in step.states]

    def declare(self, parameters: Parameters, x: Type) -> Stack:
        sizes, prefix = (x.width, self.size, self.layers), dotted(self.name, "")
        return Stack(parameters, self.projected_cell, *sizes, self.direction == "both", prefix)

    def states(self, x: Type) -> list[State]:
        return [
            State(dotted(self.name, state.name), self.layers * self.directions, width, state.start)
            for state, width in zip(self.cell.states, self._state_widths(x.width), strict=True)
        ]

    def looks_ahead(self, x: Type) -> str | None:
        if self.direction == "forward":
            return None
        layer = f"the layer {self.name!r}" if self.name else "its recurrent layer"
        how = "is bidirectional, and reads" if self.direction == "both" else "reads"
        return f"{layer} {how} each sequence from its end"

    def forward(self, tape: Tape, stack: Stack, x: Tensor, *state: Tensor) -> Tensor:
        noise = tape.noise(x.steps, (self.dropout, self.recurrent_dropout, self.zoneout))
        reverse, trace = self.direction == "reverse", tape.traces is not None
        return scan(tape, stack, x, state, noise, reverse, trace, self.recompute_every)


def scan(
    tape: Tape,
    stack: Stack,
    x: Tensor,
    state: Sequence[Tensor] = (),
    noise: Noise | None = None,
    reverse: bool = False,
    trace: bool = False,
    segment: int | None = None,
) -> Tensor:
    """The outputs at every position, with the final state."""
    backend, steps = tape.backend, x.steps
    done = stack(
        Input(x.value, x.tokens),
        steps.sequences.reversed if reverse else steps.sequences,
        [part.value for part in state] or None,
        saving=tape.records,
        noise=noise,
        resets=steps.resets,
        trace=trace,
        segment=segment,
        to_input=x.needs_gradient,
    )
    result = Tensor(done.outputs, steps, state=[Tensor(part) for part in done.final])
    if tape.traces is not None:
        tape.traces |= {name: Tensor(rows, steps) for name, rows in done.traces.items()}

    def backward() -> None:
        d_outputs: Array | None = result.gradient
        is_reached = any(part.gradient is not None for part in result.state)
        if d_outputs is None and not is_reached:
            return
        if d_outputs is None:
            d_outputs = np.broadcast_to(zeros(backend, stack.output_size), done.outputs.shape)
        d_final = [tape.gradient_of(part) for part in result.state] if is_reached else None
        d_x, d_initial = done.backward(d_outputs, d_final, tape.gradients)
        for tensor, gradient in zip((x, *state), (d_x, *d_initial), strict=False):
            tape.send(tensor, gradient)

    tape.record_step((result, *result.state), backward)
    return result
