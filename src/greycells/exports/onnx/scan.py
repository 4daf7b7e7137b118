"""Any cell as a `Scan`, whose body is written from the cell's graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from greycells.exports.blocks import Weights
from greycells.exports.onnx.arithmetic import affine, elementwise, normalised
from greycells.exports.onnx.builder import Builder
from greycells.exports.onnx.heads import HeadsStep
from greycells.exports.onnx.steps import Steps
from greycells.graph.cell import INPUT
from greycells.graph.node import Node, ordered
from greycells.layers.direction import Direction
from greycells.layers.heads import HeadDirection


def scan(
    steps: Steps,
    direction: Direction | HeadDirection,
    weights: Weights,
    x: str,
    initial: Sequence[str],
    reverse: bool,
) -> tuple[str, list[str]]:
    """The outputs, and each (batch, width) final state. Padding leaves the state as it was."""
    onnx, widths = Builder(steps.onnx), direction.state_widths
    old = [onnx.input(onnx.new_name("state"), ["batch", width]) for width in widths]
    step = onnx.input(onnx.new_name("input"), ["batch", "features"])
    real = onnx.input(onnx.new_name("real"), ["batch", 1], bool)
    body: Any = _Step if isinstance(direction, Direction) else HeadsStep
    output, *new = body(onnx, direction, weights, real).results(step, old)
    final = [onnx("Where", real, *pair) for pair in zip(new, old, strict=True)]
    output = final[0] if direction.step.cell.readout is None else output
    for value, width in zip([*final, output], [*widths, direction.output_width], strict=True):
        onnx.output(onnx.new_name("result"), value, ["batch", width])
    *final, outputs = steps.onnx.several(
        len(initial) + 1,
        "Scan",
        *(*initial, x, steps.real),
        body=onnx.finished(),
        num_scan_inputs=2,
        scan_input_directions=[int(reverse)] * 2,
        scan_output_directions=[int(reverse)],
    )
    return outputs, final


@dataclass
class _Step:
    """Of a cell that has only vectors and one head. Each value is (batch, width)."""

    onnx: Builder
    direction: Direction
    weights: Weights
    real: str

    def results(self, x: str, states: Sequence[str]) -> list[str]:
        """The output, and then the new states."""
        cell = self.direction.step.cell
        values = {INPUT: x} | dict(zip(cell.old_states, states, strict=True))
        for node in ordered(roots := [cell.output, *(state.new for state in cell.states)]):
            if node not in values:
                values[node] = self._value(node, [values[arg] for arg in node.args])
        return [values[node] for node in roots]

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
