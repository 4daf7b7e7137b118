"""Rewrite a cell as a head's program, leaving out what needs no time loop.

Products of the input are left to the caller, as one big matrix product. What follows from the
weights alone gets a program of its own, which runs once when they change.
"""

from functools import lru_cache, reduce
from operator import add
from typing import NamedTuple

from greycells.graph.cell import MAX_NODES, Cell, Conv, Linear
from greycells.graph.heads.program import HeadBuffer, HeadProgram, NodeShapes, Shape
from greycells.graph.lowering import EPSILON, Extras, Lowering
from greycells.graph.mistakes import located
from greycells.graph.node import Node, ordered, outside_user_code, rebuilt, substitute
from greycells.graph.operations import concat, sqrt
from greycells.graph.program import Rows
from greycells.graph.shapes import Shapes


class Weight(NamedTuple):
    """One head's part of a learned array, which starts between `low` and `high`."""

    kind: str  # "linear", "conv", "depthwise", or "elementwise" for a bias, a vector or a matrix
    shape: tuple[int, ...]  # as users see it
    low: float
    high: float
    shared: bool = False
    trainable: bool = True


class Columns(NamedTuple):
    """Some columns of a weight, as it lies in memory; without a `stop`, all of them."""

    weight: str
    start: int = 0
    stop: int | None = None


class Programs(NamedTuple):
    """`step` loads, as one row for all, each buffer that `once` stores in its only step."""

    once: HeadProgram
    step: HeadProgram


