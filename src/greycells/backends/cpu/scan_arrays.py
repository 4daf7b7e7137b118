"""A scan kernel's arguments, and where in them each value of a step lies."""

from dataclasses import dataclass

from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.scan_plan import ScanPlan
from greycells.backends.cpu.values import (
    INT64,
    Array,
    Int,
    Int32Array,
    Int64Array,
    Pointer,
    Value,
)
from greycells.graph.program import Buffer, Matrix, Rows, Slot


@dataclass(frozen=True)
class Row:
    """One sequence at one step."""

    rank: Value  # among the sequences, longest first
    sequence: Value
    position: Value
    source: Value  # its row of the input
    is_first: Value  # of its steps, in the order that they are run
    is_last: Value
    parity: Value


class ScanArrays:
    def __init__(self, code: Kernel, plan: ScanPlan) -> None:
        self.code, self.plan = code, plan
        self.multiply: Value = code.argument(Int)  # the panel function
        self.steps: Value = code.argument(Int)
        self.stride: Value = code.argument(Int)
        self.unit_parts: Value = code.argument(Int)  # how many threads share a row's units
        self.chunk: Value = code.argument(Int)
        self.sizes: Pointer = code.argument(Int64Array).data
        self.sequences: Array = code.argument(Int64Array)  # Sequences.longest_first
        self.shares: Pointer = code.argument(Int64Array).data  # Sequences.shares
        self.tokens: Array = code.argument(Int32Array)  # empty if the input has a row per position
        self.scratch: Pointer = code.argument(Array)[code.part]
        self.planes: Array = code.argument(Array)  # (temporaries + 2 for each state, batch, units)
        self.reads: dict[Buffer, Array] = {b: code.argument(Array) for b in plan.reads}
        self.results: dict[Buffer, Array] = {b: code.argument(Array) for b in plan.results}
        self.matrices: dict[Matrix, Array] = {m: code.argument(Array) for m in plan.matrices}

    def is_table(self, matrix: Matrix) -> Value:
        """Whether, in place of the matrix's panels, the kernel was given the input times it."""
        return (self.matrices[matrix].ndim == 2) & (matrix in self.plan.input_matrices)

    def width(self, width_class: int | None) -> Value:
        return self.code.integer(1) if width_class is None else self.sizes[width_class]

    def depth(self, factor: Slot) -> Value:
        return self.width(factor.buffer.width) * factor.buffer.slots

    def length(self, rank: Value) -> Value:
        return self.sequences[rank][2]

    def row(self, rank: Value, step: Value) -> Row:
        sequence, start, length = (self.sequences[rank][i] for i in range(3))
        position = start + step * self.stride
        source = self.code.variable(position)
        with self.code.when(self.tokens.rows > 0):
            source.value = self.tokens.data[position].to(INT64)
        ends = [step == 0, step == length - 1]
        is_first, is_last = ends[::-1] if self.plan.program.backward else ends
        return Row(rank, sequence, position, source.value, is_first, is_last, step & 1)

    def address(self, slot: Slot, row: Row, writing: bool = False) -> Pointer:
        buffer = slot.buffer
        if buffer.rows is Rows.TEMPORARY:
            return self._plane(self.plan.temporaries.index(buffer), row)
        if buffer.rows is Rows.STATE:
            # Steps take turns with two planes, since the old state is read until the step is over.
            planes = len(self.plan.temporaries) + 2 * self.plan.program.states.index(buffer)
            between = self._plane((row.parity ^ int(writing)) + planes, row)
            if writing:
                return between.unless(row.is_last, self.results[buffer][row.sequence])
            return between.unless(row.is_first, self.reads[buffer][row.sequence])
        rows: dict[Rows, Value | int] = {
            Rows.INPUT: row.source,
            Rows.POSITION: row.position,
            Rows.SEQUENCE: row.sequence,
            Rows.SHARED: 0,
            Rows.TOTAL: self.code.part,
        }
        array = self.results[buffer] if buffer in self.results else self.reads[buffer]
        return array[rows[buffer.rows]] + self.width(buffer.width) * slot.place

    def _plane(self, index: Value | int, row: Row) -> Pointer:
        return self.planes[index] + row.rank * self.planes.columns
