"""The elementwise operations: how a cell spells each, what it means, and its derivative."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from greycells.graph.node import CellError, Node, lift

Operand = Node | float


def sigmoid(a: Operand) -> Node:
    """1 / (1 + exp(-a))"""
    return Node("sigmoid", a)


def tanh(a: Operand) -> Node:
    """The hyperbolic tangent."""
    return Node("tanh", a)


def relu(a: Operand) -> Node:
    """maximum(a, 0), with a gradient of zero at zero."""
    return Node("relu", a)


def softplus(a: Operand) -> Node:
    """log(1 + exp(a)), without overflow."""
    return Node("softplus", a)


def exp(a: Operand) -> Node:
    """e to the power of a."""
    return Node("exp", a)


def log(a: Operand) -> Node:
    """The natural logarithm."""
    return Node("log", a)


def sqrt(a: Operand) -> Node:
    """The square root."""
    return Node("sqrt", a)


def sin(a: Operand) -> Node:
    """The sine, of radians."""
    return Node("sin", a)


def cos(a: Operand) -> Node:
    """The cosine, of radians."""
    return Node("cos", a)


def silu(a: Operand) -> Node:
    """a * sigmoid(a), also called swish."""
    return a * sigmoid(a)


def gelu(a: Operand) -> Node:
    """a times the standard normal distribution function of a; exact, as PyTorch's default."""
    return a * (0.5 + 0.5 * Node("erf", a * math.sqrt(0.5)))


def maximum(a: Operand, b: Operand) -> Node:
    """The larger value. At a tie the two share the gradient."""
    return Node("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Node:
    """The smaller value. At a tie the two share the gradient."""
    return Node("minimum", a, b)


def if_positive(test: Operand, then: Operand, otherwise: Operand) -> Node:
    """`then` where `test` is above zero, and `otherwise` elsewhere."""
    return Node("if_positive", test, then, otherwise)


def where(condition: Operand, then: Operand, otherwise: Operand) -> Node:
    """`then` where a comparison such as `a > b` holds. A comparison by itself is 1 or 0."""
    test = lift(condition)
    if test.op == "if_positive" and all(arg.op == "constant" for arg in test.args[1:]):
        return if_positive(test.args[0], *(then if a.detail else otherwise for a in test.args[1:]))
    return if_positive(abs(test), then, otherwise)


def concat(*values: Node) -> Node:
    """The values' features, side by side."""
    if not values:
        raise CellError("concat needs at least one value.")
    return Node("concat", *values) if len(values) > 1 else lift(values[0])


@overload
def layer_norm(value: Node, /) -> Node: ...
@overload
def layer_norm(value: Node, other: Node, /, *more: Node) -> tuple[Node, ...]: ...
def layer_norm(*values: Node) -> Node | tuple[Node, ...]:
    """Shift and scale each row to mean 0 and variance 1, with no gain or bias and epsilon 1e-5.

    Several values are normalised jointly, as if they lay side by side, and come back as a tuple.
    """
    if not values:
        raise CellError("layer_norm needs at least one value.")
    results = tuple(Node("layer_norm", *values, detail=index) for index in range(len(values)))
    return results[0] if len(results) == 1 else results


def rms_norm(value: Node) -> Node:
    """Divide each row by its root mean square, with no gain and epsilon 1e-5."""
    return Node("rms_norm", value)


def stop_gradient(a: Operand) -> Node:
    """The value itself, through which no gradient passes."""
    return Node("stop_gradient", a)


@dataclass(frozen=True)
class Elementwise:
    """`meaning` computes it in NumPy. `derivative(g, y, *args)` gives each argument's gradient."""

    arity: int
    meaning: Callable[..., Any]
    derivative: Callable[..., tuple[Operand, ...]]


def _to_larger(g: Node, a: Node, b: Node) -> tuple[Node, Node]:
    share = if_positive(a - b, g, if_positive(b - a, 0.0, g * 0.5))
    return share, g - share


ELEMENTWISE = {
    "add": Elementwise(2, np.add, lambda g, y, a, b: (g, g)),
    "subtract": Elementwise(2, np.subtract, lambda g, y, a, b: (g, -g)),
    "multiply": Elementwise(2, np.multiply, lambda g, y, a, b: (g * b, g * a)),
    "divide": Elementwise(2, np.divide, lambda g, y, a, b: (g / b, -(g / b) * y)),
    "maximum": Elementwise(2, np.maximum, lambda g, y, a, b: _to_larger(g, a, b)),
    "minimum": Elementwise(2, np.minimum, lambda g, y, a, b: _to_larger(g, b, a)),
    "abs": Elementwise(1, np.abs, lambda g, y, a: (if_positive(a, g, if_positive(-a, -g, 0.0)),)),
    "relu": Elementwise(1, lambda a: np.maximum(a, 0), lambda g, y, a: (if_positive(y, g, 0.0),)),
    "exp": Elementwise(1, np.exp, lambda g, y, a: (g * y,)),
    "log": Elementwise(1, np.log, lambda g, y, a: (g / a,)),
    "sqrt": Elementwise(1, np.sqrt, lambda g, y, a: (g * (0.5 / y),)),
    "sin": Elementwise(1, np.sin, lambda g, y, a: (g * cos(a),)),
    "cos": Elementwise(1, np.cos, lambda g, y, a: (-g * sin(a),)),
    "erf": Elementwise(
        1,
        np.vectorize(math.erf, otypes=[np.float64]),
        lambda g, y, a: (g * (2 / math.sqrt(math.pi) * exp(-a * a)),),
    ),
    "tanh": Elementwise(1, np.tanh, lambda g, y, a: (g * (1 - y * y),)),
    "sigmoid": Elementwise(
        1, lambda a: np.exp(-np.logaddexp(0, -a)), lambda g, y, a: (g * (y * (1 - y)),)
    ),
    "softplus": Elementwise(1, lambda a: np.logaddexp(0, a), lambda g, y, a: (g * sigmoid(a),)),
    "stop_gradient": Elementwise(1, np.positive, lambda g, y, a: (0.0,)),
    "if_positive": Elementwise(
        3,
        lambda test, a, b: np.where(test > 0, a, b),
        lambda g, y, test, a, b: (0.0, if_positive(test, g, 0.0), if_positive(test, 0.0, g)),
    ),
}

ACTIVATIONS = frozenset({"sigmoid", "tanh", "relu", "softplus", "exp"})
