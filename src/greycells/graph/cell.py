"""A traced cell: the graph of one step, as the user wrote it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn

import numpy as np

from greycells.forking import cached_property
from greycells.graph.mistakes import located, name_used_twice
from greycells.graph.node import CellError, Node, ordered
from greycells.graph.operations import ELEMENTWISE

MAX_NODES = 2_000
MAX_ARGUMENTS = 64  # of one linear or layer_norm
MAX_SIZE = 65_536

INPUT = Node("input")
LEARNED = frozenset({"linear", "conv", "vector", "matrix"})
_OTHER_OPERATIONS = LEARNED | {
    *("input", "state", "constant", "layer_norm", "rms_norm"),
    *("slice", "concat", "column", "row", "matmul", "sum", "past"),
}

Init = Callable[[tuple[int, ...], np.random.Generator], Any]  # one head's first values


@dataclass(frozen=True)
class Linear:
    """The detail of a `linear` node. A `size` of None is the head's width."""

    name: str
    size: int | None
    bias: float | None
    shared: bool = False
    trainable: bool = True


@dataclass(frozen=True)
class Conv:
    """The detail of a `conv` node, and of the `past` node that is its state's new value.

    Both read the value and, unless the kernel is 1, that state: the latest steps, side by side.
    """

    name: str
    size: int | None
    bias: float | None
    kernel: int
    dilation: int
    groups: int | Literal["depthwise"]

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation


@dataclass(frozen=True)
class Vector:
    """The detail of a `vector` or `matrix` node, whose values start between `low` and `high`."""

    name: str
    low: float
    high: float
    shape: tuple[int | None, ...] = (None,)  # None is whatever its uses call for
    trainable: bool = True


@dataclass(frozen=True)
class State:
    """A value carried from step to step: `start` before the first step, `new` after each."""

    name: str
    start: float
    new: Node


@dataclass(frozen=True)
class Cell:
    """One step of one head. Without a `readout`, the first state is the output.

    `inits` has the first values that were given as arrays or functions, by the weights' names.
    """

    name: str
    states: tuple[State, ...]
    gates: tuple[tuple[str, Node], ...]
    readout: Node | None = None
    inits: Mapping[str, Init] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if len(self.nodes) > MAX_NODES:
            raise CellError(
                f"The cell {self.name} has {len(self.nodes):,} operations, and the limit is "
                f"{MAX_NODES:,}. Stack several layers of a smaller cell."
            )
        for node in self.nodes:
            if node.op not in ELEMENTWISE and node.op not in _OTHER_OPERATIONS:
                raise located("dropout, softmax and pool belong in a network.", node.origin)
            if len(node.args) > MAX_ARGUMENTS:
                raise CellError(
                    f"A {node.op} in the cell {self.name} reads {len(node.args):,} values, and the "
                    f"limit is {MAX_ARGUMENTS}. Use fewer, wider values."
                )
        learned = [node for node in self.nodes if node.op in LEARNED]
        uses = Counter(node.detail.name for node in learned)
        for node in reversed(learned):
            if uses[node.detail.name] > 1:
                raise located(name_used_twice(node.detail.name), node.origin)

    def __call__(self, *args: object, **options: object) -> NoReturn:
        raise CellError(
            f"The cell {self.name} cannot be called. Run it over sequences with Recurrent("
            f"{self.name}, input_size, hidden_size), or in a network with p.recurrent(name, x, "
            f"{self.name}). To share code between cells, leave @cell off the helper function."
        )

    def __repr__(self) -> str:
        return f"<cell {self.name}>"

    def __reduce__(self) -> tuple[object, ...]:
        from greycells.graph.serialising import cell_from_json, cell_to_json

        return cell_from_json, (cell_to_json(self), dict(self.inits))

    def __deepcopy__(self, memo: object) -> Cell:
        return self

    @property
    def output(self) -> Node:
        return self.states[0].new if self.readout is None else self.readout

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node of the step, each after its arguments."""
        gates = [gate for _, gate in self.gates]
        new = [state.new for state in self.states]
        return ordered([INPUT, *self.old_states, *gates, *new, self.output])

    @property
    def old_states(self) -> list[Node]:
        return [Node("state", detail=index) for index in range(len(self.states))]

    def projected(self, size: int) -> Cell:
        """This cell with its output passed through one more matrix (Sak et al., 2014)."""
        new = Node("linear", self.output, detail=Linear("projection", size, None))
        if self.readout is not None:
            return replace(self, readout=new)
        return replace(self, states=(replace(self.states[0], new=new), *self.states[1:]))
