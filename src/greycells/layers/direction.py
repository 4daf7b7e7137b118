"""One cell run over a batch in one direction, and its backward pass."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from greycells.backends.arrays import add, zeros
from greycells.backends.protocol import Array, Backend, Indices, Packed, Scan
from greycells.backends.sequences import Sequences
from greycells.graph.cell import Cell
from greycells.graph.differentiation import Derivative, differentiate, gradient_of
from greycells.graph.lowering import Extras, Step, step_of
from greycells.graph.program import Buffer, Matrix, Program, Rows
from greycells.layers.parameters import Initialiser, Parameter, Parameters, given, uniform

State = Sequence[Array]  # one (batch, width) array for each of the cell's states


class Input(NamedTuple):
    """A row for each position; or, with `tokens`, the rows of a small learned table to look up."""

    rows: Array
    tokens: Indices | None = None


# backward(d_outputs, d_final, gradients, d_rows) adds to the last two; returns (d_rows, d_initial).
Backward = Callable[[Array, State, Array | None, Array | None], tuple[Array, State]]


@dataclass(slots=True)
class Run:
    """What one pass over a batch reads, and where it writes."""

    x: Input
    sequences: Sequences
    initial: State
    outputs: Array
    final: State
    extras: Extras = Extras()  # noqa: RUF009  # it is frozen
    masks: Mapping[Any, Array] = field(default_factory=dict)  # what the extras read
    traces: Mapping[Any, Array] = field(default_factory=dict)  # and what they write
    to_input: bool = True  # whether the backward pass leads to x; if not, d_rows has no rows


@cache
def _program(step: Step, extras: Extras) -> Program:
    return step.program(extras)


@cache
def _derivative(step: Step, extras: Extras) -> Derivative:
    return differentiate(step, _program(step, extras))


def by_input_row(backend: Backend, gradient: Array, x: Input) -> Array:
    """A gradient for each position, summed over the positions that share a token."""
    if x.tokens is None:
        return gradient
    summed = zeros(backend, len(x.rows), gradient.shape[1])
    backend.add_rows(summed, gradient, x.tokens)
    return summed


class Direction:
    """For a cell of plain vectors. `sizes` has the units in each of its width classes."""

    def __init__(
        self,
        parameters: Parameters,
        name: str,
        cell: Cell,
        sizes: tuple[int, ...],
        hidden_size: int,
    ) -> None:
        self.parameters, self.name, self.sizes = parameters, name, sizes
        self.step = step = step_of(cell)
        self.output_width = step.output.columns(sizes)
        self.state_widths = [state.columns(sizes) for state in step.states]
        self.vectors: dict[Buffer, Parameter] = {}
        self.matrices: dict[Matrix, tuple[Parameter, slice]] = {}

        def piece(key: str, low: float, high: float) -> tuple[str, Initialiser]:
            init, whole = cell.inits.get(key), f"{name}.{key}"
            return whole, given(whole, init) if init else uniform(low, high)

        bound = hidden_size**-0.5
        for index, fused in enumerate(step.fused_linears):
            width, learns = sizes[fused.width], fused.linears[0].trainable
            bounds = [0, *accumulate(sizes[width] for width in fused.argument_widths)]
            weights = dict(piece(f"{a.name}.weight", -bound, bound) for a in fused.linears)
            weight = parameters.matrix(weights, width, bounds[-1], trainable=learns)
            for argument in range(len(fused.arguments)):
                columns = slice(bounds[argument], bounds[argument + 1])
                self.matrices[Matrix(index, argument)] = weight, columns
            if fused.bias:
                biases = dict(
                    piece(f"{a.name}.bias", a.bias or 0, a.bias or 0) for a in fused.linears
                )
                self.vectors[fused.bias] = parameters.vector(biases, width, trainable=learns)
        for vector, buffer in step.vectors.items():
            pieces = dict([piece(vector.name, vector.low, vector.high)])
            width = buffer.columns(sizes)
            self.vectors[buffer] = parameters.vector(pieces, width, trainable=vector.trainable)

    def columns(self, buffer: Buffer) -> int:
        return buffer.columns(self.sizes)

    def forward(self, run: Run) -> None:
        """Fill in the run's outputs and final state, saving nothing."""
        self._scan(_program(self.step, run.extras), run)

    def vjp(self, run: Run) -> Backward:
        """Fill in the run's outputs and final state, and return the backward pass."""
        backend, step = self.parameters.backend, self.step
        derivative = _derivative(step, run.extras)
        saved = self._scan(derivative.forward, run)
        # Packed now, so that the backward pass is true to this one even if the weights change.
        transposed = self._packed(derivative.backward)
        of_input = self._of_input(derivative) if run.to_input else []
        to_input = {m: self._pack(m._replace(transposed=True)) for m in of_input}

        def backward(
            d_outputs: Array, d_final: State, gradients: Array | None, d_rows: Array | None
        ) -> tuple[Array, State]:
            reads = saved | dict(zip(map(gradient_of, step.states), d_final, strict=True))
            reads[gradient_of(step.output)] = d_outputs
            found = backend.scan(
                Scan(
                    derivative.backward, self.sizes, run.sequences, reads, transposed, run.x.tokens
                )
            )
            for buffer, vector in self.vectors.items():
                totals = found.get(gradient_of(buffer))
                if gradients is not None and totals is not None and vector.trainable:
                    backend.add_rows(vector.of(gradients), totals)

            for matrix, operand in derivative.operands.items():
                if matrix.fused not in derivative.results:
                    continue  # only a trace reads it
                d_result = found[derivative.results[matrix.fused]]
                if operand is step.input:
                    d_result = by_input_row(backend, d_result, run.x)
                if matrix in to_input:
                    d_rows = backend.matmul(d_result, to_input[matrix], add=d_rows, out=d_rows)
                weight, columns = self.matrices[matrix]
                if gradients is not None and weight.trainable:
                    d_weight = weight.of(gradients)[:, columns]
                    backend.matmul(d_result.T, saved[operand], add=d_weight, out=d_weight)

            if d_rows is None:
                rows, width = run.x.rows.shape
                d_rows = zeros(backend, rows if run.to_input else 0, width)
            if run.to_input and (direct := found.get(gradient_of(step.input))) is not None:
                backend.apply(add, d_rows, by_input_row(backend, direct, run.x))
            return d_rows, [found[gradient_of(state)] for state in step.states]

        return backward

    def _scan(self, program: Program, run: Run) -> dict[Buffer, Array]:
        """Returns every array that the program read or wrote."""
        step, parameters = self.step, self.parameters
        reads = {
            step.input: run.x.rows,
            **run.masks,
            **parameters.derived(self.name, self._vectors),
        }
        reads.update(zip(step.states, run.initial, strict=True))
        writes = {step.output: run.outputs, **run.traces}
        writes.update(zip(step.states, run.final, strict=True))
        job = Scan(program, self.sizes, run.sequences, reads, self._packed(program), writes=writes)
        if run.x.tokens is not None:
            job.tokens, job.tables = run.x.tokens, self._tables(run.x.rows)
        return reads | parameters.backend.scan(job)

    def frozen(self) -> Direction:
        """This direction with today's weights, whatever is loaded into the layer later."""
        twin = copy(self)
        twin.parameters = copy(self.parameters)
        return twin

    def _vectors(self) -> dict[Buffer, Array]:
        return {
            buffer: vector.of(self.parameters.values) for buffer, vector in self.vectors.items()
        }

    def _packed(self, program: Program) -> dict[Matrix, Packed]:
        return self.parameters.derived(
            (self.name, program),
            lambda: {matrix: self._pack(matrix) for matrix in program.matrices},
        )

    def _pack(self, matrix: Matrix) -> Packed:
        def pack() -> Packed:
            weight, columns = self.matrices[Matrix(matrix.fused, matrix.argument)]
            block = weight.of(self.parameters.values)[:, columns]
            if matrix.transposed:
                return self.parameters.backend.pack(block)
            return self.parameters.backend.pack(block.T, len(weight.pieces))

        return self.parameters.derived((self.name, matrix), pack)

    def _tables(self, table: Array) -> dict[Matrix, Array]:
        """Every token's row times the input's matrices, so that a step only looks its row up."""
        return self.parameters.derived(
            (self.name, "tables"),
            lambda: {
                matrix: self.parameters.backend.matmul(table, self._pack(matrix))
                for matrix in self.step.input_matrices
            },
        )

    def _of_input(self, derivative: Derivative) -> list[Matrix]:
        return [m for m, operand in derivative.operands.items() if operand.rows is Rows.INPUT]
