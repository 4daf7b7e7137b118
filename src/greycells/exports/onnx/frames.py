"""A frame in ONNX: each index map is a `Gather`, and with states all is the body of a `Scan`."""

from collections.abc import Sequence

import numpy as np

from greycells.backends.protocol import Array
from greycells.exports.blocks import Weights
from greycells.exports.onnx.arithmetic import elementwise
from greycells.exports.onnx.builder import Builder
from greycells.exports.onnx.steps import Steps
from greycells.graph.node import Node
from greycells.networks.operations import Frame
from greycells.networks.operations.base import dotted
from greycells.networks.operations.instructions import Map, Product


def frame_rows(onnx: Builder, frame: Frame, weights: Weights, x: str) -> str:
    """Without states, every row at once."""
    shape = onnx.concat([onnx("Shape", x, end=-1), [frame.output_size]], 0)
    rows = onnx("Reshape", x, [-1, frame.input_size])
    return onnx("Reshape", _Memory(onnx, frame, weights, [rows]).gathered(frame.results), shape)


def frame_scan(
    steps: Steps, frame: Frame, weights: Weights, x: str, initial: Sequence[str]
) -> tuple[str, list[str]]:
    """The outputs, and each (1, batch, size) final state. Padding leaves the state as it was."""
    onnx, body, sizes = steps.onnx, Builder(steps.onnx), list(frame.carried.values())
    *old, row = (body.input(body.new_name("x"), ["batch", n]) for n in (*sizes, frame.input_size))
    real = body.input(body.new_name("real"), ["batch", 1], bool)
    memory = _Memory(body, frame, weights, [row, *old])
    output, *new = map(
        memory.gathered, np.split(frame.results, np.cumsum([frame.output_size, *sizes]))[:-1]
    )
    for before, after, size in zip(old, new, sizes, strict=True):
        body.output(body.new_name("result"), body("Where", real, after, before), ["batch", size])
    body.output(body.new_name("result"), output, ["batch", frame.output_size])
    starts = [onnx("Squeeze", state, [0]) for state in initial]
    *final, outputs = onnx.several(
        len(sizes) + 1, "Scan", *starts, x, steps.real, body=body.finished(), num_scan_inputs=2
    )
    return outputs, [onnx("Unsqueeze", state, [0]) for state in final]


class _Memory:
    """A (rows, size) value for each stretch of addresses; those before the input have one row."""

    def __init__(self, onnx: Builder, frame: Frame, weights: Weights, given: list[str]) -> None:
        self.onnx, self.frame, self.weights = onnx, frame, weights
        self.rows = onnx.concat([onnx("Shape", given[0], end=1), [1]], 0)
        fixed = [onnx.constant(frame.constants), *map(self._weight, frame.vectors)]
        self.values = [*(onnx("Unsqueeze", vector, [0]) for vector in fixed), *given]
        sizes = [len(frame.constants), *frame.vectors.values(), frame.input_size]
        self.starts = np.append(np.cumsum([0, *sizes, *frame.carried.values()])[:-1], frame.starts)
        for each in frame.instructions:
            result = self._map(each) if isinstance(each, Map) else self._product(each)
            self.values.append(onnx("Reshape", result, [-1, each.size]))

    def _weight(self, name: str) -> str:
        key = dotted(self.frame.name, name)
        return self.onnx.constant(self.weights[key], key)

    def gathered(self, addresses: Array) -> str:
        """(rows, *addresses.shape)"""
        onnx, owners = self.onnx, self.starts.searchsorted(addresses, "right") - 1
        used, which = np.unique(owners, return_inverse=True)
        parts = [
            self.values[i]
            if i > len(self.frame.vectors)
            else onnx("Expand", self.values[i], self.rows)
            for i in used
        ]
        firsts = np.cumsum([0, *np.diff(self.starts)[used]])
        places = firsts[which.reshape(owners.shape)] + addresses - self.starts[owners]
        return onnx("Gather", onnx.concat(parts, 1), places.astype(np.int32), axis=1)

    def _map(self, each: Map) -> str:
        values: dict[Node, str] = {}
        for node in each.nodes:
            if node.op == "load":
                values[node] = self.gathered(each.operands[node.detail])
            else:
                values[node] = elementwise(self.onnx, node, [values[arg] for arg in node.args])
        result = values[each.nodes[-1]]
        if not any(node.op == "load" for node in each.nodes):
            result = self.onnx(
                "Expand", result, self.onnx("Shape", self.gathered(each.operands[0]))
            )
        if each.operands.shape[1] == 1:
            return result
        if each.reduction == "sum":
            return self.onnx("ReduceSum", result, [1])
        return self.onnx("ReduceMax", result, axes=[1])

    def _product(self, each: Product) -> str:
        matrices = self.onnx("Reshape", self._weight(each.matrix), list(each.matrix_shape))
        right = self.onnx("Transpose", matrices, perm=[0, 2, 1])
        return self.onnx("MatMul", self.gathered(each.operands), right)
