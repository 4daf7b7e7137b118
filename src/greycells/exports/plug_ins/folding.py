"""A network as plug-ins hold one: layers in a row, with every affine map folded into the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError, spelled
from greycells.exports.blocks import Blocks, stacked
from greycells.exports.variants import KERAS_ORDERS, Variant, stock_name
from greycells.networks import operations as ops
from greycells.networks.activations import Activation
from greycells.networks.executor import Executor
from greycells.networks.operations.elementwise import argument
from greycells.networks.outline import described
from greycells.networks.streaming.builder import AffineMap
from greycells.networks.streaming.rules import folded

WIDEST = 2_048  # features; each value becomes a square matrix
LEARNED_START = Variant("lstm", learned_start=True)
ACTIVATIONS = {name: Activation(name) for name in ("tanh", "relu", "sigmoid")}
ACTIVATIONS["elu"] = Activation("elu", (1,))


class Dense(NamedTuple):
    weight: Array  # (outputs, inputs)
    bias: Array


class Convolution(NamedTuple):
    weight: Array  # (outputs, inputs, kernel)
    bias: Array
    dilation: int


@dataclass(frozen=True)
class Recurrent:
    """One layer, with its gates in Keras's order. `start` is (states, hidden)."""

    cell: str
    blocks: Blocks
    start: Array

    @property
    def size(self) -> int:
        return int(self.blocks.state_weight.shape[1])


Layer = Dense | Convolution | Recurrent | str  # a string names an activation


class Folded(NamedTuple):
    """The output is the last layer's, plus `skip @ input`."""

    layers: list[Layer]
    skip: Array  # (outputs, inputs)


def folded_network(executor: Executor) -> Folded:
    """Raises an error that says what stands in the way, and how to train without it."""
    graph = executor.graph
    if reason := graph.looks_ahead():
        raise InputError(
            f"A plug-in runs a sample at a time, but {reason}. Train a model with a value for "
            "each step, as `greycells train regress dry.wav wet.wav` does."
        )
    first = graph.types[graph.inputs[0]]
    if len(graph.inputs) + len(graph.outputs) > 2 or first.kind not in ("numbers", "raw"):
        raise InputError("The format holds one input and one output, both of numbers.")
    if "m1.outputs" in graph.names:
        raise InputError(
            f"The format holds one network, and this is an ensemble. Train with "
            f"{spelled('members', 1)}."
        )
    if (widest := max(found.width for found in graph.types)) > WIDEST:
        raise InputError(f"A layer is {widest:,} wide, and the limit is {WIDEST:,}.")
    return _Folding(executor).result()


