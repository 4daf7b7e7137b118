"""One step of a cell with heads, matrices or slices, written from its program."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from greycells.exports.blocks import Weights
from greycells.exports.onnx.arithmetic import elementwise
from greycells.exports.onnx.builder import END, Builder
from greycells.graph.heads.lowering import Columns
from greycells.graph.heads.program import HeadBuffer, HeadProgram
from greycells.graph.lowering import Extras
from greycells.graph.node import Node
from greycells.graph.program import Rows
from greycells.layers.heads import HeadDirection


@dataclass
class HeadsStep:
    """Each value broadcasts to (batch, heads, rows, columns).

    Weights are stored as a state dict has them; runtimes compute once what follows from them.
    """

    onnx: Builder
    direction: HeadDirection
    weights: Weights
    real: str  # (batch, 1)

    def results(self, x: str, states: Sequence[str]) -> list[str]:
        """The output and then the new states, each (batch, width)."""
        onnx, step = self.onnx, self.direction.step
        rows = {step.input: x, step.input_slice: x} | dict(zip(step.states, states, strict=True))
        rows |= {b: onnx("Reshape", self._part(part), [1, -1]) for b, part in step.parts.items()}
        rows |= {buffer: self._product(x, terms) for buffer, terms in step.projections.items()}
        loads = {
            buffer: onnx("Reshape", row, [0, 1 if buffer.shared else step.heads, *buffer.shape])
            for buffer, row in rows.items()
        }
        once, each_step = step.programs(Extras())
        loads |= {b._replace(rows=Rows.SHARED): v for b, v in self._stored(once, loads).items()}
        stored = self._stored(each_step, loads)
        return [onnx("Flatten", self._for_all(stored[b])) for b in (step.output, *step.states)]

    def _part(self, columns: Columns) -> str:
        onnx, parameter = self.onnx, self.direction.weights[columns.weight]
        (name,) = parameter.pieces
        weight = onnx.constant(self.weights[name], name)
        if parameter.layout:
            weight = onnx("Transpose", weight, perm=np.argsort(parameter.layout[1]).tolist())
        weight = onnx("Reshape", weight, list(parameter.shape))
        return onnx.part(weight, 1, columns.start, columns.stop or END)

    def _product(self, x: str, terms: Sequence[tuple[Columns, int]]) -> str:
        onnx, products = self.onnx, []
        for columns, first in terms:
            stop = columns.stop or self.direction.weights[columns.weight].shape[1]
            read = onnx.part(x, 1, first, first + stop - columns.start)
            products.append(onnx("MatMul", read, onnx("Transpose", self._part(columns))))
        return reduce(partial(onnx, "Add"), products)

    def _for_all(self, value: str) -> str:
        """With a place for every sequence and head."""
        onnx = self.onnx
        batch = onnx("Shape", self.real, end=1)
        return onnx("Expand", value, onnx.concat([batch, [self.direction.heads, 1, 1]], 0))

    def _stored(self, program: HeadProgram, loads: dict[HeadBuffer, str]) -> dict[HeadBuffer, str]:
        values: dict[Node, str] = {}
        for node in program.nodes:
            args = [values[arg] for arg in node.args]
            values[node] = loads[node.detail] if node.op == "load" else self._value(node, args)
        return {buffer: values[node] for buffer, node in program.stores}

    def _value(self, node: Node, args: list[str]) -> str:
        onnx = self.onnx
        match node.op:
            case "constant":
                return onnx.constant([[[[float(node.detail)]]]])
            case "broadcast":
                return onnx("Expand", args[0], list(node.detail))
            case "transpose":
                return onnx("Transpose", args[0], perm=[0, 1, 3, 2])
            case "sum":
                return onnx("ReduceSum", args[0], [2 + node.detail])
            case "slice":
                return onnx.part(args[0], 3, *node.detail)
            case "concat":
                spread = [onnx("Expand", arg, self._common_shape(args)) for arg in args]
                return onnx.concat(spread, 3)
        return elementwise(onnx, node, args)

    def _common_shape(self, rows: Sequence[str]) -> str:
        """(batch, heads, 1, 1), or 1 for either where none of the rows has it."""
        onnx = self.onnx
        firsts = (onnx.part(row, 3, 0, 1) for row in rows)
        return onnx("Shape", reduce(partial(onnx, "Add"), firsts))
