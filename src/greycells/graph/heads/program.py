"""One step of one head, written as stores to buffers.

Every value has two axes, and they broadcast as NumPy's do. A vector is a row, `(1, size)`.
Beside constants and elementwise operations, the graph has these nodes:

    load        a `HeadBuffer`
    broadcast   the value, repeated to the shape that is its detail
    transpose   a row as a column, or a column as a row
    sum         along the axis that is its detail, which is left with a length of 1
    slice       the part (start, stop) of a row
    concat      rows, side by side
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from greycells.forking import cached_property
from greycells.graph.node import Node, lift, ordered, outline
from greycells.graph.operations import ELEMENTWISE
from greycells.graph.program import Rows

Shape = tuple[int, int]


class HeadBuffer(NamedTuple):
    """A two-dimensional array. A row holds a value of this shape for each head, head after head.

    If it is `shared`, a row holds one for all heads, and their stores add to it. No gradient is
    wanted of a `constant` one.
    """

    name: str
    rows: Rows
    shape: Shape
    shared: bool = False
    constant: bool = False

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def columns(self, heads: int) -> int:
        return self.size if self.shared else heads * self.size

    def load(self) -> Node:
        return Node("load", detail=self)


Store = tuple[HeadBuffer, Node]


@dataclass(frozen=True, eq=False, repr=False)
class HeadProgram:
    """The stores of one step. Each value has its buffer's shape.

    With a `forward` program, this is its backward pass, which runs from the last step to the
    first. It loads that program's states as they were before each step.
    """

    stores: tuple[Store, ...]
    forward: HeadProgram | None = None

    @cached_property
    def nodes(self) -> list[Node]:
        return ordered(node for _, node in self.stores)

    @cached_property
    def states(self) -> list[HeadBuffer]:
        return [buffer for buffer, _ in self.stores if buffer.rows is Rows.STATE]

    @cached_property
    def reads(self) -> list[HeadBuffer]:
        """The arrays that it must be given, with its states' initial values."""
        loads = [node.detail for node in self.nodes if node.op == "load"]
        loads += self.forward.reads if self.forward else []
        return [*self.states, *(b for b in dict.fromkeys(loads) if b.rows is not Rows.STATE)]

    def __repr__(self) -> str:
        buffers, nodes = zip(*self.stores, strict=True)
        return f"HeadProgram({buffers}, {outline(nodes)}, {self.forward})"


class NodeShapes(dict[Node, Shape]):
    """Each node's shape, found when it is first asked for; and the nodes that depend on shapes."""

    def __missing__(self, root: Node) -> Shape:
        for node in ordered([root], stop=self.__contains__):
            if node not in self:
                self[node] = _shape(node, [self[arg] for arg in node.args])
        return self[root]

    def is_matrix(self, node: Node) -> bool:
        return min(self[node]) > 1

    def broadcast(self, node: Node, shape: Shape) -> Node:
        return node if self[node] == shape else Node("broadcast", node, detail=shape)

    def transposed(self, node: Node) -> Node:
        if self[node] == (1, 1):
            return node
        return node.args[0] if node.op == "transpose" else Node("transpose", node)

    def part(self, row: Node, start: int, stop: int) -> Node:
        if stop - start == self[row][1]:
            return row
        if row.op == "slice":
            return self.part(row.args[0], row.detail[0] + start, row.detail[0] + stop)
        return Node("slice", row, detail=(start, stop))

    def summed(self, node: Node, shape: Shape, result: Shape) -> Node:
        """The node, broadcast to a shape, and summed along each axis that the result lacks."""
        for axis in (0, 1):
            if shape[axis] > result[axis]:
                outside, inside = self._factors(node, axis)
                total = lift(shape[axis]) if inside is None else Node("sum", inside, detail=axis)
                node = total if outside is None else outside * total
        return node

    def _factors(self, node: Node, axis: int, depth: int = 4) -> tuple[Node | None, Node | None]:
        """Those that are the same all along the axis, and so can wait for the sum; and the rest."""
        if self[node][axis] == 1:
            return node, None
        is_negation = node.op == "subtract" and node.args[0] is lift(0.0)
        if not (depth and self.is_matrix(node) and (is_negation or node.op == "multiply")):
            return None, node
        first = (lift(-1.0), None) if is_negation else self._factors(node.args[0], axis, depth - 1)
        outside, inside = map(_times, first, self._factors(node.args[1], axis, depth - 1))
        return outside, inside


def _times(a: Node | None, b: Node | None) -> Node | None:
    return b if a is None else a if b is None else a * b


def _shape(node: Node, args: list[Shape]) -> Shape:
    shape: Shape
    match node.op:
        case "load":
            shape = node.detail.shape
        case "broadcast":
            shape = node.detail
        case "transpose":
            shape = args[0][::-1]
        case "sum":
            shape = (args[0][0], 1) if node.detail else (1, args[0][1])
        case "slice":
            shape = 1, node.detail[1] - node.detail[0]
        case "concat":
            shape = 1, sum(columns for _, columns in args)
        case _:
            shape = max((s[0] for s in args), default=1), max((s[1] for s in args), default=1)
    return shape


def evaluate(nodes: Iterable[Node], load: Callable[[HeadBuffer], Any]) -> dict[Node, Any]:
    """The meaning of each node, given in order, as a (sequences, heads, rows, columns) array."""
    values: dict[Node, Any] = {}
    for node in nodes:
        args = [values[arg] for arg in node.args]
        match node.op:
            case "constant":
                values[node] = np.full((1, 1, 1, 1), node.detail)
            case "load":
                values[node] = load(node.detail)
            case "broadcast":
                values[node] = args[0] * np.ones(node.detail)
            case "transpose":
                values[node] = args[0].swapaxes(2, 3)
            case "sum":
                values[node] = args[0].sum(axis=2 + node.detail, keepdims=True)
            case "slice":
                values[node] = args[0][..., slice(*node.detail)]
            case "concat":
                ones = np.ones(np.broadcast_shapes(*(arg[..., :1].shape for arg in args)))
                values[node] = np.concatenate([arg * ones for arg in args], axis=3)
            case op:
                values[node] = ELEMENTWISE[op].meaning(*args)
    return values
