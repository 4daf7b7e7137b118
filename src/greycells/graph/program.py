"""What a backend runs: one step, written as stores to buffers.

Beside constants and elementwise operations, a program's graph has these nodes:

    load      a `Slot` of a buffer
    product   each argument times its matrix, summed; its detail is a `Product`
    slot      one of the results that lie side by side in a product
    join      values side by side, as one argument of a product
    sum       the sum over a row's units; its detail is the width class
    units     the number of units in a width class
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from greycells.forking import cached_property
from greycells.graph.node import Node, ordered


class Rows(Enum):
    """Which row of a buffer a step reads or writes."""

    INPUT = "the position's row, or its token's"
    POSITION = "one row for each step of each sequence"
    SEQUENCE = "one row for each sequence"
    SHARED = "one row for all"
    TOTAL = "one row, to which every step of every sequence adds"
    STATE = "loads read what the sequence's previous step stored"
    TEMPORARY = "lives for one step"

    __hash__ = object.__hash__  # Enum's own is slow, and buffers are looked up on every call


class Buffer(NamedTuple):
    """A two-dimensional array. A row holds `slots` values of one width class, side by side.

    A `width` of None means one number per slot, which every unit shares.
    """

    name: str
    rows: Rows
    width: int | None
    slots: int = 1

    def slot(self, index: int = 0) -> Slot:
        return Slot(self, index)

    def load(self) -> Node:
        return self.slot().load()

    def columns(self, sizes: Sequence[int]) -> int:
        return self.slots * (1 if self.width is None else sizes[self.width])


class Slot(NamedTuple):
    buffer: Buffer
    place: int

    def load(self) -> Node:
        return Node("load", detail=self)


class Matrix(NamedTuple):
    """A fused linear's columns that meet one argument; `transposed` in the backward pass."""

    fused: int
    argument: int
    transposed: bool = False


class Product(NamedTuple):
    """One matrix for each argument, and a result of `slots` values of the class `width`."""

    matrices: tuple[Matrix, ...]
    width: int
    slots: int


Store = tuple[Slot, Node]


@dataclass(frozen=True, eq=False)
class Program:
    """The stores of one step, run from the first step on or, if `backward`, from the last."""

    stores: tuple[Store, ...]
    backward: bool = False

    def in_order(self, steps: int) -> range:
        """The steps, in the order in which they run."""
        return range(steps - 1, -1, -1) if self.backward else range(steps)

    @cached_property
    def nodes(self) -> list[Node]:
        return ordered(node for _, node in self.stores)

    @cached_property
    def written(self) -> list[Buffer]:
        """The buffers that get a row for each position, and the totals."""
        buffers = dict.fromkeys(slot.buffer for slot, _ in self.stores)
        return [buffer for buffer in buffers if buffer.rows in (Rows.POSITION, Rows.TOTAL)]

    @cached_property
    def states(self) -> list[Buffer]:
        return [slot.buffer for slot, _ in self.stores if slot.buffer.rows is Rows.STATE]

    @cached_property
    def matrices(self) -> list[Matrix]:
        return [m for node in self.nodes if node.op == "product" for m in node.detail.matrices]


def width_classes(nodes: Iterable[Node]) -> dict[Node, int | None]:
    """The class of each node, given in order; None for a value that all of a row's units share."""
    widths: dict[Node, int | None] = {}
    for node in nodes:
        if node.op == "load":
            widths[node] = node.detail.buffer.width
        elif node.op == "product":
            widths[node] = node.detail.width
        elif node.op == "sum":
            widths[node] = None
        else:
            widths[node] = next((widths[a] for a in node.args if widths[a] is not None), None)
    return widths


_CHEAP = frozenset({"add", "subtract", "multiply", "maximum", "minimum", "abs", "relu"})
MOST_TO_REDO = 4  # operations; beyond that, a store and a load cost less


def is_cheap(node: Node) -> bool:
    return node.op in _CHEAP or node.op == "if_positive"


def worth_storing(needed: Iterable[Node], stored: Iterable[Node]) -> list[Node]:
    """The nodes to store, beside those `stored`, so that those `needed` are cheap to recompute."""
    needed, stored = dict.fromkeys(needed), set(stored)
    nodes = ordered(needed)
    widths = width_classes(nodes)
    cost: dict[Node, float] = {}
    kept = []
    for node in nodes:
        if node in stored or not node.args:
            cost[node] = 0
        elif widths[node] is None and node.op != "sum":
            cost[node] = 0  # redone once for a whole row
        elif is_cheap(node):
            cost[node] = 1 + sum(cost[arg] for arg in node.args)
        else:
            cost[node] = float("inf")
        is_costly = node in needed and cost[node] > MOST_TO_REDO
        if is_costly or (node.op == "sum" and node not in stored):
            kept.append(node)
            cost[node] = 0
    return kept
