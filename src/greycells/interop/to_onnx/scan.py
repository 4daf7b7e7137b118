"""Any cell as a `Scan`, whose body is written from the cell's graph."""

from collections.abc import Sequence
from itertools import accumulate

from greycells.exports.blocks import Weights
from greycells.graph.cell import INPUT
from greycells.graph.lowering import EPSILON
from greycells.graph.node import Node, ordered
from greycells.interop.to_onnx.graph import Graph
from greycells.layers.direction import Direction

_OPERATORS = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    **{op: op.title() for op in ("add", "abs", "exp", "log", "sqrt")},
    **{op: op.title() for op in ("relu", "tanh", "sigmoid", "softplus")},
}


def elementwise(graph: Graph, node: Node, args: Sequence[str]) -> str:
    if node.op == "constant":
        return graph.constant(node.detail)
    if node.op == "if_positive":
        return graph("Where", graph("Greater", args[0], 0.0), *args[1:])
    return graph(_OPERATORS[node.op], *args)


def scan(
    graph: Graph,
    direction: Direction,
    weights: Weights,
    x: str,
    real: str,
    initial: Sequence[str],
    reverse: bool,
) -> tuple[str, list[str]]:
    """The outputs, and each (batch, width) final state. Padding leaves the state as it was."""
    body, cell = _Body(graph, direction, weights), direction.step.cell
    for place, (state, old) in enumerate(zip(cell.states, cell.old_states, strict=True)):
        new = body.graph("Where", body.real, body.values[state.new], body.values[old])
        body.give(new, direction.state_widths[place])
    output = body.graph("Where", body.real, body.values[cell.states[0].new], 0.0)
    body.give(body.graph("Expand", output, [direction.state_widths[0]]), direction.state_widths[0])
    *final, outputs = graph.several(
        len(initial) + 1,
        "Scan",
        *(*initial, x, real),
        body=body.graph.finished(),
        num_scan_inputs=2,
        scan_input_directions=[int(reverse)] * 2,
        scan_output_directions=[int(reverse)],
    )
    return outputs, final


class _Body:
    def __init__(self, outer: Graph, direction: Direction, weights: Weights) -> None:
        self.graph = graph = Graph(outer)
        self.direction, self.weights = direction, weights
        cell = direction.step.cell
        self.values = {
            node: graph.input(graph.new_name(node.op), ["batch", self._width(node)])
            for node in (*cell.old_states, INPUT)
        }
        self.real = graph.input(graph.new_name("real"), ["batch", 1], bool)
        self._normalised: dict[tuple[Node, ...], str] = {}
        for node in ordered(state.new for state in cell.states):
            if node not in self.values:
                self.values[node] = self._value(node, [self.values[arg] for arg in node.args])

    def give(self, value: str, width: int) -> None:
        self.graph.output(self.graph.new_name("result"), value, ["batch", width])

    def _width(self, node: Node) -> int:
        return self.direction.sizes[self.direction.step.widths.of(node)]

    def _value(self, node: Node, args: list[str]) -> str:
        graph = self.graph
        if node.op == "layer_norm":
            if node.args not in self._normalised:
                self._normalised[node.args] = self._layer_norm(self._joined(args))
            bounds = [0, *accumulate(map(self._width, node.args))]
            start, end = bounds[node.detail], bounds[node.detail + 1]
            return graph.part(self._normalised[node.args], 1, start, end)
        if node.op not in ("linear", "vector"):
            return elementwise(graph, node, args)
        name = f"{self.direction.name}.{node.detail.name}"
        if node.op == "vector":  # with a row for each sequence, so that it can be joined to others
            vector = graph.constant(self.weights[name], name)
            return graph("Expand", vector, graph("Shape", self.real))
        return graph.dense(self._joined(args), name, self.weights)

    def _joined(self, values: list[str]) -> str:
        return values[0] if len(values) == 1 else self.graph("Concat", *values, axis=1)

    def _layer_norm(self, x: str) -> str:
        graph = self.graph
        centred = graph("Sub", x, graph("ReduceMean", x, axes=[1]))
        variance = graph("ReduceMean", graph("Mul", centred, centred), axes=[1])
        return graph("Div", centred, graph("Sqrt", graph("Add", variance, EPSILON)))
