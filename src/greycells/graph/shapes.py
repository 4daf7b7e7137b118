"""Solve for the shape of each of a cell's values, in one head, and report those that cannot agree.

Shapes flow forward from the linears and the input, and a state has that of its new value. A size
that is still open then, as a learned vector's is, flows back from the value's uses; and if they
leave it open too, it is the head's width.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import IntEnum
from math import prod
from typing import Any, NoReturn, Self

from greycells.graph.cell import INPUT, MAX_SIZE, Cell
from greycells.graph.mistakes import located
from greycells.graph.node import CellError, Node
from greycells.graph.operations import ELEMENTWISE

MAX_NUMBERS = 2**26
_NORMS = ("layer_norm", "rms_norm")
_CHANGES = 4  # of a state's shape: open, a matrix, and then each size

Shape = tuple[int, ...]  # (size,) or (rows, columns); a constant's is ()
OPEN = 0


class _Named(int):
    """A size that messages call by the option that it came from."""

    label: str

    def __new__(cls, size: int, label: str) -> Self:
        named = super().__new__(cls, size)
        named.label = label
        return named


class _Claim(IntEnum):
    """How strongly a use calls for a size."""

    MEETS_OTHERS = 0
    SCALES_MATRIX = 1


class Shapes:
    def __init__(self, cell: Cell, input_size: int, hidden_size: int, heads: int) -> None:
        if hidden_size % heads:
            lower = hidden_size - hidden_size % heads
            raise CellError(
                f"hidden_size={hidden_size} must be a multiple of heads={heads}, since the heads "
                f"share the units equally. Choose hidden_size={lower or heads}, or other heads."
            )
        self.cell, self.heads = cell, heads
        width = hidden_size // heads
        self.width = _Named(width, f"hidden_size{' / heads' * (heads > 1)}={width}")
        self._input = _Named(input_size, f"input_size={input_size}")
        # The input and what follows from it alone, of which a head can take its own slice.
        self._whole: set[Node] = {INPUT} if heads > 1 and input_size == hidden_size else set()
        constants: set[Node] = set()
        for node in cell.nodes:
            others = [arg for arg in node.args if arg not in constants]
            if node.op == "constant" or (node.op in ELEMENTWISE and not others):
                constants.add(node)
            elif (node.op in ELEMENTWISE or node.op in _NORMS) and self._whole.issuperset(others):
                self._whole.add(node)

        self._of: dict[Node, Shape] = dict.fromkeys(cell.old_states, (OPEN,))
        for node in cell.nodes:
            if node.op in ("vector", "matrix"):
                self._of[node] = tuple(size or OPEN for size in node.detail.shape)
        self._leaves = list(self._of)
        self._solve()
        self._check()

    def of(self, node: Node, reader: Node | None = None) -> Shape:
        """As the reader sees it; without one, as an output or a state does."""
        return (self.width,) if self.is_sliced(node, reader) else self._of[node]

    def is_sliced(self, node: Node, reader: Node | None = None) -> bool:
        """Whether the reader gets only the head's own slice of a value as wide as the layer."""
        if node not in self._whole or reader is None:
            return node in self._whole
        if reader.op in ("conv", "past"):
            return bool(reader.detail.groups != 1)
        return reader not in self._whole and reader.op not in ("linear", "slice", "concat")

    def _arguments(self, node: Node) -> list[Shape]:
        return [self.of(arg, node) for arg in node.args]

    def _solve(self) -> None:
        changes: Counter[Node] = Counter()
        while True:
            for node in self.cell.nodes:
                if node.args or node.op in ("input", "constant"):
                    self._of[node] = self._inferred(node, self._arguments(node))
            before = [self._of[leaf] for leaf in self._leaves]
            for old, state in zip(self.cell.old_states, self.cell.states, strict=True):
                shape = _broadcast([self._of[old], self.of(state.new)])
                if shape != self._of[old] and changes[old] < _CHANGES:
                    self._of[old] = shape
                    changes[old] += 1
            if before == [self._of[leaf] for leaf in self._leaves] and not self._close_sizes():
                return

    def _inferred(self, node: Node, args: list[Shape]) -> Shape:
        """Mistakes wait for `_check`. Their results are open, lest a state take a wrong shape."""
        widths = [shape[-1] if shape else OPEN for shape in args]
        match node.op:
            case "input":
                return (self._input,)
            case "conv" if node.detail.groups == "depthwise":
                return (node.detail.size or widths[0],)
            case "linear" | "conv":
                return (node.detail.size or self.width,)
            case "past":
                return (node.detail.reach * widths[0],)
            case "layer_norm":
                return (widths[node.detail],)
            case "slice":
                return (len(range(widths[0])[slice(*node.detail)]),)
            case "concat":
                return (sum(widths) if all(widths) else OPEN,)
            case "column":
                return widths[0], 1
            case "row":
                return 1, widths[0]
            case "matmul" if len(args[0]) == len(args[1]) == 2:
                return (OPEN,)
            case "matmul":
                return (*args[0][:-1], *args[1][1:]) or (1,)
            case "sum" if node.detail is not None and len(args[0]) == 2:
                return (args[0][node.detail == 0],)
            case "sum":
                return (1,)
        shape = _broadcast(args)
        alike = [arg for arg in args if len(arg) == len(shape)]
        return (OPEN,) * len(shape) if _disagreement(alike) else shape

    def _close_sizes(self) -> bool:
        """Give open sizes what their uses call for, or else the head's width. False if none is."""
        sizes = [
            (leaf, axis)
            for leaf in self._leaves
            for axis, size in enumerate(self._of[leaf])
            if size == OPEN
        ]
        claims = self._claims() if sizes else {}
        for leaf, axis in [key for key in sizes if key in claims] or sizes:
            shape = list(self._of[leaf])
            shape[axis] = claims[leaf, axis][1] if (leaf, axis) in claims else self.width
            self._of[leaf] = tuple(shape)
        return bool(sizes)

    def _claims(self) -> dict[tuple[Node, int], tuple[_Claim, int]]:
        claims: dict[tuple[Node, int], tuple[_Claim, int]] = {}

        def claim(key: tuple[Node, int], new: tuple[_Claim, int]) -> None:
            claims[key] = max(new, claims.get(key, new))

        def propagate(source: tuple[Node, int], key: tuple[Node, int]) -> None:
            if (size := self.of(source[0])[source[1]]) > 1:
                claim(key, (_Claim.MEETS_OTHERS, size))
            if source in claims:
                claim(key, claims[source])

        for _ in range(2):  # the second time, with what the states' own uses claim
            for old, state in zip(self.cell.old_states, self.cell.states, strict=True):
                for axis in range(len(self._of[old])):
                    propagate((old, axis), (state.new, axis))
            for node in reversed(self.cell.nodes):
                for arg, shape in zip(node.args, self._arguments(node), strict=True):
                    if node.op in ELEMENTWISE and len(shape) < len(self._of[node]):
                        claim((arg, 0), (_Claim.SCALES_MATRIX, 1))
                for source, key in self._equal_axes(node):
                    propagate(source, key)
        return claims

    def _equal_axes(self, node: Node) -> Iterator[tuple[tuple[Node, int], tuple[Node, int]]]:
        """Pairs of axes, of which the second, an argument's, should be as long as the first."""
        ranks, rank = list(map(len, self._arguments(node))), len(self._of[node])
        if node.op in ELEMENTWISE or node.op == "rms_norm":
            alike = (arg for arg, own in zip(node.args, ranks, strict=True) if own == rank)
            yield from (((node, axis), (arg, axis)) for arg in alike for axis in range(rank))
        elif node.op == "layer_norm":
            yield (node, 0), (node.args[node.detail], 0)
        elif node.op in ("column", "row"):
            yield (node, int(node.op == "row")), (node.args[0], 0)
        elif node.op == "matmul" and all(ranks):
            left, right = (node.args[0], ranks[0] - 1), (node.args[1], 0)
            yield from ((left, right), (right, left))
            if sum(ranks) == 3:
                yield (node, 0), (node.args[0], 0) if ranks[0] == 2 else (node.args[1], 1)

    def _check(self) -> None:
        cell, per_head, numbers = self.cell, set[Node](), 0
        for node in cell.nodes:
            if problem := self._problem(node, self._arguments(node)):
                self._refuse(problem, node)
            numbers += self.heads * prod(self._of[node])
            if numbers > MAX_NUMBERS:
                raise CellError(
                    f"The cell {cell.name} has a value of the shape {self._of[node]} in each of "
                    f"{self.heads} head(s), which takes a step past the limit of {MAX_NUMBERS:,} "
                    "numbers in all its values. Choose smaller sizes, or more and narrower heads."
                )
            reads_own = any(arg in per_head or self.is_sliced(arg, node) for arg in node.args)
            is_shared = node.op == "linear" and node.detail.shared
            if is_shared and reads_own and self.heads > 1:
                self._refuse(
                    "has a shared linear that reads one head's own value, but heads never meet. "
                    "Let it read only x, or leave out shared=True.",
                    node,
                )
            has_own = node.op in ("state", "vector", "matrix", "conv", "linear") and not is_shared
            if reads_own or has_own:
                per_head.add(node)
        for old, state in zip(cell.old_states, cell.states, strict=True):
            shapes = [self._of[old], self.of(state.new)]
            if _disagreement(shapes) or _broadcast(shapes) != shapes[0]:
                self._refuse(
                    f"gives its state {state.name}, of the shape {shapes[0]}, a new value of the "
                    f"shape {shapes[1]}. A state must keep its shape from step to step.",
                    state.new,
                )
        if len(shape := self.of(cell.output)) == 2:
            self._refuse(
                f"has a matrix of the shape {shape} for its output. Return a vector before the "
                "states, as in: return S @ query, S.",
                cell.output,
            )

    def _problem(self, node: Node, args: list[Shape]) -> str | None:
        if node.op in ELEMENTWISE or not args:
            return _disagreement(args)
        spelled = {"column": "[:, None]", "row": "[None, :]", "matmul": "@", "past": "conv"}
        what = spelled.get(node.op, node.op)
        if () in args:
            return f"gives {what} a constant, which has no width."
        if node.op == "matmul":
            return _product_problem(*args)
        if node.op == "sum":
            is_wrong = node.detail == 1 and len(args[0]) == 1
            return f"sums a vector of the shape {args[0]} along axis 1. Write a.sum()." * is_wrong
        if matrices := [shape for shape in args if len(shape) == 2]:
            return (
                f"gives {what} a matrix of the shape {matrices[0]}, but it reads vectors. "
                "Take one from the matrix first, with S @ a or a @ S."
            )
        (width,) = args[0]
        if node.op == "slice" and (
            self._of[node] == (0,) or any(abs(end or 0) > width for end in node.detail)
        ):
            written = ":".join("" if end is None else str(end) for end in node.detail)
            return f"takes [{written}], which is not a part of a value of the shape ({width},)."
        if node.op in ("conv", "past"):
            return self._convolution_problem(node, width, args[1:])
        return None

    def _convolution_problem(self, node: Node, width: int, past: list[Shape]) -> str | None:
        conv, (size,) = node.detail, self._of[node]
        if past not in ([], [(conv.reach * width,)]) or conv.reach * width > 16 * MAX_SIZE:
            return f"cannot keep {conv.reach:,} steps of {width:,} values. Look less far back."
        groups = width if conv.groups == "depthwise" else conv.groups
        if node.op == "conv" and (width % groups or size % groups):
            return (
                f"has a convolution with groups={groups}, which must divide both the width that "
                f"it reads, {width}, and its size, {size}."
            )
        return None

    def _refuse(self, problem: str, node: Node) -> NoReturn:
        raise located(f"The cell {self.cell.name} {problem}", node.origin)


