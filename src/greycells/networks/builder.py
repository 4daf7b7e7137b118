"""Turn traced nodes into a graph: find each one's type, and fuse the arithmetic between layers."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from greycells.graph.mistakes import located
from greycells.graph.node import CellError, Node, ordered
from greycells.graph.operations import ELEMENTWISE
from greycells.networks import operations as ops
from greycells.networks.graph import MAX_OPERATIONS, Graph, Vertex, result_type
from greycells.networks.types import SHARED, Axis, Type, common_axis, require_kind

OPEN = 0  # the width of a vector or a constant that has not met a value yet


def applied(operation: ops.Operation | Callable[..., ops.Operation], *args: Node) -> Node:
    """A node for an operation, or for a function that makes one from the arguments' types."""
    return Node("operation", *args, detail=operation)


class Builder:
    """A node's type is found as soon as it is asked for, and its vertex when a layer reads it."""

    def __init__(self, hidden_size: int | None, base: Graph | None = None) -> None:
        self._hidden_size, self._base = hidden_size, base
        self._vertices: list[Vertex] = list(base.vertices) if base else []
        self._value_types: list[Type] = list(base.types) if base else []
        self._types: dict[Node, Type] = {}
        self._values: dict[Node, int] = {}
        self._derived: dict[object, int] = {}  # vertices that no node stands for
        self._inputs: dict[Node, ops.Input | None] = {}
        self._pools = len(self._vertices)  # a number for the next pool's name, that no other has

    def size(self, given: int | None) -> int:
        if given is None and self._hidden_size is None:
            raise CellError("This layer has no size. Give it one, or give the network hidden_size.")
        return given or self._hidden_size or 0

    def input(self, name: str, given: ops.Input | None) -> Node:
        node = Node("network input", detail=(id(self), name))
        self._inputs[node] = given
        return node

    def holds_tokens(self, node: Node, tokens: int) -> None:
        """An input that an embedding reads is token ids, whatever size it was given."""
        given = self._inputs.get(node)
        is_open = given is None or given.kind == "numbers"
        if node in self._inputs and node not in self._types and is_open:
            self._inputs[node] = ops.Input(tokens, "tokens", given.axis if given else "time")

    def existing(self, value: int) -> Node:
        """A node for a value of the graph that is being extended."""
        node = Node("value", detail=(id(self), value))
        self._types[node], self._values[node] = self._value_types[value], value
        return node

    def type(self, root: Node) -> Type:
        for node in ordered([root], stop=self._types.__contains__):
            if node not in self._types:
                try:
                    self._add(node)
                except CellError as error:
                    if error.is_located or node in self._inputs:
                        raise
                    raise located(str(error), node.origin) from error
        return self._types[root]

    def value(self, node: Node) -> int:
        """The node's vertex. A vector that has met nothing has the hidden size."""
        if self.type(node).width == OPEN:
            self._fix_width(node, self.size(None))
        if node not in self._values:
            self._values[node] = self._fused(node)
        return self._values[node]

    def graph(
        self, outputs: Sequence[Node], names: Mapping[str, Node], shown: Mapping[str, Node]
    ) -> Graph:
        """Of a new network, what no output reads is left out."""
        results = tuple(map(self.value, outputs))
        gates = {name: self.value(node) for name, node in shown.items()}
        values = {name: self._values[node] for name, node in names.items() if node in self._values}
        if self._base:
            return Graph(
                tuple(self._vertices), results, self._base.names | values, self._base.shown
            )
        kept = {*results, *gates.values()}
        for value in reversed(range(len(self._vertices))):
            kept.update(self._vertices[value].args if value in kept else ())
        inputs = [self._values[node] for node in self._inputs]  # first, in the arguments' order
        place = {value: index for index, value in enumerate([*inputs, *sorted(kept - {*inputs})])}
        vertices = (self._vertices[value] for value in place)
        return Graph(
            tuple(Vertex(v.operation, tuple(place[arg] for arg in v.args)) for v in vertices),
            tuple(place[value] for value in results),
            {name: place[value] for name, value in values.items() if value in place},
            {name: place[value] for name, value in gates.items()},
        )

    def _add(self, node: Node) -> None:
        if node.op == "matmul":  # so that a learned vector takes the other's width
            self._common_type(node.args)
        if node.op in ("constant", "vector"):
            self._types[node] = Type(OPEN, SHARED)
        elif node.op in ELEMENTWISE:
            self._types[node] = self._common_type(node.args)
        else:
            self._values[node] = value = self._layer(node, list(map(self.value, node.args)))
            self._types[node] = self._value_types[value]

    def _common_type(self, args: Sequence[Node]) -> Type:
        """Of values that are combined elementwise. One of width 1 is broadcast to any other."""
        types = [self._types[arg] for arg in args]
        require_kind("Arithmetic", "numbers", *types)
        widths = sorted({found.width for found in types})
        if len(wide := [width for width in widths if width > 1]) > 1:
            raise CellError(
                f"This combines values of different widths: {wide[0]} and {wide[1]}. Make the "
                "sizes equal, or pass one value through p.linear."
            )
        for arg in args if widths[-1] != OPEN else ():
            self._fix_width(arg, widths[-1])
        return Type(widths[-1], common_axis(*types))

    def _fix_width(self, root: Node, width: int) -> None:
        """Give a width to the vectors beneath a node that has none."""
        for node in ordered([root], stop=lambda node: self._types[node].width != OPEN):
            if self._types[node].width != OPEN:
                continue
            if node.op == "vector":
                self._values[node] = self._emit(node.detail(width))
            if node.op == "vector" or any(self._types[arg].width for arg in node.args):
                self._types[node] = Type(width, SHARED)

    def _fused(self, root: Node) -> int:
        """One vertex for all the arithmetic that leads from earlier vertices to the root."""
        leaves = [n for n in ordered([root], stop=self._values.__contains__) if n in self._values]
        if not leaves:
            raise CellError("Expected one of the network's values, but got a constant.")
        found, values = self._types[root], [self._values[leaf] for leaf in leaves]
        values = [self._widened(value, max(found.width, 1)) for value in values]
        like = next(value for value in values if self._value_types[value].axis == found.axis)
        values = [v if self._axis(v) == SHARED else self._broadcast(v, like) for v in values]
        return self._emit(ops.Elementwise.of(root, leaves), *values)

    def _layer(self, node: Node, args: list[int]) -> int:
        match node.op:
            case "operation":
                return self._operation(node.detail, args)
            case "network input" if node in self._inputs:
                if (given := self._inputs[node]) is None:
                    raise CellError(f"The input {node.detail[1]} has no size. Give input_size.")
                return self._emit(given)
            case "slice":
                start, stop, _ = slice(*node.detail).indices(width := self._width(args[0]))
                if start >= stop or any(abs(end or 0) > width for end in node.detail):
                    written = ":".join("" if end is None else str(end) for end in node.detail)
                    raise CellError(f"[{written}] is not a part of this value's {width} features.")
                return self._emit(ops.Slice(start, stop), *args)
            case "concat":
                return self._operation(ops.Concat(), args)
            case "sum" if node.detail != 1:
                return self._emit(ops.Sum(), *args)
            case "matmul":
                left, right = map(self._width, args)
                if left != right:
                    raise CellError(f"a @ b needs two of one width, but got {left} and {right}.")
                return self._emit(ops.Sum(), self.value(node.args[0] * node.args[1]))
            case "column" | "row" | "sum":
                raise CellError(
                    "Matrices belong in a cell. A network's values are vectors: map "
                    "them with p.linear, or write these steps as a cell for p.recurrent."
                )
            case "rms_norm":
                return self._emit(ops.Norm("rms_norm"), *args)
            case "layer_norm":
                whole = self._once(ops.Norm("layer_norm"), self._operation(ops.Concat(), args))
                ends = [0, *accumulate(map(self._width, args))][node.detail :][:2]
                return whole if len(args) == 1 else self._emit(ops.Slice(*ends), whole)
        raise CellError("This value belongs to a cell, or to another network. Compute it here.")

    def _operation(self, operation: object, args: list[int]) -> int:
        if not isinstance(operation, ops.Operation):
            operation = operation(*(self._value_types[arg] for arg in args))  # type: ignore[operator]
        match operation:
            case ops.Concat() if len(args) == 1:
                return args[0]
            case ops.Concat():
                axis = common_axis(*(self._value_types[arg] for arg in args))
                like = next(arg for arg in args if self._axis(arg) == axis)
                return self._once(operation, *(self._broadcast(arg, like) for arg in args))
            case ops.Convolution(stride=stride) if stride > 1:
                key = stride, self._axis(args[0])
                if key not in self._derived:
                    self._derived[key] = self._emit(ops.Stride(stride), *args)
                args = [*args, self._derived[key]]
            case ops.Last(reversed=0) if self._is_strided(args[0]):
                # A call may bring it no new step, so its state must hold the latest.
                return self._operation(ops.Pool("", "mean", window=1), args)
            case ops.Pool():
                operation = ops.Pool(f"pool.{self._pools}", operation.kind, operation.window)
                self._pools += 1
        assert isinstance(operation, ops.Operation)
        return self._emit(operation, *args)

    def _is_strided(self, value: int) -> bool:
        """Whether its axis has only some of another's steps."""
        pairs = zip(self._vertices, self._value_types, strict=True)
        first = next(vertex for vertex, found in pairs if found.axis == self._axis(value))
        return isinstance(first.operation, ops.Stride | ops.Taps | ops.KeptSteps)

    def _widened(self, value: int, width: int) -> int:
        return value if self._width(value) == width else self._once(ops.Repeat(width), value)

    def _broadcast(self, value: int, like: int) -> int:
        if self._axis(value) == self._axis(like):
            return value
        return self._once(ops.Broadcast(self._axis(value) == SHARED), value, like)

    def _width(self, value: int) -> int:
        return self._value_types[value].width

    def _axis(self, value: int) -> Axis:
        return self._value_types[value].axis

    def _once(self, operation: ops.Operation, *args: int) -> int:
        key = repr(operation), args
        if key not in self._derived:
            self._derived[key] = self._emit(operation, *args)
        return self._derived[key]

    def _emit(self, operation: ops.Operation, *args: int) -> int:
        if len(self._vertices) >= MAX_OPERATIONS:
            raise CellError(
                f"The network has more than {MAX_OPERATIONS:,} operations, which is the limit. "
                "Use fewer, wider layers."
            )
        self._value_types.append(result_type(operation, [self._value_types[arg] for arg in args]))
        self._vertices.append(Vertex(operation, args))  # type: ignore[arg-type]
        return len(self._vertices) - 1
