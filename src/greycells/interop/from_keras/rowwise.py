"""Keras's layers that take each step by itself: dense layers, norms, activations and merges."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add, mul, sub, truediv
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.graph.lowering import EPSILON
from greycells.graph.node import Node, lift
from greycells.graph.operations import if_positive, layer_norm, maximum, minimum, relu
from greycells.interop.from_keras.settings import Settings
from greycells.interop.from_keras.values import Apply, Value
from greycells.interop.layers import Layers
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import concat

MERGES: dict[str, Any] = {"Add": add, "Average": add, "Subtract": sub, "Multiply": mul}
MERGES |= {"Maximum": maximum, "Minimum": minimum, "TrueDivide": truediv, "Divide": truediv}
_TENSORFLOW_OPERATORS = {"__operators__.add": "Add", "math.add": "Add", "math.multiply": "Multiply"}
_TENSORFLOW_OPERATORS |= {"math.subtract": "Subtract", "math.truediv": "Divide"}


class SharedStepsError(Exception):
    """A layer merges the steps of two inputs, which must therefore be on one axis."""


def embedding(settings: Settings) -> Apply:
    tokens, masks = settings.size("input_dim"), settings.take("mask_zero")
    table = settings.weight(tokens, settings.size("output_dim"))
    settings.layer.tokens[0] = tokens

    def apply(layers: Layers, ids: Value) -> Value:
        value = ids.with_node(layers.embedding(ids.node, table.array))
        return replace(value, mask=layers.nonzero_tokens(ids.node)) if masks else value

    return apply


def masking(settings: Settings) -> Apply:
    padding = settings.take("mask_value")

    def apply(layers: Layers, value: Value) -> Value:
        x = value.steps(layers)
        mask = if_positive(abs(x - padding).sum(), 1.0, 0.0)
        return replace(value, node=x * mask, mask=mask)

    return apply


def dense(settings: Settings) -> Apply:
    units = settings.size("units")
    kernel = settings.weight(None, units)
    biases = [settings.weight(units)] if settings.take("use_bias", True) else []
    activation = settings.activation("activation")

    def apply(layers: Layers, value: Value) -> Value:
        y = layers.dense(value.node, kernel.array.T, *(bias.array for bias in biases))
        return value.with_node(activation.as_layer(y))

    return apply


def activation(settings: Settings) -> Apply:
    function = settings.as_activation()

    def apply(layers: Layers, value: Value) -> Value:
        if settings.kind == "Softmax" and value.mask is not None:
            raise InputError("A mask is not supported here. Use Activation('softmax').")
        return value.with_node(function.as_layer(value.node))

    return apply


def prelu(settings: Settings) -> Apply:
    is_shared = settings.one_of("shared_axes", None, [1]) is not None
    slopes = settings.weight(*[1] * is_shared, None)

    def apply(layers: Layers, value: Value) -> Value:
        x = value.node
        return value.with_node(
            relu(x) + layers.vector("slope", slopes.array.ravel()) * minimum(x, 0.0)
        )

    return apply


def _gain_and_shift(settings: Settings) -> Callable[[int], list[Array]]:
    """Gives a function of the width, to call once the weights have been read."""
    own = {name: settings.weight(None) for name in ("scale", "center") if settings.take(name)}
    return lambda width: [
        own[name].array if name in own else np.full(width, default)
        for name, default in (("scale", 1.0), ("center", 0.0))
    ]


def batch_normalization(settings: Settings) -> Apply:
    axis, epsilon = settings.take("axis"), settings.take("epsilon")
    learned = _gain_and_shift(settings)
    mean, variance = (settings.weight(None, trainable=False) for _ in range(2))

    def apply(layers: Layers, value: Value) -> Value:
        value.require_last_axis(axis)
        statistics = mean.array, variance.array, epsilon
        return value.with_node(
            layers.batch_norm(value.node, *statistics, *learned(len(mean.array)))
        )

    return apply


def layer_normalization(settings: Settings) -> Apply:
    settings.one_of("rms_scaling", False)
    axis, epsilon = settings.take("axis"), settings.take("epsilon")
    learned = _gain_and_shift(settings)

    def apply(layers: Layers, value: Value) -> Value:
        value.require_last_axis(axis)
        # Scaling the input is the same as choosing another epsilon.
        normalised = layer_norm(value.node * (EPSILON / epsilon) ** 0.5)
        return value.with_node(layers.scaled(normalised, *learned(layers.p.width(value.node))))

    return apply


def normalization(settings: Settings) -> Apply:
    axis, inverts = settings.take("axis") or [], settings.take("invert")
    given = [settings.take(name) for name in ("mean", "variance")]
    shapes = [[None] * bool(axis)] * 2 + [[]] if given[0] is None else []  # the last is a count
    adapted = [settings.weight(*shape, trainable=False) for shape in shapes]

    def apply(layers: Layers, value: Value) -> Value:
        value.require_last_axis(axis or -1)
        mean, variance = [each.array for each in adapted[:2]] or map(_numbers, given)
        centre, spread = _constant(mean), _constant(np.maximum(np.sqrt(variance), 1e-7))
        x = value.node
        return value.with_node(x * spread + centre if inverts else (x - centre) / spread)

    return apply


def rescaling(settings: Settings) -> Apply:
    scale, offset = (_constant(_numbers(settings.take(name))) for name in ("scale", "offset"))
    return lambda layers, value: value.with_node(value.node * scale + offset)


def _numbers(saved: Any) -> Array:
    return np.array(saved["config"]["value"] if isinstance(saved, dict) else saved, float)


def _constant(values: Array) -> Node:
    if np.size(values) != np.shape(np.atleast_1d(values))[-1] or not np.isfinite(values).all():
        raise InputError("Its constants must be finite, with one for each feature at most.")
    return applied(ops.Constant(np.ravel(values).astype(np.float32)))


def merge(settings: Settings) -> Apply:
    """A merging layer, or arithmetic between tensors and numbers."""
    kind, axis = settings.kind, settings.take("axis", -1)
    if kind == "TFOpLambda":
        kind = _TENSORFLOW_OPERATORS.get(settings.take("function"), "")
    if not kind:
        settings.refuse_layer()

    def apply(layers: Layers, *args: Value | float) -> Value:
        values = [arg for arg in args if isinstance(arg, Value)]
        axes = [layers.p.type(value.node).axis for value in values]
        if len(inputs := {axis.name.split()[0] for axis in axes if axis.is_time}) > 1:
            raise SharedStepsError(inputs)
        like = max(values, key=lambda value: (value.has_time, value.length != 1))
        like.require_last_axis(axis)
        nodes = [arg.node if isinstance(arg, Value) else lift(arg) for arg in args]
        y = concat(*nodes) if kind == "Concatenate" else reduce(MERGES[kind], nodes)
        layers.p.type(y := y / len(nodes) if kind == "Average" else y)
        return Value(y, like.has_time, like.length, _merged_mask(settings, values), False)

    return apply


def _merged_mask(settings: Settings, values: list[Value]) -> Node | None:
    masks = list(dict.fromkeys(value.mask for value in values))
    if masks == [None]:
        return None
    if settings.keras.is_keras_2 and settings.kind != "TFOpLambda":
        return reduce(minimum, [mask for mask in masks if mask is not None])
    if len(masks) == 1 and settings.kind == "Concatenate":
        return masks[0]
    raise InputError(
        "A mask is not supported here, since versions of Keras merge masked values in different "
        "ways. Save the model without the mask, and pass lengths."
    )


def last_step(settings: Settings) -> Apply:
    """Indexing, of which `x[:, -1]` is supported."""
    whole = {"class_name": "__slice__", "config": {"start": None, "stop": None, "step": None}}

    def apply(layers: Layers, value: Value, *index: Any) -> Value:
        if list(index) not in ([whole, -1], [whole, -1, whole]):
            raise InputError("Of all indexing, only x[:, -1] is supported.")
        return Value(applied(ops.Last(), value.steps(layers)), False)

    return apply
