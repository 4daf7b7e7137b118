"""What cells and networks both compute on the last axis: arithmetic, norms and affine maps."""

from collections.abc import Sequence

from greycells.exports.blocks import Weights
from greycells.exports.onnx.builder import Builder
from greycells.graph.lowering import EPSILON
from greycells.graph.node import Node

_OPERATORS = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "stop_gradient": "Identity",
    **{op: op.title() for op in ("add", "abs", "exp", "log", "sqrt", "sin", "cos", "erf")},
    **{op: op.title() for op in ("relu", "tanh", "sigmoid", "softplus")},
}


def elementwise(onnx: Builder, node: Node, args: Sequence[str]) -> str:
    if node.op == "constant":
        return onnx.constant(node.detail)
    if node.op == "if_positive":
        return onnx("Where", onnx("Greater", args[0], 0.0), *args[1:])
    return onnx(_OPERATORS[node.op], *args)


def normalised(onnx: Builder, kind: str, x: str) -> str:
    """`kind` is "layer_norm" or "rms_norm"."""
    if kind == "layer_norm":
        x = onnx("Sub", x, onnx("ReduceMean", x, axes=[-1]))
    mean_square = onnx("ReduceMean", onnx("Mul", x, x), axes=[-1])
    return onnx("Div", x, onnx("Sqrt", onnx("Add", mean_square, EPSILON)))


def affine(onnx: Builder, weights: Weights, x: str, name: str, tied: str | None = None) -> str:
    """The weight is stored as a state dict has it; runtimes transpose it once."""
    weight, bias = f"{tied or name}.weight", f"{name}.bias"
    product = onnx("MatMul", x, onnx("Transpose", onnx.constant(weights[weight], weight)))
    return onnx("Add", product, onnx.constant(weights[bias], bias)) if bias in weights else product
