"""The activations that other libraries name, written with a cell's operations."""

from collections.abc import Callable
from dataclasses import dataclass

from greycells.checks import one_of
from greycells.graph.inits import finite
from greycells.graph.node import Node
from greycells.graph.operations import (
    exp,
    gelu,
    if_positive,
    maximum,
    minimum,
    relu,
    sigmoid,
    silu,
    softplus,
    tanh,
)
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.operations.elementwise import Elementwise, argument


def labelled(label: str, function: Callable[..., Node], *values: Node) -> Node:
    """Arithmetic on a network's values of one width, as one operation with this name."""
    arguments = [argument(place) for place in range(len(values))]
    return applied(Elementwise.of(function(*arguments), arguments, label), *values)


def _clip(x: Node, low: float, high: float) -> Node:
    return minimum(maximum(x, low), high)


_FUNCTIONS: dict[str, Callable[..., Node]] = {
    "linear": lambda x: x,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "relu": relu,
    "softplus": softplus,
    "exp": exp,
    "gelu": gelu,
    "softsign": lambda x: x / (1 + abs(x)),
    "silu": silu,
    "mish": lambda x: x * tanh(softplus(x)),
    "hard_silu": lambda x: x * _clip(x / 6 + 0.5, 0, 1),
    "clip": _clip,
    "affine": lambda x, slope, offset: slope * x + offset,
    "hard_sigmoid": lambda x, slope, offset: _clip(slope * x + offset, 0, 1),
    "scaled_tanh": lambda x, height, slope: height * tanh(slope * x),
    "leaky_relu": lambda x, slope: if_positive(x, x, slope * x),
    "thresholded_relu": lambda x, threshold: if_positive(x - threshold, x, 0.0),
    "elu": lambda x, depth: relu(x) + depth * (exp(minimum(x, 0.0)) - 1),
    "selu": lambda x, depth, scale: scale * _FUNCTIONS["elu"](x, depth),
}


@dataclass(frozen=True)
class Activation:
    """An elementwise function, with the numbers that shape it: `Activation("elu", (1.0,))`."""

    name: str
    numbers: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        one_of("An activation", self.name, tuple(_FUNCTIONS))
        numbers = tuple(finite(number, f"The activation {self.name}") for number in self.numbers)
        object.__setattr__(self, "numbers", numbers)

    def __call__(self, x: Node) -> Node:
        return _FUNCTIONS[self.name](x, *self.numbers)

    def as_layer(self, x: Node) -> Node:
        """In a network: as an operation of its own, which the outline names."""
        return x if self.name == "linear" else labelled(str(self), self, x)

    def __str__(self) -> str:
        numbers = ", ".join(f"{number:g}" for number in self.numbers)
        return f"{self.name}({numbers})" if numbers else self.name


@dataclass(frozen=True)
class Softmax:
    """Named beside the activations, though it reads all of a step's features."""

    log: bool = False

    def __str__(self) -> str:
        return "log_softmax" if self.log else "softmax"

    def as_layer(self, x: Node) -> Node:
        return applied(ops.Softmax(bool(self.log)), x)
