"""The elementwise operators: exact in NumPy on constants, and a cell's arithmetic on symbols."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from greycells.graph.node import Node
from greycells.graph.operations import (
    cos,
    exp,
    gelu,
    if_positive,
    log,
    maximum,
    minimum,
    relu,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from greycells.interop.from_onnx.calls import Call, constant, rule
from greycells.interop.from_onnx.recurrent import ACTIVATIONS
from greycells.interop.symbolic.functions import weight_for
from greycells.interop.symbolic.symbol import LARGEST, Symbol, Value, apply, rearranged, tracer_of
from greycells.networks.activations import Activation


def _divide(a: Any, b: Any) -> Any:
    """Whole numbers are rounded towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _unequal(a: Node, b: Node) -> Node:
    return if_positive(abs(a - b), 1.0, 0.0)


# Each on constants, and on symbols, where true is 1 and false is 0.
_ELEMENTWISE: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "Add": (operator.add, operator.add),
    "Sub": (operator.sub, operator.sub),
    "Mul": (operator.mul, operator.mul),
    "Div": (_divide, operator.truediv),
    "Neg": (operator.neg, operator.neg),
    "Abs": (abs, abs),
    "Sign": (lambda x: np.sign(x), lambda x: if_positive(x, 1.0, if_positive(-x, -1.0, 0.0))),
    "Sum": (lambda *xs: reduce(np.add, xs), lambda *xs: reduce(operator.add, xs)),
    "Mean": (lambda *xs: sum(xs) / len(xs), lambda *xs: reduce(operator.add, xs) / len(xs)),
    "Max": (lambda *xs: reduce(np.maximum, xs), lambda *xs: reduce(maximum, xs)),
    "Min": (lambda *xs: reduce(np.minimum, xs), lambda *xs: reduce(minimum, xs)),
    "Equal": (operator.eq, lambda a, b: 1 - _unequal(a, b)),
    "Greater": (operator.gt, lambda a, b: if_positive(a - b, 1.0, 0.0)),
    "Less": (operator.lt, lambda a, b: if_positive(b - a, 1.0, 0.0)),
    "GreaterOrEqual": (operator.ge, lambda a, b: if_positive(b - a, 0.0, 1.0)),
    "LessOrEqual": (operator.le, lambda a, b: if_positive(a - b, 0.0, 1.0)),
    "Not": (operator.invert, lambda x: 1 - x),
    "And": (operator.and_, minimum),
    "Or": (operator.or_, maximum),
    "Xor": (operator.xor, _unequal),
    "IsNaN": (lambda x: np.isnan(x), lambda x: if_positive(abs(x) + 1, 0.0, 1.0)),
}
_FUNCTIONS: dict[str, Callable[[Node], Node]] = {
    "Reciprocal": lambda x: 1 / x,
    "Sqrt": sqrt,
    "Log": log,
    "Sin": sin,
    "Cos": cos,
    "Erf": lambda x: Node("erf", x),
}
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
_ROUNDING = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}
ON_CONSTANTS = {*_ROUNDING, "Mod", "DequantizeLinear", "Range", "ConstantOfShape"}


@rule(*_ELEMENTWISE)
def _elementwise(call: Call, *values: Value) -> Value:
    call.check_size(*np.broadcast_shapes(*(value.shape for value in values)))
    exact, traced = _ELEMENTWISE[call.operator]
    if (tracer := tracer_of(*values)) is None:
        return exact(*values)
    if call.operator in ("Add", "Sub", "Mul", "Div"):
        values = tuple(
            tracer.learned(x, "weight" if call.operator in ("Mul", "Div") else "bias")
            if call.is_weight(place, x)
            else x
            for place, x in enumerate(values)
        )
    return apply(traced, *values)


def _applied(function: Callable[..., Node], *values: Value, label: str = "") -> Value:
    """Constants keep their type."""
    result = apply(function, *values, label=label)
    return result if isinstance(result, Symbol) else result.astype(values[0].dtype)


