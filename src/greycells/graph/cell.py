"""A traced cell: the graph of one step, as the user wrote it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from linecache import getline

from greycells.forking import cached_property
from greycells.graph.node import CellError, Node, ordered
from greycells.graph.operations import ELEMENTWISE

MAX_NODES = 2_000  # the largest built-in cell has 62
MAX_ARGUMENTS = 64  # of one linear or layer_norm
MAX_SIZE = 65_536

INPUT = Node("input")
_OTHER_OPERATIONS = {"input", "state", "constant", "linear", "vector", "layer_norm", "rms_norm"}


@dataclass(frozen=True)
class Linear:
    """The detail of a `linear` node. A `size` of None is the hidden size."""

    name: str
    size: int | None
    bias: float | None


@dataclass(frozen=True)
class Vector:
    """The detail of a `vector` node, whose values start between `low` and `high`."""

    name: str
    low: float
    high: float


@dataclass(frozen=True)
class State:
    """A value carried from step to step: `start` before the first step, `new` after each."""

    name: str
    start: float
    new: Node


@dataclass(frozen=True)
class Cell:
    """One step of a recurrent network. The first state is the output."""

    name: str
    states: tuple[State, ...]
    gates: tuple[tuple[str, Node], ...]

    def __post_init__(self) -> None:
        if len(self.nodes) > MAX_NODES:
            raise CellError(
                f"The cell {self.name} has {len(self.nodes):,} operations, and the limit is "
                f"{MAX_NODES:,}. Stack several layers of a smaller cell."
            )
        for node in self.nodes:
            if node.op not in ELEMENTWISE and node.op not in _OTHER_OPERATIONS:
                raise located(
                    "Slices, concat, dropout, softmax and pool belong in a network. A cell's "
                    "p.linear reads several values, side by side.",
                    node.origin,
                )
            if len(node.args) > MAX_ARGUMENTS:
                raise CellError(
                    f"A {node.op} in the cell {self.name} reads {len(node.args):,} values, and the "
                    f"limit is {MAX_ARGUMENTS}. Use fewer, wider values."
                )
        learned = [node for node in self.nodes if node.op in ("linear", "vector")]
        uses = Counter(node.detail.name for node in learned)
        for node in reversed(learned):
            if uses[node.detail.name] > 1:
                raise located(name_used_twice(node.detail.name), node.origin)

    def __repr__(self) -> str:
        return f"<cell {self.name}>"

    def __reduce__(self) -> tuple[object, ...]:
        from greycells.graph.serialising import cell_from_json, cell_to_json

        return cell_from_json, (cell_to_json(self),)

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node of the step, each after its arguments."""
        gates = [gate for _, gate in self.gates]
        return ordered([INPUT, *self.old_states, *gates, *(state.new for state in self.states)])

    @property
    def old_states(self) -> list[Node]:
        return [Node("state", detail=index) for index in range(len(self.states))]

    def projected(self, size: int) -> Cell:
        """This cell with its output passed through one more matrix (Sak et al., 2014)."""
        output, *others = self.states
        new = Node("linear", output.new, detail=Linear("projection", size, None))
        return replace(self, states=(replace(output, new=new), *others))


def name_used_twice(name: str) -> str:
    return (
        f"The name {name!r} is used twice. Give each its own name, or keep the first result in a "
        "variable and use that again."
    )


def located(message: str, origin: tuple[str, int]) -> CellError:
    """An error that quotes the line at fault."""
    file, line = origin
    source = getline(file, line).strip()
    error = CellError(f"{file}, line {line}: {message}" + (f"\n    {source}" if source else ""))
    error.is_located = True
    return error
