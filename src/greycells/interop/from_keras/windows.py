"""Keras's convolution and pooling over time."""

from functools import reduce
from operator import add

import numpy as np

from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.graph.node import Node
from greycells.graph.operations import if_positive, maximum
from greycells.interop.from_keras.settings import Settings
from greycells.interop.from_keras.values import Apply, Value
from greycells.interop.layers import Layers
from greycells.interop.limits import check_count
from greycells.networks import operations as ops
from greycells.networks.activations import labelled
from greycells.networks.builder import applied
from greycells.networks.language import concat, pool

LARGEST_POOL = 512  # steps, each of which becomes an operation
AT_ONCE = 16  # steps of a pool that one expression combines


def _window(kernel: int, stride: int, dilation: int, padding: str) -> ops.Taps:
    reach = (kernel - 1) * dilation
    before = {"valid": 0, "causal": reach, "same": reach // 2}[padding]
    after = reach - before if padding == "same" else 0
    return ops.Taps("", kernel, stride, dilation, before, after, centred=after > 0)


def _windowed(y: Node, x: Value, window: ops.Taps) -> Value:
    """The result `y`, with the length that the window leaves of `x`."""
    return Value(y, True, x.length and max(0, -(-(x.length - window.wait) // window.stride)))


def conv(settings: Settings) -> Apply:
    settings.one_of("data_format", "channels_last")
    size, stride = settings.size("kernel_size", 1), settings.size("strides", 1)
    padding = settings.one_of("padding", "valid", "same", "causal")
    window = _window(size, stride, settings.size("dilation_rate", 1), padding)
    filters, groups = settings.size("filters"), settings.size("groups", 1)
    kernel = settings.weight(size, None, filters)
    biases = [settings.weight(filters)] if settings.take("use_bias", True) else []
    activation = settings.activation("activation")

    def apply(layers: Layers, value: Value) -> Value:
        x, bias = value.steps(layers), biases[0].array if biases else None
        is_causal = padding == "causal" or size == stride == 1
        if is_causal or (padding, stride) == ("same", 1):
            options = {"stride": stride, "dilation": window.dilation, "groups": groups}
            y = layers.conv(x, kernel.array.T, bias, causal=is_causal, **options)
        else:
            layers.require_width(x, kernel.array.shape[1] * groups)
            y = layers.dense(layers.taps(x, window), _as_dense(kernel.array, groups), bias)
        return _windowed(activation.as_layer(y), value, window)

    return apply


def _as_dense(kernel: Array, groups: int) -> Array:
    """(filters, taps * features), in which each group's filters read only their own features."""
    (taps, inputs, filters), own = kernel.shape, np.eye(groups, dtype=kernel.dtype)
    check_count("weights in a grouped convolution", kernel.size * groups * (groups > 1), 2**24)
    grouped = kernel.reshape(taps, inputs, groups, -1)
    return np.einsum("kigo,gh->gokhi", grouped, own).reshape(filters, -1)


def pooling(settings: Settings) -> Apply:
    settings.one_of("data_format", "channels_last")
    size, is_max = settings.size("pool_size"), settings.kind.startswith("Max")
    padding = settings.one_of("padding", "valid", "same")
    window = _window(size, settings.size("strides", size), 1, padding)
    check_count("steps in a pool", size, LARGEST_POOL)

    def combined(values: list[Node]) -> Node:
        label, function = ("max pool", maximum) if is_max else ("mean pool", add)
        while len(values) > 1:
            first, rest = values[:AT_ONCE], values[AT_ONCE:]
            values = [*rest, labelled(label, lambda *args: reduce(function, args), *first)]
        return values[0]

    def apply(layers: Layers, value: Value) -> Value:
        x = value.steps(layers)
        width = layers.p.width(x)
        if padding == "same":  # with a flag at each real step, since the padding does not count
            x = concat(x, labelled("ones", lambda a: if_positive(a, 1.0, 1.0), x[:1]))
        taps, each = layers.taps(x, window), layers.p.width(x)
        parts = [taps[k * each : k * each + width] for k in range(size)]
        if padding == "valid":
            return _windowed(combined(parts) if is_max else combined(parts) / size, value, window)
        flags = [taps[k * each + width : (k + 1) * each] for k in range(size)]
        if is_max:
            y = combined([if_positive(*pair, -3e38) for pair in zip(flags, parts, strict=True)])
        else:
            y = combined(parts) / combined(flags)
        return _windowed(y, value, window)

    return apply


def global_pooling(settings: Settings) -> Apply:
    settings.one_of("data_format", "channels_last")
    keeps_axis = bool(settings.take("keepdims"))

    def apply(layers: Layers, value: Value) -> Value:
        if settings.kind.startswith("GlobalMax"):  # which reads the masked steps too
            return Value(pool(value.steps(layers), "max"), keeps_axis, 1)
        return Value(pool(layers.unmasked(value.steps(layers), value.mask), "mean"), keeps_axis, 1)

    return apply


def flattened(layers: Layers, value: Value) -> Node:
    if not value.has_time:
        return value.node
    if not value.length:
        raise InputError("It needs a fixed number of steps, and the model's input has none.")
    x = value.steps(layers)
    is_fixed = layers.p.type(x).axis.steps == value.length
    return applied(ops.Flatten(), x if is_fixed else applied(ops.Tail(value.length, exact=True), x))


def flatten(settings: Settings) -> Apply:
    settings.one_of("data_format", "channels_last")
    return lambda layers, value: Value(flattened(layers, value), False)


def reshape(settings: Settings) -> Apply:
    *steps, features = shape = list(settings.take("target_shape"))
    if len(steps) > 1:
        settings.refuse("target_shape", shape)

    def apply(layers: Layers, value: Value) -> Value:
        is_same = features == layers.p.width(value.node) or steps == [value.length]
        if steps and value.has_time and is_same:
            return Value(value.node, True, value.length)
        x = flattened(layers, value)
        if not steps:
            return Value(x, False)
        length = whole_number(
            "A length", steps[0] if steps[0] > 0 else layers.p.width(x) // features
        )
        return Value(applied(ops.Unflatten(length), x), True, length)

    return apply


def repeat_vector(settings: Settings) -> Apply:
    length = settings.size("n")
    return lambda layers, value: Value(value.node, True, length)