class HeadStep(Lowering[HeadBuffer]):
    """A cell's weights, buffers and programs, for given sizes.

    weights:     the learned arrays, by name
    parts:       for each buffer of weights, where its values are
    projections: for each buffer that is a product of the input, which of a weight's columns meet
                 the input from which feature on
    """

    def __init__(self, cell: Cell, input_size: int, hidden_size: int, heads: int) -> None:
        self.cell, self.heads, self._bound = cell, heads, hidden_size**-0.5
        self.shapes = shapes = Shapes(cell, input_size, hidden_size, heads)
        self._sizes = NodeShapes()
        self.input = HeadBuffer("input", Rows.POSITION, (1, input_size), shared=True)
        self.input_slice = HeadBuffer("input slice", Rows.POSITION, (1, int(shapes.width)))
        self.output = HeadBuffer("output", Rows.POSITION, self._shape(cell.output))
        self.states = [
            HeadBuffer(f"state {state.name}", Rows.STATE, self._shape(old))
            for state, old in zip(cell.states, cell.old_states, strict=True)
        ]
        if cell.readout is None:
            self.output = self.output._replace(shape=self.states[0].shape)

        def constant(name: str, rows: Rows, shape: Shape) -> HeadBuffer:
            return HeadBuffer(name, rows, shape, constant=True)

        self.resets = constant("resets", Rows.POSITION, (1, 1))._replace(shared=True)
        self.dropout_mask = constant("dropout mask", Rows.SEQUENCE, self.states[0].shape)
        self.zoneout_masks = [
            constant(f"mask of {s.name}", Rows.POSITION, s.shape) for s in self.states
        ]
        names = (state.name for state in cell.states)
        shown = dict(cell.gates) | dict(zip(names, cell.old_states, strict=True))
        self.traces = {
            name: constant(f"trace {name}", Rows.POSITION, self._shape(node))
            for name, node in shown.items()
        }
        # Of each gate and state, in a row of all the heads' values, as users see it.
        self.shown_shapes = {name: self._shown_shape(node) for name, node in shown.items()}

        self.weights: dict[str, Weight] = {}
        self.parts: dict[HeadBuffer, Columns] = {}
        self.projections: dict[HeadBuffer, list[tuple[Columns, int]]] = {}
        self._taps = 0
        for node in cell.nodes:
            if node.op == "conv":
                self._count_taps(node)
        self._stores(Extras())  # which meets every weight

    def programs(self, extras: Extras) -> Programs:
        stores = [(b, self._sizes.broadcast(node, b.shape)) for b, node in self._stores(extras)]
        roots = [node for _, node in stores]
        nodes = ordered(roots)
        # For each node that reads weights and nothing else, whether all of those are frozen.
        frozen: dict[Node, bool] = {}
        changing: set[Node] = set()
        for node in nodes:
            if node.op == "load" and node.detail.rows is Rows.SHARED:
                frozen[node] = node.detail.constant
            elif node.op == "load" or changing.intersection(node.args):
                changing.add(node)
            elif read := [frozen[arg] for arg in node.args if arg in frozen]:
                frozen[node] = all(read)
        used = dict.fromkeys([*roots, *(a for n in nodes if n in changing for a in n.args)])
        once = {
            node: HeadBuffer(f"once {i}", Rows.POSITION, self._sizes[node], constant=frozen[node])
            for i, node in enumerate(n for n in used if n in frozen and n.args)
        }
        roots = substitute(roots, {n: b._replace(rows=Rows.SHARED).load() for n, b in once.items()})
        return Programs(
            HeadProgram(tuple((buffer, node) for node, buffer in once.items())),
            HeadProgram(tuple(zip((buffer for buffer, _ in stores), roots, strict=True))),
        )

    def _shape(self, node: Node, reader: Node | None = None) -> Shape:
        rows, columns = (1, *(self.shapes.of(node, reader) or [self.shapes.width]))[-2:]
        return int(rows), int(columns)

    def _shown_shape(self, node: Node) -> tuple[int, ...]:
        rows, columns = self._shape(node)
        is_matrix = len(self.shapes.of(node)) == 2
        return (self.heads, rows, columns) if is_matrix else (self.heads * columns,)

    def _result(self, node: Node, lowered: dict[Node, Node]) -> Node:
        return self._own_slice(lowered[node]) if self.shapes.is_sliced(node) else lowered[node]

    def _own_slice(self, whole: Node) -> Node:
        """Of a function of the input. The sums in its norms are still over all of the input."""
        sums = {node: node for node in ordered([whole]) if node.op == "sum"}
        return substitute([whole], sums | {self.input.load(): self.input_slice.load()})[0]

    def _lower_node(self, node: Node, args: list[Node]) -> Node:
        sizes = self._sizes
        args = [
            self._own_slice(value) if self.shapes.is_sliced(arg, node) else value
            for arg, value in zip(node.args, args, strict=True)
        ]
        match node.op:
            case "vector" | "matrix":
                name, low, high = node.detail.name, node.detail.low, node.detail.high
                shape = tuple(map(int, self.shapes.of(node)))
                self.weights[name] = Weight(
                    "elementwise", shape, low, high, trainable=node.detail.trainable
                )
                return self._part(Columns(name), self._shape(node))
            case "linear":
                return self._linear(node.detail, self._shape(node)[1], args)
            case "conv":
                return self._conv(node.detail, self._shape(node)[1], args)
            case "past":
                width, whole = sizes[args[0]][1], sizes[args[1]][1]
                return (
                    concat(sizes.part(args[1], width, whole), args[0]) if whole > width else args[0]
                )
            case "layer_norm":
                centre = self._mean(args)
                centred = [value - centre for value in args]
                variance = self._mean([value * value for value in centred])
                return centred[int(node.detail)] * (1 / sqrt(variance + EPSILON))
            case "rms_norm":
                return args[0] * (1 / sqrt(self._mean([args[0] * args[0]]) + EPSILON))
            case "slice":
                return sizes.part(args[0], *slice(*node.detail).indices(sizes[args[0]][1])[:2])
            case "row":
                return args[0]
            case "column":
                return sizes.transposed(args[0])
            case "matmul" if len(self.shapes.of(node.args[1], node)) == 2:
                return self._sum(sizes.transposed(args[0]) * args[1], 0)
            case "matmul":
                return self._sum(args[0] * args[1], 1)
            case "sum" if node.detail is None or len(self.shapes.of(node.args[0], node)) == 1:
                return self._sum(self._sum(args[0], 0), 1)
            case "sum":
                return self._sum(args[0], abs(node.detail))
        return rebuilt(node, args)

    def _sum(self, value: Node, axis: int) -> Node:
        """As a row."""
        sizes = self._sizes
        rows, columns = sizes[value]
        total = sizes.summed(value, (rows, columns), (rows, 1) if axis else (1, columns))
        return sizes.transposed(total) if axis else total

    def _mean(self, rows: list[Node]) -> Node:
        count = sum(self._sizes[row][1] for row in rows)
        return reduce(add, (self._sum(row, 1) for row in rows)) * (1 / count)

    def _part(self, columns: Columns, shape: Shape) -> Node:
        weight = self.weights[columns.weight]
        name = f"weight {columns.weight} {columns.start}"
        buffer = HeadBuffer(name, Rows.SHARED, shape, weight.shared, not weight.trainable)
        self.parts[buffer] = columns
        return buffer.load()

    def _with_bias(self, terms: list[Node], detail: Linear | Conv) -> Node:
        weight, name = self.weights[f"{detail.name}.weight"], f"{detail.name}.bias"
        if detail.bias is not None:
            self.weights[name] = weight._replace(
                kind="elementwise", shape=weight.shape[:1], low=detail.bias, high=detail.bias
            )
            terms = [self._part(Columns(name), (1, weight.shape[0])), *terms]
        return reduce(add, terms)

    def _linear(self, linear: Linear, size: int, args: list[Node]) -> Node:
        name, x = f"{linear.name}.weight", self.input.load()
        args = [part for arg in args for part in (arg.args if arg.op == "concat" else [arg])]
        shape = size, sum(self._sizes[arg][1] for arg in args)
        self.weights[name] = Weight(
            "linear", shape, -self._bound, self._bound, linear.shared, linear.trainable
        )
        start, terms, of_input = 0, [], []
        for arg in args:
            width = self._sizes[arg][1]
            columns = Columns(name, start, start + width)
            if arg is x or (arg.op == "slice" and arg.args[0] is x):
                of_input.append((columns, 0 if arg is x else arg.detail[0]))
            else:
                terms.append(self._sum(self._part(columns, (size, width)) * arg, 1))
            start += width
        if of_input:
            buffer = HeadBuffer(f"product {linear.name}", Rows.POSITION, (1, size), linear.shared)
            self.projections[buffer] = of_input
            terms.insert(0, buffer.load())
        return self._with_bias(terms, linear)

    def _count_taps(self, node: Node) -> None:
        conv, width = node.detail, self._shape(node.args[0], node)[1]
        groups = width if conv.groups == "depthwise" else conv.groups
        self._taps += conv.kernel * (1 if groups == width == self._shape(node)[1] else groups)
        if self._taps > MAX_NODES // 2:
            raise located(
                f"The convolutions of the cell {self.cell.name} have over {MAX_NODES // 2:,} taps "
                "in all their groups. Put them in a network, before the cell.",
                node.origin,
            )

    def _conv(self, conv: Conv, size: int, args: list[Node]) -> Node:
        name, sizes, width = f"{conv.name}.weight", self._sizes, self._sizes[args[0]][1]
        starts = range(0, conv.reach * width, conv.dilation * width)
        taps = [*(sizes.part(args[1], start, start + width) for start in starts), args[0]]
        groups = width if conv.groups == "depthwise" else conv.groups
        inputs, outputs = width // groups, size // groups
        bound = (inputs * conv.kernel) ** -0.5
        kind = "depthwise" if groups == width == size else "conv"
        self.weights[name] = Weight(kind, (size, inputs, conv.kernel), -bound, bound)
        if kind == "depthwise":
            every = self.heads * size
            columns = (Columns(name, k * every, (k + 1) * every) for k in range(conv.kernel))
            terms = [self._part(c, (1, size)) * tap for c, tap in zip(columns, taps, strict=True)]
            return self._with_bias(terms, conv)
        weight, results = self._part(Columns(name), (size, conv.kernel * inputs)), []
        for i in range(groups):
            read = concat(*(sizes.part(tap, i * inputs, (i + 1) * inputs) for tap in taps))
            results.append(sizes.part(self._sum(weight * read, 1), i * outputs, (i + 1) * outputs))
        return self._with_bias([concat(*results)], conv)


@lru_cache(maxsize=256)
def head_step(cell: Cell, input_size: int, hidden_size: int, heads: int) -> HeadStep:
    with outside_user_code():
        return HeadStep(cell, input_size, hidden_size, heads)
