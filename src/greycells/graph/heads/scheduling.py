"""Split a head's step into loops, with as few passes over its matrices as the equations allow.

A pass over a matrix ends where a sum of it is needed. Between two passes come the short loops over
vectors, whose results are kept in temporaries. A later pass that needs a matrix computes it again
from the state, unless that takes more than a few operations.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from greycells.graph.heads.program import HeadBuffer, HeadProgram, NodeShapes, Shape, Store
from greycells.graph.node import Node, ordered, substitute
from greycells.graph.program import MOST_TO_REDO, Rows, is_cheap

_Time = tuple[int, int]  # how many passes come before, and then how many loops over vectors
_PASS = 2**30  # the second number of a pass itself


class Loop(NamedTuple):
    """Stores of one shape, in which a column counts as a row: (destination, value).

    A destination is a view. A value is elementwise arithmetic on views, or the `sum` of that.
    """

    shape: Shape
    stores: list[tuple[Node, Node]]


def view(node: Node) -> tuple[HeadBuffer, int] | None:
    """The buffer and offset of a value that lies in memory: a load, sliced or transposed."""
    offset = 0
    while node.op in ("slice", "transpose"):
        offset += node.detail[0] if node.op == "slice" else 0
        node = node.args[0]
    return (node.detail, offset) if node.op == "load" else None


def following(state: HeadBuffer) -> HeadBuffer:
    """Where a state's new value goes. It is stored last, so this may be the old one's memory."""
    return state._replace(name=f"new {state.name}")


class Schedule:
    """The `loops` that do the stores, and that leave each of the `kept` nodes in a temporary."""

    def __init__(self, stores: Iterable[Store], kept: Iterable[Node] = (), name: str = "") -> None:
        stores, kept = list(stores), list(kept)
        self.shapes, self._name = NodeShapes(), name
        self.temporaries: list[HeadBuffer] = []
        self.homes: dict[Node, Node] = {}  # the load that gives a node, once it has been stored
        self._time: dict[Node, _Time] = {}  # of the first loop that can evaluate it
        self._stored: dict[Node, _Time] = {}  # of the first that can load it
        self._constants: set[Node] = set()
        self._cost: dict[Node, float] = defaultdict(int)  # of computing a matrix again
        self._loops: dict[tuple[_Time, Shape], list[tuple[Node, Node]]] = defaultdict(list)

        for node in ordered([*(node for _, node in stores), *kept]):
            self._place(node)
        for node in kept:
            self._keep(node)
        for buffer, node in stores:
            if buffer.rows is not Rows.STATE:
                self._put(buffer.load(), node)
        self._put_states([store for store in stores if store[0].rows is Rows.STATE])
        self.loops = [self._loop(*key) for key in sorted(self._loops)]

    def _extent(self, node: Node) -> Shape:
        rows, columns = self.shapes[node]
        return (rows, columns) if self.shapes.is_matrix(node) else (1, rows * columns)

    def _place(self, node: Node) -> None:
        args, time = node.args, self._time
        if node.op == "sum":
            self.homes[node] = self._temporary(node)
            self._loops[time[args[0]], self._extent(args[0])].append((self.homes[node], node))
            time[node] = self._stored[node] = _after(time[args[0]])
        elif node.op == "concat":
            self.homes[node] = home = self._temporary(node)
            start, times = 0, []
            for arg in args:
                stop = start + self.shapes[arg][1]
                times.append(self._put(self.shapes.part(home, start, stop), arg))
                start = stop
            time[node] = self._stored[node] = max(times)
        elif node.op == "slice":
            time[node] = self._stored[node] = self._keep(args[0])
        else:
            if self.shapes[node] == (1, 1) and node.op != "load" and self._constants >= {*args}:
                self._constants.add(node)
            extent = self._extent(node)
            times = [time[a] if self._extent(a) == extent else self._read(a) for a in args]
            time[node] = max(times, default=(0, 0))
            if self.shapes.is_matrix(node):
                time[node] = time[node][0], _PASS
            for arg in args:
                self._carry(arg, time[node])
            if args and self.shapes.is_matrix(node):
                own = 1 if is_cheap(node) or node.op == "broadcast" else math.inf
                self._cost[node] = own + sum(self._cost[arg] for arg in args)

    def _carry(self, node: Node, time: _Time) -> None:
        """See that a loop at this time can have the node."""
        is_redone = self.shapes.is_matrix(node) and self._cost[node] <= MOST_TO_REDO
        if self._time[node] < time and not is_redone:
            self._read(node)
            self._cost[node] = 0

    def _read(self, node: Node) -> _Time:
        """From when on other loops can load the node."""
        return (0, 0) if node in self._constants else self._keep(node)

    def _keep(self, node: Node) -> _Time:
        while node.op == "transpose":
            node = node.args[0]
        if node.op == "load":
            return 0, 0
        if node not in self._stored:
            self.homes[node] = self._temporary(node)
            self._stored[node] = self._put(self.homes[node], node)
        return self._stored[node]

    def _temporary(self, node: Node) -> Node:
        name = f"{self._name}temporary {len(self.temporaries)}"
        self.temporaries.append(HeadBuffer(name, Rows.TEMPORARY, self.shapes[node]))
        return self.temporaries[-1].load()

    def _put(self, destination: Node, node: Node, time: _Time | None = None) -> _Time:
        time = time or self._time.get(node, (0, 0))
        self._loops[time, self._extent(node)].append((destination, node))
        return _after(time)

    def _put_states(self, stores: list[Store]) -> None:
        """A matrix is stored in the last pass over its shape, and a vector after all else."""
        matrices = [(b, node) for b, node in stores if self.shapes.is_matrix(node)]
        passes = [*self._loops, *((self._time[node], b.shape) for b, node in matrices)]
        for buffer, node in matrices:
            last = max(time for time, shape in passes if shape == buffer.shape)
            self._carry(node, last)
            self._put(following(buffer).load(), node, last)
        for buffer, node in stores:
            if not self.shapes.is_matrix(node):
                self._put(waiting := self._temporary(node), node)
                self._put(following(buffer).load(), waiting, (_PASS, 0))

    def _loop(self, time: _Time, shape: Shape) -> Loop:
        earlier = {node: home for node, home in self.homes.items() if self._stored[node] <= time}
        destinations, nodes = zip(*self._loops[time, shape], strict=True)
        return Loop(shape, list(zip(destinations, substitute(nodes, earlier), strict=True)))


def _after(time: _Time) -> _Time:
    return (time[0] + 1, 0) if time[1] == _PASS else (time[0], time[1] + 1)


@dataclass(frozen=True)
class Recomputation:
    """A backward step, and the forward step that leaves it the vectors and states that it reads."""

    forward: Schedule
    backward: Schedule


def schedule_backward(program: HeadProgram) -> Recomputation:
    assert program.forward
    shapes, roots = NodeShapes(), [node for _, node in program.stores]
    states = [store for store in program.forward.stores if store[0].rows is Rows.STATE]
    known = {node: following(buffer).load() for buffer, node in states if node.args}
    loaded = set[Node]()
    for node in program.forward.nodes:
        if node.op == "load" or loaded.intersection(node.args):
            loaded.add(node)
    vectors = {
        node
        for node in loaded
        if node.op not in ("load", "slice", "transpose") and not shapes.is_matrix(node)
    } - known.keys()
    needed = [
        node for node in ordered(roots, stop={*vectors, *known}.__contains__) if node in vectors
    ]
    forward = Schedule(states, needed)
    roots = substitute(roots, known | {node: forward.homes[node] for node in needed})
    stores = zip((buffer for buffer, _ in program.stores), roots, strict=True)
    return Recomputation(forward, Schedule(stores, name="backward "))
