"""The operators that act on each step's features alone: dense layers, scaling and activations."""

from typing import Any

import numpy as np
import onnx

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.interop.draft import Draft
from greycells.interop.from_onnx.file import Attributes
from greycells.interop.from_onnx.recurrent import ACTIVATIONS
from greycells.networks.activations import Activation
from greycells.networks.sequential import Softmax

_LARGEST = float(np.finfo(np.float32).max)
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        name: ACTIVATIONS[name.lower()]
        for name in ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "HardSigmoid", "Elu")
    },
    "LeakyRelu": ACTIVATIONS["leakyrelu"],
    "ThresholdedRelu": ACTIVATIONS["thresholdedrelu"],
    "Selu": ("selu", {"alpha": 1.6732632, "gamma": 1.050701}),
    "Exp": ("exp", {}),
    "Mish": ("mish", {}),
    "HardSwish": ("hard_silu", {}),
}
ROWWISE = {*_ACTIVATIONS, "Clip", "Softmax", "LogSoftmax", "MatMul", "Gemm"}
ROWWISE |= {"Add", "Sub", "Mul", "Div"}


def add_rowwise(
    draft: Draft, node: onnx.NodeProto, inputs: list[Any], place: int, opset: int
) -> None:
    """All the inputs are constants, but for the one at `place`."""
    operator, x = node.op_type, inputs[place]
    if place and operator not in ("Add", "Sub", "Mul"):
        raise InputError("Only its first input may come from the layer before it.")
    with Attributes(node) as attribute:
        if operator in _ACTIVATIONS:
            name, defaults = _ACTIVATIONS[operator]
            draft.add(Activation(name, tuple(map(attribute, defaults, defaults.values()))))
        elif operator == "Clip":
            _clip(draft, attribute, *inputs[1:])
        elif operator in ("Softmax", "LogSoftmax"):
            if (axis := attribute("axis", -1 if opset >= 13 else 1)) not in (-1, x.ndim - 1):
                raise InputError(f"axis={axis} cannot be honoured: it is not that of the features.")
            draft.add(Softmax(log=operator == "LogSoftmax"))
        elif operator in ("MatMul", "Gemm"):
            _dense(draft, attribute, x, *inputs[1:])
        else:
            constant = _per_feature(inputs[1 - place], x, draft.width)
            _arithmetic(draft, operator, constant, constant_first=place == 1)


def _clip(
    draft: Draft, attribute: Attributes, low: Array | None = None, high: Array | None = None
) -> None:
    bounds = (
        attribute("min", -_LARGEST) if low is None else low.item(),
        attribute("max", _LARGEST) if high is None else high.item(),
    )
    draft.add(Activation("clip", tuple(np.clip(bounds, -_LARGEST, _LARGEST))))


def _arithmetic(draft: Draft, operator: str, constant: Array, constant_first: bool) -> None:
    ones, zeros = np.ones_like(constant), np.zeros_like(constant)
    match operator:
        case "Add":
            draft.scale(ones, constant)
        case "Sub" if constant_first:
            draft.scale(-ones, constant)
        case "Sub":
            draft.scale(ones, -constant)
        case "Mul":
            draft.scale(constant, zeros)
        case "Div":
            draft.scale(1 / constant, zeros)


def _dense(
    draft: Draft, attribute: Attributes, x: Array, matrix: Array, bias: Array | None = None
) -> None:
    attribute.one_of("transA", 0)
    if matrix.ndim != 2 or matrix.dtype.kind != "f":
        raise InputError(f"Its weight is {matrix.dtype} {matrix.shape}, not a matrix of floats.")
    weight = attribute("alpha", 1.0) * (matrix if attribute("transB") else matrix.T)
    beta = attribute("beta", 1.0)
    draft.dense(weight, None if bias is None else beta * _per_feature(bias, x, len(weight)))


def _per_feature(constant: Array, x: Array, width: int) -> Array:
    if constant.ndim > x.ndim or constant.size not in (1, *constant.shape[-1:]):
        raise InputError(f"Its constant, of shape {constant.shape}, varies by step or by row.")
    if constant.dtype.kind != "f":
        raise InputError(f"Its constant has the dtype {constant.dtype}.")
    return np.broadcast_to(constant.ravel(), width).astype(np.float64)
