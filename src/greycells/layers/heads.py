"""A cell with heads, matrices or slices, run over a batch in one direction and back."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import Any

from greycells.backends.arrays import add, contiguous, fill, zeros
from greycells.backends.protocol import Array, HeadScan, Packed
from greycells.backends.sequences import Sequences
from greycells.graph.cell import Cell
from greycells.graph.heads.differentiation import differentiate, gradient_of
from greycells.graph.heads.lowering import Columns, HeadStep, Programs, Weight, head_step
from greycells.graph.heads.program import HeadBuffer, HeadProgram
from greycells.graph.lowering import Extras
from greycells.graph.program import Rows
from greycells.layers.direction import Backward, Run, State, by_input_row
from greycells.layers.parameters import CACHE_LINE, Parameter, Parameters, given, uniform

Arrays = dict[HeadBuffer, Array]

_ONE_STEP = Sequences.equal(1, 1)
_backward = lru_cache(maxsize=512)(differentiate)


@lru_cache(maxsize=512)
def _programs(step: HeadStep, extras: Extras) -> Programs:
    return step.programs(extras)


class HeadDirection:
    """Called as a `Direction` is. All the products of the input are done as one, side by side."""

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
        self._product_width = ends[-1]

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

    def frozen(self) -> HeadDirection:
        """This direction with today's weights, whatever is loaded into the layer later."""
        twin = copy(self)
        twin.parameters = copy(self.parameters)
        return twin

    def forward(self, run: Run) -> None:
        """Fill in the run's outputs and final state, saving nothing."""
        self._scan(run, saving=False)

    def vjp(self, run: Run) -> Backward:
        """Fill in the run's outputs and final state, and return the backward pass."""
        backend, step = self.parameters.backend, self.step
        programs, (reads, saved) = _programs(step, run.extras), self._scan(run, saving=True)
        program, to_input = _backward(programs.step), run.to_input and self._packed(transposed=True)

        def backward(
            d_outputs: Array, d_final: State, gradients: Array | None, d_rows: Array | None
        ) -> tuple[Array, State]:
            loads = reads | dict(zip(map(gradient_of, step.states), d_final, strict=True))
            loads[gradient_of(step.output)] = d_outputs
            d_products = self._rows(run.sequences.positions, self._product_width)
            places = {}
            for buffer, columns in self.product_columns.items():
                places[gradient_of(buffer)] = d_products[:, columns]
                if buffer.shared or buffer not in program.reads:
                    backend.apply(fill, d_products[:, columns], 0.0)
            found = self._run(program, run.sequences, loads, places, saved)
            if gradients is not None:
                self._add_to_weights(gradients, programs.once, reads, found)

            d_products = by_input_row(backend, d_products, run.x)
            if gradients is not None and self._product_width:
                self._add_to_input_weights(gradients, backend.matmul(d_products.T, run.x.rows))
            for buffer in (step.input, step.input_slice) if run.to_input else ():
                if gradient_of(buffer) in found:
                    direct = by_input_row(backend, found[gradient_of(buffer)], run.x)
                    if d_rows is None:
                        d_rows = direct
                    else:
                        backend.apply(add, d_rows, direct)
            if run.to_input and self._product_width:
                d_rows = backend.matmul(d_products, to_input, add=d_rows, out=d_rows)
            if d_rows is None:
                rows, width = run.x.rows.shape
                d_rows = zeros(backend, rows if run.to_input else 0, width)
            return d_rows, [found[gradient_of(state)] for state in step.states]

        return backward

    def _scan(self, run: Run, saving: bool) -> tuple[Arrays, Any]:
        """Returns what the program read, and what the backend saved."""
        backend, step, (rows, tokens) = self.parameters.backend, self.step, run.x
        program = _programs(step, run.extras).step
        reads = {**run.masks, **self.weight_arrays(run.extras)}
        reads.update(zip(step.states, run.initial, strict=True))
        if direct := [
            buffer for buffer in (step.input, step.input_slice) if buffer in program.reads
        ]:
            x = rows if tokens is None else backend.take_rows(rows, tokens)
            reads |= dict.fromkeys(direct, x)
        if self._product_width:
            products = self._rows(len(rows), self._product_width)
            backend.matmul(rows, self._packed(transposed=False), out=products)
            products = products if tokens is None else backend.take_rows(products, tokens)
            reads |= {b: products[:, columns] for b, columns in self.product_columns.items()}
        writes = {step.output: run.outputs, **run.traces}
        writes.update(zip(step.states, run.final, strict=True))
        job = HeadScan(program, self.heads, run.sequences, reads, writes)
        return reads, backend.scan_heads(job, saving)

    def _run(
        self,
        program: HeadProgram,
        sequences: Sequences,
        reads: Arrays,
        places: Mapping[HeadBuffer, Array] = {},
        saved: Any = None,
    ) -> Arrays:
        """Returns all that the program stores, in new arrays but for those that have `places`."""
        backend, writes = self.parameters.backend, {}
        for buffer, _ in program.stores:
            if buffer in places:
                writes[buffer] = places[buffer]
            elif buffer.rows is Rows.TOTAL:
                # Threads write to these at every step, so their rows lie well apart.
                columns = self.columns(buffer)
                spaced = (columns // CACHE_LINE + 3) * CACHE_LINE
                writes[buffer] = zeros(backend, backend.threads, spaced)[:, :columns]
            else:
                rows = sequences.batch if buffer.rows is Rows.STATE else sequences.positions
                shape = rows, self.columns(buffer)
                writes[buffer] = zeros(backend, *shape) if buffer.shared else backend.empty(*shape)
        if writes:
            backend.scan_heads(HeadScan(program, self.heads, sequences, reads, writes, saved))
        return writes

    def _rows(self, rows: int, columns: int) -> Array:
        """Rows an odd number of cache lines apart, so that they use all of the cache's sets."""
        lines = -(-columns // CACHE_LINE) | 1
        return self.parameters.backend.empty(rows, lines * CACHE_LINE)[:, :columns]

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
            found = self._run(_programs(self.step, extras).once, _ONE_STEP, arrays)
            return arrays | {b._replace(rows=Rows.SHARED): row for b, row in found.items()}

        return self.parameters.derived((self.name, extras), compute)

    def input_weights(self) -> Array:
        """(products, input_size)"""

        def compute() -> Array:
            backend = self.parameters.backend
            whole = zeros(backend, self._product_width, self.step.input.size)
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

    def _packed(self, transposed: bool) -> Packed:
        def pack() -> Packed:
            weights = self.input_weights()
            return self.parameters.backend.pack(weights if transposed else weights.T)

        return self._product_width and self.parameters.derived(
            (self.name, "packed", transposed), pack
        )

    def _add_to_input_weights(self, gradients: Array, d_whole: Array) -> None:
        for block, d_weight, is_learned in self._input_blocks(d_whole, gradients):
            if is_learned:
                self.parameters.backend.apply(add, d_weight, block)

    def _add_to_weights(
        self, gradients: Array, once: HeadProgram, reads: Arrays, found: Arrays
    ) -> None:
        backend = self.parameters.backend

        def total(buffer: HeadBuffer, totals: Arrays) -> Array:
            row = zeros(backend, 1, self.columns(buffer))
            backend.add_rows(row, totals[gradient_of(buffer)])
            return row

        d_once = {
            gradient_of(buffer): total(buffer._replace(rows=Rows.SHARED), found)
            for buffer, _ in once.stores
            if not buffer.constant
        }
        through_once = self._run(_backward(once), _ONE_STEP, reads | d_once) if d_once else {}
        for totals in (found, through_once):
            for buffer, columns in self.step.parts.items():
                if gradient_of(buffer) in totals:
                    d_weight = self._part(gradients, columns)
                    backend.apply(add, d_weight, total(buffer, totals).reshape(d_weight.shape))
