"""A symbolic tensor. Its elements are serial numbers, so NumPy itself can rearrange them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.graph.evaluation import evaluate
from greycells.graph.node import Node, lift, ordered
from greycells.networks.operations.elementwise import argument

LARGEST = float(np.finfo(np.float32).max)


def _arithmetic(function: Callable[[Any, Any], Any], swapped: bool = False) -> Any:
    return lambda *pair: apply(function, *pair[:: -1 if swapped else 1])


@dataclass(frozen=True, eq=False)
class Symbol:
    """It is indexed, transposed, reshaped and broadcast as a NumPy array is."""

    tracer: Any
    ids: Array

    __array_ufunc__ = None  # so that an array on the left defers to this arithmetic
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    @property
    def ndim(self) -> int:
        return self.ids.ndim

    @property
    def size(self) -> int:
        return self.ids.size

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Symbol:
        return Symbol(self.tracer, np.asarray(self.ids[index]))

    def reshape(self, *shape: Any) -> Symbol:
        return Symbol(self.tracer, self.ids.reshape(*shape))

    def transpose(self, *axes: Any) -> Symbol:
        return Symbol(self.tracer, self.ids.transpose(*axes))

    def swapaxes(self, first: int, second: int) -> Symbol:
        return Symbol(self.tracer, self.ids.swapaxes(first, second))


Value = Any  # a `Symbol`; or a constant, which is an array or a number


def tracer_of(*values: Value) -> Any:
    """None if all are constants."""
    return next((value.tracer for value in values if isinstance(value, Symbol)), None)


def rearranged(function: Callable[..., Any], *values: Value) -> Value:
    """What a NumPy function that only moves elements gives: a value, or a list of them."""
    if (tracer := tracer_of(*values)) is None:
        return function(*values)
    result = function(*(tracer.lifted(value).ids for value in values))
    if isinstance(result, list):
        return [Symbol(tracer, part) for part in result]
    return Symbol(tracer, np.asarray(result))


def moved(x: Value, source: int, destination: int) -> Value:
    """As NumPy's `moveaxis`."""
    return rearranged(lambda array: np.moveaxis(array, source, destination), x)


def concatenate(values: list[Value], axis: int) -> Value:
    return rearranged(lambda *parts: np.concatenate(parts, axis), *values)


def apply(function: Callable[..., Node], *values: Value, label: str = "") -> Value:
    """A cell's arithmetic, elementwise on values that broadcast. An outline shows the `label`."""
    if (tracer := tracer_of(*values)) is None:
        result = lift(function(*map(argument, range(len(values)))))
        return np.asarray(evaluate(ordered([result]), values.__getitem__)[result])
    nodes, operands = [], list[Array]()
    for value in values:
        if not isinstance(value, Symbol) and np.size(value) and np.all(value == np.ravel(value)[0]):
            nodes.append(lift(float(np.clip(np.ravel(value)[0], -LARGEST, LARGEST))))
        else:
            nodes.append(argument(len(operands)))
            operands.append(tracer.lifted(value).ids)
    shape = np.broadcast_shapes(*map(shape_of, values))
    tracer.budget.check("Its result", (len(operands), *shape))
    stacked = np.stack([np.broadcast_to(ids, shape) for ids in operands], axis=-1)
    return tracer.mapped(lift(function(*nodes)), stacked[..., None], label=label)


def shape_of(value: Value) -> tuple[int, ...]:
    return getattr(value, "shape", ())
