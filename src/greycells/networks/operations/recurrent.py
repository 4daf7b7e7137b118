"""A scan of a cell over time: recurrent layers on top of each other."""

from collections.abc import Sequence
from math import prod
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array
from greycells.cells import CELLS
from greycells.forking import cached_property
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.graph.node import CellError
from greycells.graph.serialising import cell_from_json, cell_to_json
from greycells.layers.direction import Input
from greycells.layers.noise import Noise
from greycells.layers.parameters import Parameters
from greycells.layers.stack import MAX_LAYERS, CellShapes, Stack, cell_shapes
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
    heads: Units = 1

    @classmethod
    def of(cls, name: str, cell: Cell, size: int, **options: Any) -> Self:
        recurrence = cls(name, cell_to_json(cell), size, **options)
        vars(recurrence)["cell"] = cell  # whose nodes know the lines that they were written on
        return recurrence

    @cached_property
    def cell(self) -> Cell:
        """A built-in one is found again, since a file does not hold its `inits`."""
        cell = cell_from_json(self.equations)
        return CELLS[cell.name] if CELLS.get(cell.name) == cell else cell

    @cached_property
    def projected_cell(self) -> Cell:
        if self.projection_size is None:
            return self.cell
        if self.projection_size % self.heads:
            raise CellError(
                f"projection_size={self.projection_size} must be a multiple of heads={self.heads}, "
                "since each head projects its own output."
            )
        return self.cell.projected(self.projection_size // self.heads)

    @property
    def directions(self) -> int:
        return 2 if self.direction == "both" else 1

    def type(self, x: Type) -> Type:
        require_steps("p.recurrent", x)
        if x.width > MAX_SIZE:
            raise CellError(
                f"A recurrent layer reads at most {MAX_SIZE:,} values, not {x.width:,}."
            )
        shapes = first = self._shapes(x.width)
        for _ in range(1, self.layers):
            shapes = self._shapes(self.directions * shapes.output)
            for name in (state.name for state in self.cell.states):
                if shapes.shown[name] != first.shown[name]:
                    raise CellError(
                        f"The state {name} of the cell {self.cell.name} has the shape "
                        f"{first.shown[name]} in the first layer and {shapes.shown[name]} in a "
                        "later one, which reads a different width. Make each a p.recurrent."
                    )
        return Type(self.directions * shapes.output, x.axis)

    def _shapes(self, input_size: int) -> CellShapes:
        shapes, cell = (
            cell_shapes(self.cell, input_size, self.size, self.heads),
            self.projected_cell,
        )
        try:
            return (
                shapes
                if cell is self.cell
                else cell_shapes(cell, input_size, self.size, self.heads)
            )
        except CellError as error:
            raise CellError(
                f"The cell {self.cell.name} uses its previous output elementwise, so it cannot "
                f"have projection_size={self.projection_size}. Leave that out, or choose a cell "
                "that reads its output only through p.linear, such as lstm."
            ) from error

    def declare(self, parameters: Parameters, x: Type) -> Stack:
        sizes, prefix = (x.width, self.size, self.layers), dotted(self.name, "")
        is_both = self.direction == "both"
        return Stack(parameters, self.projected_cell, *sizes, is_both, prefix, self.heads)

    def states(self, x: Type) -> list[State]:
        shapes, depth, states = self._shapes(x.width).shown, self.layers * self.directions, []
        for state in self.cell.states:
            name, shape = dotted(self.name, state.name), shapes[state.name]
            matrices = shape if len(shape) > 1 else ()
            states.append(State(name, depth, prod(shape), state.start, matrices))
        return states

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
        for name, rows in done.traces.items():
            tape.traces[name] = Tensor(rows, steps, row_shape=stack.trace_shapes[name])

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