def _broadcast(shapes: Iterable[Shape]) -> Shape:
    shapes = list(shapes)
    rank = max(map(len, shapes), default=0)
    return tuple(map(max, zip(*(s for s in shapes if len(s) == rank), strict=True)))


def _label(size: Any) -> str:
    return getattr(size, "label", f"size={size}")


def _disagreement(shapes: list[Shape]) -> str | None:
    """Why the values cannot meet elementwise."""
    matrices = [shape for shape in shapes if len(shape) == 2]
    sizes = [shape[0] for shape in shapes if len(shape) == 1 and shape[0] > 1]
    if matrices and sizes:
        return (
            f"combines a vector of the shape ({sizes[0]},) with a matrix of the shape "
            f"{matrices[0]}. Write a[:, None] for one number in each row, or a[None, :] for one "
            "in each column."
        )
    if others := [size for size in sizes if size != sizes[0]]:
        return (
            f"combines values of different widths: {_label(sizes[0])} and {_label(others[0])}. "
            "Make the sizes equal, or pass one value through p.linear."
        )
    if any(len({*axis} - {OPEN, 1}) > 1 for axis in zip(*matrices, strict=True)):
        return (
            f"combines matrices of the shapes {' and '.join(map(str, matrices))}. "
            "a[:, None] * b[None, :] has a row for each of a, and a column for each of b."
        )
    return None


def _product_problem(left: Shape, right: Shape) -> str | None:
    if len(left) == len(right) == 2:
        return (
            f"has @ between two matrices, of the shapes {left} and {right}. One side must be a "
            "vector; for an outer product write a[:, None] * b[None, :]."
        )
    if left[-1] != right[0]:
        return (
            f"has @ between the shapes {left} and {right}. S @ a needs an a as long as S has "
            "columns, a @ S one as long as it has rows, and a @ b two of one length."
        )
    return None