@rule(*_FUNCTIONS)
def _function(call: Call, x: Value) -> Value:
    return _applied(_FUNCTIONS[call.operator], x, label=call.operator.lower())


@rule(*_ACTIVATIONS)
def _activation(call: Call, x: Value) -> Value:
    name, defaults = _ACTIVATIONS[call.operator]
    activation = Activation(name, tuple(map(call, defaults, defaults.values())))
    return _applied(activation, x, label=str(activation))


@rule("Gelu")
def _gelu(call: Call, x: Value) -> Value:
    def approximate(x: Node) -> Node:
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    is_exact = call.one_of("approximate", "none", "tanh") == "none"
    return _applied(gelu if is_exact else approximate, x, label="gelu")


@rule("Celu")
def _celu(call: Call, x: Value) -> Value:
    alpha = call("alpha", 1.0)
    return _applied(lambda x: relu(x) + alpha * (exp(minimum(x, 0.0) / alpha) - 1), x, label="celu")


@rule("Swish")
def _swish(call: Call, x: Value) -> Value:
    alpha = call("alpha", 1.0)
    return _applied(lambda x: x * sigmoid(alpha * x), x, label="silu")


@rule("PRelu")
def _prelu(call: Call, x: Value, slope: Value) -> Value:
    return _applied(lambda x, slope: if_positive(x, x, slope * x), x, weight_for(x, slope))


@rule("Clip")
def _clip(call: Call, x: Value, low: Value = None, high: Value = None) -> Value:
    low = np.array(call("min", -LARGEST)) if low is None else low
    high = np.array(call("max", LARGEST)) if high is None else high
    if tracer_of(low, high):
        return apply(lambda x, low, high: minimum(maximum(x, low), high), x, low, high)
    activation = Activation("clip", tuple(np.clip([low.item(), high.item()], -LARGEST, LARGEST)))
    return _applied(activation, x, label=str(activation))


@rule("Where")
def _where(call: Call, condition: Value, then: Value, otherwise: Value) -> Value:
    call.check_size(*np.broadcast_shapes(condition.shape, then.shape, otherwise.shape))
    if isinstance(condition, Symbol):
        return apply(if_positive, condition, then, otherwise)
    return rearranged(lambda a, b: np.where(condition, a, b), then, otherwise)


@rule("Pow")
def _power(call: Call, x: Value, exponent: Value) -> Value:
    call.check_size(*np.broadcast_shapes(x.shape, exponent.shape))
    if not tracer_of(x, exponent):
        return np.power(x, exponent, dtype=np.float64).astype(x.dtype)
    powers = [] if isinstance(exponent, Symbol) else np.unique(exponent).tolist()
    if len(powers) == 1 and abs(powers[0]) in (0.5, *range(1, 17)):
        return apply(lambda x, _: x ** powers[0], x, exponent)

    def power(x: Node, y: Node) -> Node:
        """A negative x has only whole powers, whose cosine is their sign."""
        signed = exp(y * log(abs(x))) * if_positive(-x, cos(math.pi * y), 1.0)
        return if_positive(abs(y), signed, 1.0)

    return apply(power, x, exponent)


@rule(*_ROUNDING)
def _rounding(call: Call, x: Value) -> Value:
    return _ROUNDING[call.operator](constant("input", x))


@rule("DequantizeLinear")
def _dequantize(call: Call, x: Value, scale: Value, zero: Value = None) -> Value:
    call("output_dtype")
    axis, block = call("axis", 1), call("block_size")

    def spread(value: Value) -> Value:
        if block:
            return constant("scale", value).take(np.arange(x.shape[axis]) // block, axis)
        return value.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if value.size > 1 else value

    x = constant("input", x).astype(np.float32)
    centred = x if zero is None else x - weight_for(x, spread(zero)).astype(np.float32)
    return centred * weight_for(x, spread(scale))


@rule("Mod")
def _modulo(call: Call, a: Value, b: Value) -> Value:
    call.check_size(*np.broadcast_shapes(a.shape, b.shape))
    return (np.fmod if call("fmod") else np.mod)(constant("input", a), constant("divisor", b))
