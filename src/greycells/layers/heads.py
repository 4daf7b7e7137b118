"""A cell with heads, matrices or slices, run over a batch in one direction and back.

The batch is taken a few sequences at a time, so that the gradients of the input's products are
never held all at once.
"""

from __future__ import annotations

from copy import copy
from math import ceil
from typing import Any, NamedTuple

from greycells.backends.arrays import add, fill, zeros
from greycells.backends.protocol import Array, HeadScan
from greycells.backends.sequences import Group, Sequences
from greycells.graph.heads.differentiation import differentiate, gradient_of
from greycells.graph.heads.program import HeadProgram
from greycells.graph.program import Rows
from greycells.layers.direction import Backward, Input, Run, State, by_input_row
from greycells.layers.head_weights import Arrays, HeadWeights
from greycells.layers.parameters import CACHE_LINE

GROUP = 2**20  # products; smaller groups take less memory, but were 5% slower


class _Saved(NamedTuple):
    """What the backward pass needs of one group."""

    group: Group
    x: Input
    reads: Arrays
    states: Any


class HeadDirection(HeadWeights):
    """It is called as a `Direction` is."""

    def frozen(self) -> HeadDirection:
        """This direction with today's weights, whatever is loaded into the layer later."""
        twin = copy(self)
        twin.parameters = copy(self.parameters)
        return twin

    def forward(self, run: Run) -> None:
        """Fill in the run's outputs and final state, saving nothing."""
        for group in self._groups(run.sequences):
            self._scan(run, group, saving=False)

    def vjp(self, run: Run) -> Backward:
        """Fill in the run's outputs and final state, and return the backward pass."""
        backend, step = self.parameters.backend, self.step
        saved = [self._scan(run, group, saving=True) for group in self._groups(run.sequences)]
        program, weights = differentiate(self.program(run.extras)), self.weight_arrays(run.extras)
        # Packed now, so that the backward pass is true to this one even if the weights change.
        to_input = self.packed(transposed=True) if run.to_input and self.product_width else None

        def backward(
            d_outputs: Array, d_final: State, gradients: Array | None, d_rows: Array | None
        ) -> tuple[Array, State]:
            loads = dict(zip(map(gradient_of, step.states), d_final, strict=True))
            loads[gradient_of(step.output)] = d_outputs
            kept = (buffer for buffer, _ in program.stores if buffer.rows is not Rows.POSITION)
            found = {buffer: self.new_array(buffer, run.sequences) for buffer in kept}
            rows, width = run.x.rows.shape
            if d_rows is None:
                d_rows = zeros(backend, rows if run.to_input else 0, width)
            d_weights = None
            for own in saved:
                d_products, direct = self._scan_back(program, own, loads, found)
                d_x = d_rows[own.group.positions] if own.x.tokens is None else d_rows
                for gradient in direct if run.to_input else ():
                    backend.apply(add, d_x, gradient)
                if to_input is not None:
                    backend.matmul(d_products, to_input, add=d_x, out=d_x)
                if gradients is not None and self.product_width:
                    d_weights = backend.matmul(d_products.T, own.x.rows, d_weights, d_weights)
                del d_products, direct  # so that the next group can have their memory
            if gradients is not None:
                self.add_gradients(gradients, run.extras, weights, found)
                if d_weights is not None:
                    self.add_input_gradient(gradients, d_weights)
            return d_rows, [found[gradient_of(state)] for state in step.states]

        return backward

    def _groups(self, sequences: Sequences) -> list[Group]:
        """About equal ones, each with a multiple of two sequences for every thread."""
        fewest = 2 * self.parameters.backend.threads
        count = max(1, ceil(sequences.positions * self.product_width / GROUP))
        return sequences.groups(fewest * ceil(sequences.batch / count / fewest))

    def _scan(self, run: Run, group: Group, saving: bool) -> _Saved:
        backend, step, program = self.parameters.backend, self.step, self.program(run.extras)
        rows, tokens = run.x
        x = Input(rows[group.positions]) if tokens is None else Input(rows, tokens[group.positions])

        def by_position(array: Array) -> Array:
            return array if x.tokens is None else backend.take_rows(array, x.tokens)

        reads = _of_group(group, {**run.masks, **dict(zip(step.states, run.initial, strict=True))})
        reads |= self.weight_arrays(run.extras)
        if direct := {step.input, step.input_slice}.intersection(program.reads):
            reads |= dict.fromkeys(direct, by_position(x.rows))
        if self.product_width:
            products = self._products(len(x.rows))
            products = by_position(backend.matmul(x.rows, self.packed(False), out=products))
            reads |= {b: products[:, columns] for b, columns in self.product_columns.items()}
        writes = {step.output: run.outputs, **run.traces}
        writes.update(zip(step.states, run.final, strict=True))
        job = HeadScan(program, self.heads, group.sequences, reads, _of_group(group, writes))
        return _Saved(group, x, reads, backend.scan_heads(job, saving))

    def _scan_back(
        self, program: HeadProgram, saved: _Saved, loads: Arrays, found: Arrays
    ) -> tuple[Array, list[Array]]:
        """The gradients of the products, and of the input where the cell reads it directly."""
        backend, (group, x, reads, states) = self.parameters.backend, saved
        writes, d_products = _of_group(group, found), self._products(group.sequences.positions)
        for buffer, columns in self.product_columns.items():
            writes[gradient_of(buffer)] = d_products[:, columns]
            if buffer.shared or buffer not in program.reads:
                backend.apply(fill, d_products[:, columns], 0.0)
        direct = {
            b: self.new_array(b, group.sequences) for b, _ in program.stores if b not in writes
        }
        reads, writes = reads | _of_group(group, loads), writes | direct
        backend.scan_heads(HeadScan(program, self.heads, group.sequences, reads, writes, states))
        d_direct = [by_input_row(backend, gradient, x) for gradient in direct.values()]
        return by_input_row(backend, d_products, x), d_direct

    def _products(self, rows: int) -> Array:
        """Rows an odd number of cache lines apart, so that they use all of the cache's sets."""
        lines = -(-self.product_width // CACHE_LINE) | 1
        return self.parameters.backend.empty(rows, lines * CACHE_LINE)[:, : self.product_width]


def _of_group(group: Group, arrays: Arrays) -> Arrays:
    rows = {Rows.POSITION: group.positions, Rows.SEQUENCE: group.rows, Rows.STATE: group.rows}
    return {buffer: array[rows.get(buffer.rows, slice(None))] for buffer, array in arrays.items()}