class _Folding:
    """Each value is an affine map of sources: 0 is the input, and n the result of n layers."""

    def __init__(self, executor: Executor) -> None:
        self.graph, self.declared, self.layers = executor.graph, executor.weights, list[Layer]()
        self.weights = executor.parameters.named(np.asarray(executor.parameters.values, float))

    def result(self) -> Folded:
        values: dict[int, AffineMap] = {}
        for value in self.graph.needed(self.graph.outputs):
            args = [values[arg] for arg in self.graph.vertices[value].args]
            values[value] = self._applied(value, *args)
        output = values[self.graph.outputs[0]]
        skip = np.zeros((self.graph.types[self.graph.inputs[0]].width, len(output.bias)))
        if self.layers:
            skip = output.matrices.get(0, skip)
            output = replace(output, matrices={s: m for s, m in output.matrices.items() if s})
        self._compute(output, always=not self.layers)
        return Folded(self.layers, skip.T)

    def _applied(self, value: int, *args: AffineMap) -> AffineMap:
        width, operation = self.graph.types[value].width, self.graph.vertices[value].operation
        match operation:
            case ops.Input():
                return self._latest(width)
            case ops.Vector(name=name):
                return AffineMap({}, self.weights[name])
            case ops.Constant(values=values):
                return AffineMap({}, values.astype(float))
            case ops.Dropout() | ops.Last() | ops.Broadcast():
                return args[0]
            case ops.Standardize(centre=centre, spread=spread):
                return (args[0] + AffineMap({}, -centre)).times(1 / spread)
            case ops.Rescale(centre=centre, spread=spread):
                return args[0].times(spread) + AffineMap({}, centre)
            case ops.Slice(start=start, stop=stop):
                return _mapped(args[0], lambda rows: rows[..., start:stop])
            case ops.Repeat(times=times):
                return _mapped(args[0], lambda rows: rows.repeat(times, axis=-1))
            case ops.Linear(name=name):
                weight = np.asarray(self.declared[value].arrays[0], float)
                bias = self.weights.get(f"{name}.bias", np.zeros(width))
                return _mapped(args[0], lambda rows: rows @ weight.T) + AffineMap({}, bias)
            case ops.Elementwise() if affine := folded(operation, args):
                return affine
            case ops.Elementwise() if len(args) == 1 and (known := _activation(operation)):
                return self._added(known, self._compute(args[0]))
            case ops.Softmax(log=False):
                return self._added("softmax", self._compute(args[0]))
            case ops.Convolution(name=name, stride=1, groups=1, dilation=dilation):
                self._compute(args[0])  # a shift cannot be folded in: the past starts at zero
                bias = self.weights.get(f"{name}.bias", np.zeros(width))
                layer = Convolution(self.weights[f"{name}.weight"], bias, dilation)
                return self._added(layer, width)
            case ops.Recurrence():
                return self._recurrent(operation, args[0])
        what = described(self.graph, value) or type(operation).__name__
        raise InputError(
            f"The format has no such layer as {what!r}. Export it as .h, or train a model with "
            f"{spelled('cell', 'lstm')} and without {spelled('network')}."
        )

    def _recurrent(self, operation: ops.Recurrence, x: AffineMap) -> AffineMap:
        learns_start = operation.cell.states == LEARNED_START.cell().states
        cell = "lstm" if learns_start else stock_name(operation.cell)
        if cell not in ("gru", "lstm"):
            raise InputError(
                f"The format has no cell {operation.cell.name}. Train with "
                f"{spelled('cell', 'lstm')}."
            )
        for option, plain in (("projection_size", None), ("heads", 1)):
            if getattr(operation, option, plain) != plain:
                raise InputError(f"The format has no {option}. Train without {spelled(option)}.")
        for index in range(operation.layers):
            at, (weight, bias) = f"{operation.name}.l{index}".lstrip("."), self._read(x)
            blocks = stacked(KERAS_ORDERS[cell], self.weights, at, len(bias))
            blocks = blocks._replace(
                input_weight=blocks.input_weight @ weight,
                input_bias=blocks.input_weight @ bias + blocks.input_bias,
            )
            zeros = np.zeros(operation.size)
            start = [self.weights.get(f"{at}.initial_{state}", zeros) for state in "hc"]
            x = self._added(Recurrent(cell, blocks, np.array(start)), operation.size)
        return x

    def _read(self, x: AffineMap) -> Dense:
        if list(x.matrices) != [len(self.layers)]:
            raise InputError(
                "The format holds layers in a row, and this network has a branch. "
                f"Train without {spelled('network')}."
            )
        return Dense(x.matrices[len(self.layers)].T, x.bias)

    def _compute(self, x: AffineMap, always: bool = False) -> int:
        """Make the value the latest layer's result. Gives its width."""
        dense = self._read(x)
        if always or dense.bias.any() or not np.array_equal(dense.weight, np.eye(len(dense.bias))):
            self.layers.append(dense)
        return len(dense.bias)

    def _added(self, layer: Layer, width: int) -> AffineMap:
        self.layers.append(layer)
        return self._latest(width)

    def _latest(self, width: int) -> AffineMap:
        return AffineMap({len(self.layers): np.eye(width)}, np.zeros(width))


def _mapped(x: AffineMap, linear: Callable[[Array], Any]) -> AffineMap:
    return AffineMap({source: linear(m) for source, m in x.matrices.items()}, linear(x.bias))


def _activation(operation: ops.Elementwise) -> str | None:
    result = operation.expression([x := argument(0)])
    return next((name for name, known in ACTIVATIONS.items() if known(x) is result), None)
