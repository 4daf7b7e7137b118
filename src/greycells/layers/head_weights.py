"""The weights of a cell with heads: as users name them, and as its programs read them."""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate
from math import prod

from greycells.backends.arrays import add, contiguous, zeros
from greycells.backends.protocol import Array, HeadScan, Packed
from greycells.backends.sequences import Sequences
from greycells.graph.cell import Cell
from greycells.graph.heads.differentiation import differentiate, gradient_of
from greycells.graph.heads.lowering import Columns, HeadStep, Programs, Weight, head_step
from greycells.graph.heads.program import HeadBuffer, HeadProgram
from greycells.graph.lowering import Extras
from greycells.graph.program import Rows
from greycells.layers.parameters import CACHE_LINE, Parameter, Parameters, given, uniform

Arrays = dict[HeadBuffer, Array]

_ONE_STEP = Sequences.equal(1, 1)


@lru_cache(maxsize=512)
def _programs(step: HeadStep, extras: Extras) -> Programs:
    return step.programs(extras)


class HeadWeights:
    """Of one layer and direction. Those that meet the input are multiplied as one matrix."""

    def __init__(
        self,
        parameters: Parameters,
        name: str,
        cell: Cell,
        input_size: int,
        hidden_size: int,
        heads: int,
    ) -> None:
        self.parameters, self.name, self.heads = parameters, name, heads
        self.step = step = head_step(cell, input_size, hidden_size, heads)
        self.state_widths = list(map(self.columns, step.states))
        self.output_width = self.columns(step.output)
        self.weights = {key: self._declare(key, w, cell) for key, w in step.weights.items()}

        # Those that fill whole cache lines come first, so that they start on one.
        products = sorted(step.projections, key=lambda buffer: buffer.size % CACHE_LINE > 0)
        ends = list(accumulate(map(self.columns, products), initial=0))
        self.product_columns = dict(zip(products, map(slice, ends, ends[1:]), strict=True))
        self.product_width = ends[-1]

    def columns(self, buffer: HeadBuffer) -> int:
        return buffer.columns(self.heads)

    def _declare(self, key: str, weight: Weight, cell: Cell) -> Parameter:
        name, heads = f"{self.name}.{key}", 1 if weight.shared else self.heads
        init = cell.inits.get(key)
        pieces = {name: given(name, init, heads) if init else uniform(weight.low, weight.high)}
        rows, *rest = heads * weight.shape[0], *weight.shape[1:]
        matrix, vector = self.parameters.matrix, self.parameters.vector
        match weight.kind:
            case "linear":
                return matrix(pieces, rows, rest[0], trainable=weight.trainable)
            case "conv":
                return matrix(pieces, rows, prod(rest), layout=((rows, *rest[::-1]), (0, 2, 1)))
            case "depthwise":
                return vector(pieces, rows * prod(rest), ((*rest[::-1], rows), (2, 1, 0)))
        layout = ((rows, *rest), (0, 1)) if rest else None
        return vector(pieces, rows * prod(rest), layout, weight.trainable)

    def new_array(self, buffer: HeadBuffer, sequences: Sequences) -> Array:
        """For a program to store in, or to add to."""
        backend, columns = self.parameters.backend, self.columns(buffer)
        if buffer.rows is Rows.TOTAL:
            # Threads write to these at every step, so their rows lie well apart.
            spaced = (columns // CACHE_LINE + 3) * CACHE_LINE
            return zeros(backend, backend.threads, spaced)[:, :columns]
        rows = sequences.batch if buffer.rows is Rows.STATE else sequences.positions
        return zeros(backend, rows, columns) if buffer.shared else backend.empty(rows, columns)

    def _run_once(self, program: HeadProgram, reads: Arrays) -> Arrays:
        writes = {buffer: self.new_array(buffer, _ONE_STEP) for buffer, _ in program.stores}
        if writes:
            job = HeadScan(program, self.heads, _ONE_STEP, reads, writes)
            self.parameters.backend.scan_heads(job)
        return writes

    def _part(self, flat: Array, columns: Columns) -> Array:
        return self.weights[columns.weight].of(flat)[:, columns.start : columns.stop]

    def program(self, extras: Extras) -> HeadProgram:
        return _programs(self.step, extras).step

    def weight_arrays(self, extras: Extras) -> Arrays:
        """A row for each buffer of weights, or of what follows from them alone."""

        def compute() -> Arrays:
            backend, values = self.parameters.backend, self.parameters.values
            arrays = {
                buffer: contiguous(backend, self._part(values, columns)).reshape(1, -1)
                for buffer, columns in self.step.parts.items()
            }
            found = self._run_once(_programs(self.step, extras).once, arrays)
            return arrays | {b._replace(rows=Rows.SHARED): row for b, row in found.items()}

        return self.parameters.derived((self.name, extras), compute)

    def input_weights(self) -> Array:
        """(products, input_size)"""

        def compute() -> Array:
            backend = self.parameters.backend
            whole = zeros(backend, self.product_width, self.step.input.size)
            for block, weight, _ in self._input_blocks(whole, self.parameters.values):
                backend.apply(add, block, weight)
            return whole

        return self.parameters.derived((self.name, "input weights"), compute)

    def _input_blocks(self, whole: Array, flat: Array) -> list[tuple[Array, Array, bool]]:
        """Each block of the input's matrix, its place among the weights, and whether it learns."""
        blocks = []
        for buffer, rows in self.product_columns.items():
            for columns, first in self.step.projections[buffer]:
                part, is_learned = self._part(flat, columns), self.weights[columns.weight].trainable
                blocks.append((whole[rows, first : first + part.shape[1]], part, is_learned))
        return blocks

    def packed(self, transposed: bool) -> Packed:
        def pack() -> Packed:
            weights = self.input_weights()
            return self.parameters.backend.pack(weights if transposed else weights.T)

        return self.parameters.derived((self.name, "packed", transposed), pack)

    def add_input_gradient(self, gradients: Array, d_whole: Array) -> None:
        """From that of `input_weights`."""
        for block, d_weight, is_learned in self._input_blocks(d_whole, gradients):
            if is_learned:
                self.parameters.backend.apply(add, d_weight, block)

    def add_gradients(self, gradients: Array, extras: Extras, reads: Arrays, found: Arrays) -> None:
        """From the totals that a backward pass `found`. `reads` is its `weight_arrays`."""
        backend, once = self.parameters.backend, _programs(self.step, extras).once

        def total(buffer: HeadBuffer, totals: Arrays) -> Array:
            row = zeros(backend, 1, self.columns(buffer))
            backend.add_rows(row, totals[gradient_of(buffer)])
            return row

        d_once = {
            gradient_of(buffer): total(buffer._replace(rows=Rows.SHARED), found)
            for buffer, _ in once.stores
            if not buffer.constant
        }
        through_once = self._run_once(differentiate(once), reads | d_once) if d_once else {}
        for totals in (found, through_once):
            for buffer, columns in self.step.parts.items():
                if gradient_of(buffer) in totals:
                    d_weight = self._part(gradients, columns)
                    backend.apply(add, d_weight, total(buffer, totals).reshape(d_weight.shape))
