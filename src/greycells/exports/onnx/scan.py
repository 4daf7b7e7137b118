"""Any cell as a `Scan`, whose body is written from the cell's graph."""

from collections.abc import Sequence
from itertools import accumulate

from greycells.exports.blocks import Weights
from greycells.exports.onnx.arithmetic import affine, elementwise, normalised
from greycells.exports.onnx.builder import Builder
from greycells.exports.onnx.steps import Steps
from greycells.graph.cell import INPUT
from greycells.graph.node import Node, ordered
from greycells.layers.direction import Direction


def scan(
    steps: Steps,
    direction: Direction,
    weights: Weights,
    x: str,
    initial: Sequence[str],
    reverse: bool,
) -> tuple[str, list[str]]:
    """The outputs, and each (batch, width) final state. Padding leaves the state as it was."""
    body, cell = _Body(steps.onnx, direction, weights), direction.step.cell
    final = [
        body.onnx("Where", body.real, body.values[state.new], body.values[old])
        for state, old in zip(cell.states, cell.old_states, strict=True)
    ]
    widths = direction.state_widths
    output = final[0] if cell.readout is None else body.values[cell.readout]
    for value, width in zip([*final, output], [*widths, direction.output_width], strict=True):
        body.onnx.output(body.onnx.new_name("result"), value, ["batch", width])
    *final, outputs = steps.onnx.several(
        len(initial) + 1,
        "Scan",
        *(*initial, x, steps.real),
        body=body.onnx.finished(),
        num_scan_inputs=2,
        scan_input_directions=[int(reverse)] * 2,
        scan_output_directions=[int(reverse)],
    )
    return outputs, final


class _Body:
    def __init__(self, outer: Builder, direction: Direction, weights: Weights) -> None:
        self.onnx = onnx = Builder(outer)
        self.direction, self.weights = direction, weights
        cell = direction.step.cell
        self.values = {
            node: onnx.input(onnx.new_name(node.op), ["batch", self._width(node)])
            for node in (*cell.old_states, INPUT)
        }
        self.real = onnx.input(onnx.new_name("real"), ["batch", 1], bool)
        for node in ordered([*(state.new for state in cell.states), cell.output]):
            if node not in self.values:
                self.values[node] = self._value(node, [self.values[arg] for arg in node.args])

    def _width(self, node: Node) -> int:
        return self.direction.sizes[self.direction.step.widths.of(node)]

    def _value(self, node: Node, args: list[str]) -> str:
        onnx = self.onnx
        if node.op in ("layer_norm", "rms_norm"):
            whole = normalised(onnx, node.op, onnx.concat(args, 1))
            bounds = [0, *accumulate(map(self._width, node.args))]
            return whole if len(args) == 1 else onnx.part(whole, 1, *bounds[node.detail :][:2])
        if node.op not in ("linear", "vector"):
            return elementwise(onnx, node, args)
        name = f"{self.direction.name}.{node.detail.name}"
        if node.op == "vector":  # with a row for each sequence, so that it can be joined to others
            vector = onnx.constant(self.weights[name], name)
            return onnx("Expand", vector, onnx("Shape", self.real))
        return affine(onnx, self.weights, onnx.concat(args, 1), name)
