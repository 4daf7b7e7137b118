"""Work out which of a cell's values must be equally wide, and then how wide."""

from greycells.graph.cell import INPUT, Cell, located
from greycells.graph.node import Node

Size = int | str  # a number of units, or "input_size" or "hidden_size"


class Widths:
    """Sorts a cell's values into numbered classes of equal width.

    Programs speak only of classes, so one kernel serves a cell at every size.
    """

    def __init__(self, cell: Cell) -> None:
        self._parent: dict[Node | Size, Node | Size] = {}
        self._agreements: list[tuple[Size, Size, Node]] = []
        self._uniform: set[Node] = set()  # constants, which fit any width
        self._cell = cell
        for node in cell.nodes:
            self._place(node)
        for old, state in zip(cell.old_states, cell.states, strict=True):
            self._join(old, state.new, state.new)
        for node in cell.nodes:
            if isinstance(self._root(node), Node):
                self._join(node, "hidden_size", node)
        self._classes = list(dict.fromkeys(map(self._root, cell.nodes)))
        self._check({})

    def of(self, node: Node) -> int:
        """The node's class."""
        return self._classes.index(self._root(node))

    def resolve(self, input_size: int, hidden_size: int) -> tuple[int, ...]:
        """The number of units in each class."""
        sizes: dict[Node | Size, int] = {"input_size": input_size, "hidden_size": hidden_size}
        self._check(sizes)
        return tuple(size if isinstance(size, int) else sizes[size] for size in self._classes)

    def _place(self, node: Node) -> None:
        if node.op in ("linear", "layer_norm", "rms_norm") and self._uniform.intersection(
            node.args
        ):
            raise located(f"{node.op} got a constant, which has no width.", node.origin)
        if node is INPUT:
            self._join(node, "input_size", node)
        elif node.op == "linear":
            self._join(node, node.detail.size or "hidden_size", node)
        elif node.op == "layer_norm":
            self._join(node, node.args[node.detail], node)
        elif node.op not in ("state", "vector") and self._uniform.issuperset(node.args):
            self._uniform.add(node)
        else:
            for arg in node.args:
                self._join(node, arg, node)

    def _root(self, item: Node | Size) -> Node | Size:
        while item in self._parent:
            item = self._parent[item]
        return item

    def _join(self, first: Node, second: Node | Size, where: Node) -> None:
        a, b = self._root(first), self._root(second)
        if a is b or (second in self._uniform):
            return
        if isinstance(a, Node):
            self._parent[a] = b
        elif isinstance(b, Node):
            self._parent[b] = a
        elif a != b:
            self._agreements.append((a, b, where))
            self._parent[a] = b

    def _check(self, sizes: dict[Node | Size, int]) -> None:
        for *pair, where in self._agreements:
            a, b = (sizes.get(size, size) for size in pair)
            if isinstance(a, int) and isinstance(b, int) and a != b:
                first, second = (f"{s}={sizes[s]}" if s in sizes else f"size={s}" for s in pair)
                raise located(
                    f"The cell {self._cell.name} combines values of different widths: {first} and "
                    f"{second}. Make the sizes equal, or pass one value through p.linear.",
                    where.origin,
                )
