"""A frame's stage in C: a function for each kind of kernel, and a row of calls on one memory."""

from collections.abc import Callable

import numpy as np

from greycells.backends.frames import Apply, FrameKernel, FrameStage, Move, Multiply, Operand
from greycells.backends.protocol import Array
from greycells.backends.stages import Rounded
from greycells.exports.c.context import StageContext
from greycells.exports.c.expressions import expressions
from greycells.exports.c.source import Source, padded
from greycells.graph.node import Node


def write_frame(at: StageContext, stage: FrameStage) -> None:
    at.summary, at.floats, code = "One frame of an imported graph", stage.floats, at.body
    writer, starts = _FrameWriter(at, stage), np.cumsum([0, *stage.state_widths])
    states = list(zip(at.states, starts, stage.state_widths, strict=False))
    code.line(f"float m[{stage.floats}] MODEL_ALIGNED = {{0}};")
    code.line(*(f"model_copy(m + {start}, {state}, {width});" for state, start, width in states))
    with code.block("for (int t = 0; t < steps; t++)"):
        source = at.sources[stage.source]
        code.line(f"model_copy(m + {stage.input_start}, {source}[t], {stage.input_size});")
        code.line(*map(writer.call, stage.kernels))
        code.line(f"model_clear(out[t], {stage.output_size});")
        code.line(f"model_copy(out[t], m + {stage.output_start}, {stage.output_size});")
    code.line(*(f"model_copy({state}, m + {start}, {width});" for state, start, width in states))


class _FrameWriter:
    def __init__(self, at: StageContext, stage: FrameStage) -> None:
        self.at, self.stage, self.names = at, stage, dict[object, str]()

    def call(self, kernel: FrameKernel) -> str:
        body = Source()
        if isinstance(kernel, Move):
            arguments = {"float *m": "m", "const int32_t *pairs": self._table(kernel.pairs)}
            _move(body, kernel)
        elif isinstance(kernel, Apply):
            arguments = {"float *out": f"m + {kernel.out}"}
            arguments |= {f"const float *x{i}": self._at(x) for i, x in enumerate(kernel.operands)}
            _apply(body, kernel)
        else:
            arguments = self._multiply(body, kernel)

        def define(name: str) -> str:
            with self.at.constants.block(f"MODEL_APART void {name}({', '.join(arguments)})"):
                self.at.constants.line(*body.lines)
            return name

        function = self._once("kernel", (*arguments, str(body)), define)
        return f"{function}({', '.join(arguments.values())});"

    def _once(self, kind: str, key: object, define: Callable[[str], str]) -> str:
        if (kind, key) not in self.names:
            self.names[kind, key] = define(f"{self.at.name}_{kind}{len(self.names)}")
        return self.names[kind, key]

    def _array(self, kind: str, key: object, values: Array, pad: bool = False) -> str:
        return self._once(kind, key, lambda name: self.at.constants.array(name, values, pad))

    def _table(self, addresses: Array) -> str:
        return self._array("table", addresses.tobytes(), addresses.ravel())

    def _at(self, operand: Operand) -> str:
        base = self._array("constants", 0, self.stage.constants) if operand.is_constant else "m"
        return f"{base} + {operand.start}"

    def _multiply(self, code: Source, kernel: Multiply) -> dict[str, str]:
        stored, scales = Rounded.of(self.stage.matrices[kernel.matrix], self.at.weights)
        (depth, columns), rows = stored.shape, kernel.rows
        self.at.multiply_adds += rows * stored.size
        arguments = {
            "float *out": f"m + {kernel.out}",
            "const model_weight *w": self._array("weights", kernel.matrix, stored, pad=True),
        }
        if scales is not None:
            arguments["const float *scales"] = self._array("scales", kernel.matrix, scales.ravel())
        together = min(rows, 4)
        code.line(f"float y[{together}][{padded(columns)}] MODEL_ALIGNED;")
        with code.block(f"for (int top = 0; top < {rows}; top += {together})"):
            code.line(f"const int first = top < {rows - together} ? top : {rows - together};")
            if isinstance(kernel.left, Operand):
                arguments["const float *left"] = self._at(kernel.left)
                stride = kernel.left.row_stride
                code.line(f"const float *x = left + first * {stride};")
            else:
                arguments |= {"const float *m": "m", "const int32_t *at": self._table(kernel.left)}
                stride = depth
                code.line(f"float x[{together * depth}];")
                with code.block(f"for (int i = 0; i < {together * depth}; i++)"):
                    code.line(f"x[i] = m[at[first * {depth} + i]];")
            shape = f"{stride}, {together}, w, 1, {depth}, {padded(columns)}"
            code.line(f"model_multiply_rows((float *)y, x, {shape});")
            with code.block(f"for (int i = 0; i < {together}; i++)"):
                if scales is not None:
                    code.line(f"for (int j = 0; j < {columns}; j++) y[i][j] *= scales[j];")
                code.line(f"model_copy(out + (first + i) * {columns}, y[i], {columns});")
        return arguments


def _move(code: Source, kernel: Move) -> None:
    with code.block(f"for (int i = 0; i < {2 * len(kernel.pairs)}; i += 2)"):
        code.line(f"model_copy(m + pairs[i], m + pairs[i + 1], {kernel.width});")


def _apply(code: Source, kernel: Apply) -> None:
    def leaf(node: Node) -> str | None:
        if node.op != "load":
            return None
        operand = kernel.operands[node.detail]
        row = f"x{node.detail}" + f" + i * {operand.row_stride}" * bool(operand.row_stride)
        return f"model_get({row} + j)" if operand.column_stride else f"model_all(*({row}))"

    rows = f"for (int i = 0; i < {kernel.rows}; i++)"
    columns = f"for (int j = 0; j < {kernel.columns}; j += MODEL_LANES)"
    if kernel.reduction is None:
        with code.block(rows), code.block(columns):
            (value,) = expressions(code, [kernel.expression], leaf)
            code.line(f"model_put(out + i * {kernel.columns} + j, {value});")
        return
    is_sum = kernel.reduction == "sum"
    neutral = "0.0f" if is_sum else "-3.4028235e38f"
    with code.block(rows if kernel.across else columns):
        code.line(f"model_vector total = model_all({neutral});")
        with code.block(columns if kernel.across else rows):
            (value,) = expressions(code, [kernel.expression], leaf)
            value = (
                f"model_first({value}, {kernel.columns} - j, {neutral})" if kernel.across else value
            )
            code.line(f"total += {value};" if is_sum else f"total = model_maximum(total, {value});")
        if not kernel.across:
            code.line("model_put(out + j, total);")
        elif is_sum:
            code.line("out[i] = model_total(total);")
        else:
            code.line("float lanes[MODEL_LANES];", "model_put(lanes, total);", "out[i] = lanes[0];")
            code.line(
                "for (int j = 1; j < MODEL_LANES; j++) if (out[i] < lanes[j]) out[i] = lanes[j];"
            )
