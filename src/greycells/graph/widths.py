"""Sort the values of a cell of plain vectors into classes of equal width.

Such a cell runs on kernels that take many rows at once and serve every size. Any other cell, and
any mistake, is left to `shapes`.
"""

from greycells.graph.cell import INPUT, Cell
from greycells.graph.node import Node
from greycells.graph.operations import ELEMENTWISE

Size = int | str  # a number of units, or "input_size" or "hidden_size"
_READ_ROWS = ("linear", "layer_norm", "rms_norm")


def is_plain(cell: Cell) -> bool:
    """Whether the cell has only vectors, and takes none of them apart."""
    known = {"input", "state", "constant", "vector", *_READ_ROWS, *ELEMENTWISE}
    return all(node.op in known for node in cell.nodes)


class Widths:
    """Sorts a cell's values into numbered classes of equal width.

    Programs speak only of classes, so one kernel serves a cell at every size.
    """

    def __init__(self, cell: Cell) -> None:
        self._parent: dict[Node | Size, Node | Size] = {}
        self._agreements: list[tuple[Size, Size]] = []
        self._uniform: set[Node] = set()  # constants, which fit any width
        for node in cell.nodes:
            self._place(node)
        for old, state in zip(cell.old_states, cell.states, strict=True):
            self._join(old, state.new)
        for node in cell.nodes:
            if isinstance(self._root(node), Node):
                self._join(node, "hidden_size")
        self._classes = list(dict.fromkeys(map(self._root, cell.nodes)))
        read = (arg for node in cell.nodes if node.op in _READ_ROWS for arg in node.args)
        self._reads_constant = not self._uniform.isdisjoint(read)

    def of(self, node: Node) -> int:
        """The node's class."""
        return self._classes.index(self._root(node))

    def resolve(self, input_size: int, hidden_size: int) -> tuple[int, ...] | None:
        """The number of units in each class; None if values of different widths would meet."""
        sizes: dict[Node | Size, int] = {"input_size": input_size, "hidden_size": hidden_size}
        if self._reads_constant or any(
            sizes.get(a, a) != sizes.get(b, b) for a, b in self._agreements
        ):
            return None
        return tuple(size if isinstance(size, int) else sizes[size] for size in self._classes)

    def _place(self, node: Node) -> None:
        if node is INPUT:
            self._join(node, "input_size")
        elif node.op == "linear":
            self._join(node, node.detail.size or "hidden_size")
        elif node.op == "vector" and node.detail.shape[0]:
            self._join(node, node.detail.shape[0])
        elif node.op == "layer_norm":
            self._join(node, node.args[node.detail])
        elif node.op not in ("state", "vector") and self._uniform.issuperset(node.args):
            self._uniform.add(node)
        else:
            for arg in node.args:
                self._join(node, arg)

    def _root(self, item: Node | Size) -> Node | Size:
        while item in self._parent:
            item = self._parent[item]
        return item

    def _join(self, first: Node, second: Node | Size) -> None:
        a, b = self._root(first), self._root(second)
        if a is b or (second in self._uniform):
            return
        if isinstance(a, Node):
            self._parent[a] = b
        elif isinstance(b, Node):
            self._parent[b] = a
        elif a != b:
            self._agreements.append((a, b))
            self._parent[a] = b
