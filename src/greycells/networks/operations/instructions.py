"""What a frame is computed with: arithmetic and products, which read through index maps.

A frame's numbers lie in one memory of the shape (addresses, batch). An index map is an array of
addresses, so it stands for any transposing, slicing, padding, joining or broadcasting.
"""

from itertools import accumulate
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from greycells.backends.protocol import Array, Backend, Indices
from greycells.forking import cached_property
from greycells.graph.cell import MAX_ARGUMENTS, MAX_NODES
from greycells.graph.evaluation import evaluate
from greycells.graph.node import Node, ordered
from greycells.networks.operations.base import Name, Operation
from greycells.networks.operations.elementwise import Elementwise, Term, argument, backward_rule
from greycells.storage.structs import Size, Struct, require

MAX_INSTRUCTIONS = 16_384

Matrices = dict[str, Array]  # each (groups, columns, depth)


class Map(Struct, frozen=True, eq=False, dict=True, tag_field="op", tag=True):
    """Arithmetic on (arguments, depth, size) operands, and then its sum or maximum in depth."""

    operands: np.ndarray
    terms: Annotated[tuple[Term, ...], Meta(min_length=1, max_length=MAX_NODES)]
    reduction: Literal["sum", "max"] = "sum"

    @property
    def size(self) -> int:
        return int(self.operands.shape[2])

    @cached_property
    def nodes(self) -> list[Node]:
        """The last is the result. A load's detail is an argument's place."""
        require(len(self.operands) <= MAX_ARGUMENTS, "Arithmetic has too many arguments.")
        arguments = list(map(argument, range(len(self.operands))))
        return ordered([Elementwise(self.terms).expression(arguments)])

    def _values(self, operands: Array) -> Array:
        values = evaluate(self.nodes, operands.__getitem__)[self.nodes[-1]]
        return np.broadcast_to(values, operands.shape[1:])

    def forward(self, backend: Backend, memory: Array, matrices: Matrices) -> Array:
        values = self._values(memory[self.operands])
        result: Array = values.sum(axis=0) if self.reduction == "sum" else values.max(axis=0)
        return result

    def backward(
        self,
        backend: Backend,
        memory: Array,
        matrices: Matrices,
        gradient: Array,
        d_matrices: Matrices,
    ) -> Array:
        """The gradient of each operand. At a tie for the maximum, all share it."""
        values = self._values(operands := memory[self.operands])
        if self.reduction == "max":
            is_largest = values == values.max(axis=0)
            gradient = gradient * is_largest / is_largest.sum(axis=0).clip(1)
        rule = backward_rule(self.terms, (True,) * len(operands))
        loads = [*rule.computed, gradient, values, *operands]
        found = evaluate(ordered(rule.formula.results), loads.__getitem__)
        shares = np.zeros_like(operands)
        shares[rule.unchanged] = gradient
        for place, node in zip(rule.computed, rule.formula.results, strict=True):
            shares[place] = found[node]
        # The root of a silent frequency has no finite slope, which must not spoil the others.
        return np.nan_to_num(shares, copy=False, posinf=0, neginf=0)


class Product(Struct, frozen=True, eq=False, tag_field="op", tag=True):
    """(groups, rows, depth) operands times a learned matrix for each group, which many may share.

    The result is (groups, rows, columns).
    """

    operands: np.ndarray
    matrix: Name
    columns: Size

    @property
    def size(self) -> int:
        return int(self.operands[..., 0].size) * self.columns

    @property
    def matrix_shape(self) -> tuple[int, int, int]:
        return len(self.operands), self.columns, self.operands.shape[2]

    def forward(self, backend: Backend, memory: Array, matrices: Matrices) -> Array:
        product = _products(backend, matrices[self.matrix], self._by_depth(memory))
        product = product.reshape(*self.matrix_shape[:2], -1, memory.shape[1])
        result: Array = product.swapaxes(1, 2).reshape(self.size, -1)
        return result

    def backward(
        self,
        backend: Backend,
        memory: Array,
        matrices: Matrices,
        gradient: Array,
        d_matrices: Matrices,
    ) -> Array:
        groups, rows, depth = self.operands.shape
        gradient = gradient.reshape(groups, rows, self.columns, -1).swapaxes(1, 2)
        gradient = gradient.reshape(groups, self.columns, -1)
        d_matrices[self.matrix] += _products(backend, gradient, self._by_depth(memory).mT)
        shares = _products(backend, gradient.mT, matrices[self.matrix]).mT
        return shares.reshape(groups, depth, rows, -1).swapaxes(1, 2)

    def _by_depth(self, memory: Array) -> Array:
        """(groups, depth, rows * batch)"""
        groups, _, depth = self.operands.shape
        return memory[self.operands.swapaxes(1, 2)].reshape(groups, depth, -1)


def _products(backend: Backend, lefts: Array, rights: Array) -> Array:
    """One for each group. NumPy's own would start threads that the user did not allow."""
    pairs = zip(*(np.ascontiguousarray(x, backend.dtype) for x in (lefts, rights)), strict=True)
    return np.stack([backend.matmul(left, right) for left, right in pairs])


Instruction = Map | Product


class FrameProgram(Operation, frozen=True):
    """Its memory holds, in this order, all that the fields name and each instruction's result.

    constants: numbers that are not learned; the first is zero
    vectors:   the size of each learned vector
    carried:   the size of each state, which starts as zeros
    results:   the addresses of the step's output, and then of each state's next value
    """

    name: Name
    constants: np.ndarray
    vectors: dict[Name, Size]
    input_size: Size
    carried: dict[Name, Size]
    instructions: Annotated[tuple[Instruction, ...], Meta(max_length=MAX_INSTRUCTIONS)]
    results: np.ndarray

    @cached_property
    def input_start(self) -> int:
        return len(self.constants) + sum(self.vectors.values())

    @property
    def state_start(self) -> int:
        return self.input_start + self.input_size

    @cached_property
    def starts(self) -> list[int]:
        """Of each instruction's result; and last, the memory's size."""
        first = self.state_start + sum(self.carried.values())
        return list(accumulate([first, *(each.size for each in self.instructions)]))

    @cached_property
    def output_size(self) -> int:
        return len(self.results) - sum(self.carried.values())

    @cached_property
    def matrix_shapes(self) -> dict[str, tuple[int, int, int]]:
        return {i.matrix: i.matrix_shape for i in self.instructions if isinstance(i, Product)}


def add_at(memory: Array, addresses: Indices, values: Array) -> None:
    """memory[addresses] += values, where an address may come many times."""
    batch = memory.shape[1]
    places = addresses.reshape(-1, 1).astype(np.int64) * batch + np.arange(batch)
    np.add.at(memory.reshape(-1), places.ravel(), values.ravel())
