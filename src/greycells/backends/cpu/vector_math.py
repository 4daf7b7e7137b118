"""Elementwise operations on vectors, to within a few units in float32's last place."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.values import FLOAT, Value
from greycells.graph.node import Node

LOG2_E = 1 / math.log(2)
# Adding this to a small float leaves its nearest integer, plus the exponent bias, in the low bits.
_ROUNDER = 1.5 * 2**23 + 127


def exp(x: Value, factor: float = 1.0) -> Value:
    """exp(factor * x): 0 where that would be subnormal, and infinity where it would overflow."""
    power, excess = _exp_parts(x, factor, -127, 128)
    return power * (1 + excess)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(x, -1.0))


def tanh(x: Value) -> Value:
    """Through exp(2x) - 1 taken without cancellation, so that tiny values stay accurate."""
    power, excess = _exp_parts(x, 2.0, -30, 30)
    minus_one = power * excess + (power - 1)
    return minus_one / (minus_one + 2)


def _exp_parts(x: Value, factor: float, lowest: int, highest: int) -> tuple[Value, Value]:
    """A power of two and an excess, such that exp(factor * x) = power * (1 + excess)."""
    scale = factor * LOG2_E
    low, high = sorted((lowest / scale, highest / scale))
    x = x.at_least(low).at_most(high)
    rounded = x.intrinsic("fmuladd", scale, _ROUNDER)
    fraction = x.intrinsic("fmuladd", scale, _ROUNDER - rounded)
    return (rounded.bits() << 23).bits(), fraction * _polynomial(fraction, _exp2_series())


def log(x: Value) -> Value:
    offset = x.bits() - 0x3F3504F3  # the bits of sqrt(1/2), so that the mantissa straddles 1
    exponent = (offset & -0x800000).to(FLOAT) * 2.0**-23
    mantissa = (x.bits() - (offset & -0x800000)).bits()
    result = exponent * math.log(2) + _log1p(mantissa - 1)
    special = (x == 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def softplus(x: Value) -> Value:
    return x.at_least(0) + _log1p(exp(x.intrinsic("fabs"), -1.0))


def sin(x: Value, quarter_turns: int = 0) -> Value:
    """sin(x + quarter_turns * pi / 2), by taking off the nearest multiple of pi in three parts."""
    rounded = x.intrinsic("fmuladd", 1 / math.pi, quarter_turns / 2) + _ROUNDER
    halves = rounded - _ROUNDER - quarter_turns / 2
    for part in (3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7):
        x = halves.intrinsic("fmuladd", -part, x)
    x = x.at_least(-1.6).at_most(1.6)  # so that it is bounded where float32 is too coarse for it
    sign = (rounded.bits() + 1) << 31  # the bias in _ROUNDER is odd
    return ((x * _polynomial(x * x, _sine_series())).bits() ^ sign).bits()


def erf(x: Value) -> Value:
    size = x.intrinsic("fabs").at_most(4.0)
    far = 1 - exp(_polynomial(size - 1, _log_erfc_series()))
    return (size < 1).select(x * _polynomial(x * x, _erf_series()), far.intrinsic("copysign", x))


def _log1p(x: Value) -> Value:
    """log(1 + x) for x between -0.5 and 1, as 2 atanh(x / (2 + x))."""
    s = x / (2 + x)
    return s * _polynomial(s * s, _atanh_series())


@cache
def _exp2_series() -> list[float]:
    """Of (2^f - 1) / f. The interval is a little lopsided so that no point falls on 0 / 0."""
    return _fit(lambda f: np.expm1(f / LOG2_E) / f, 4, -0.5, 0.5001)


@cache
def _atanh_series() -> list[float]:
    return _fit(lambda square: 2 * np.arctanh(np.sqrt(square)) / np.sqrt(square), 4, 0, 1 / 9)


@cache
def _sine_series() -> list[float]:
    return _fit(lambda square: np.sin(np.sqrt(square)) / np.sqrt(square), 5, 0, 1.6**2)


@cache
def _erf_series() -> list[float]:
    return _fit(np.vectorize(lambda square: math.erf(square**0.5) / square**0.5), 6, 0, 1)


@cache
def _log_erfc_series() -> list[float]:
    return _fit(np.vectorize(lambda beyond: math.log(math.erfc(1 + beyond))), 8, 0, 3)


def _fit(function: Callable[[Any], Any], degree: int, low: float, high: float) -> list[float]:
    """The coefficients, highest first, of the polynomial through the Chebyshev points."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    return [float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef[::-1]]


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    result: Any = coefficients[0]
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": lambda a, b: (b == b).select(a.at_least(b), b),
    "minimum": lambda a, b: (b == b).select(a.at_most(b), b),
    "abs": lambda a: a.intrinsic("fabs"),
    "relu": lambda a: a.at_least(0),
    "exp": exp,
    "log": log,
    "sqrt": lambda a: a.intrinsic("sqrt"),
    "sin": sin,
    "cos": lambda a: sin(a, quarter_turns=1),
    "erf": erf,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "stop_gradient": lambda a: a,
    "if_positive": lambda test, a, b: (test > 0).select(a, b),
}


def compute(code: Code, nodes: Iterable[Node], known: dict[Node, Value]) -> dict[Node, Value]:
    """Emit the arithmetic of the nodes, given in order, from the values that are known."""
    values = dict(known)
    for node in nodes:
        if node.op == "constant":
            values[node] = code.number(node.detail)
        elif node not in values:
            values[node] = OPERATIONS[node.op](*(values[arg] for arg in node.args))
    return values
