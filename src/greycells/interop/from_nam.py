"""Read Neural Amp Modeler's .nam file: an LSTM or a WaveNet, with all its weights in one list."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.exports.blocks import Blocks, Weights, unstacked
from greycells.exports.plug_ins import wavenet
from greycells.exports.plug_ins.wavenet import Layer, LayerArray
from greycells.exports.variants import KERAS_ORDERS, Variant
from greycells.graph.cell import MAX_ARGUMENTS, MAX_SIZE
from greycells.graph.node import Node
from greycells.interop.layers import Imported, Layers, build
from greycells.interop.refusals import refuse_all
from greycells.interop.symbolic.symbol import apply
from greycells.layers.stack import MAX_LAYERS
from greycells.networks import operations as ops
from greycells.networks.activations import Activation

MAX_ARRAY_LAYERS = MAX_ARGUMENTS - 2  # one expression sums them, the last head and the silence

# Settings of later releases, at the values that change nothing.
_NEUTRAL: dict[str, Any] = {"condition_size": 1, "groups_input": 1, "groups_input_mixin": 1}
_NEUTRAL |= {"in_channels": 1, "out_channels": 1, "layer1x1": {"active": True, "groups": 1}}

logger = logging.getLogger("greycells")


def read_nam(document: dict[str, Any]) -> Imported:
    rate = document.get("sample_rate")
    if document["architecture"] == "SlimmableContainer":
        logger.info("The file holds one model in several sizes. The largest is imported.")
        document = max(document["config"]["submodels"], key=lambda each: each["max_value"])["model"]
        rate = document.get("sample_rate") or rate
    if document["architecture"] not in ("LSTM", "WaveNet"):
        raise InputError(
            f"Its architecture is {document['architecture']!r:.40}, and only LSTM and WaveNet "
            "can be imported."
        )
    if not document["version"].startswith(("0.5.", "0.6.", "0.7.")):
        raise InputError(f"Its version is {document['version']:.20}, and not 0.5 to 0.7.")
    read = _lstm if document["architecture"] == "LSTM" else _wavenet
    network = read(dict(document["config"]), np.array(document["weights"], float))
    return network.at_rate(rate)


def _lstm(config: dict[str, Any], flat: Array) -> Imported:
    inputs = whole_number("input_size", config.pop("input_size"), most=MAX_SIZE)
    size = whole_number("hidden_size", config.pop("hidden_size"), most=MAX_SIZE)
    depth = whole_number("num_layers", config.pop("num_layers"), most=MAX_LAYERS)
    refuse_all(_unknown(config))
    shapes: dict[Any, tuple[int, ...]] = {}
    for index in range(depth):
        shapes[index, "weight"] = 4 * size, (size if index else inputs) + size
        shapes[index, "bias"], shapes[index, "start"] = (4 * size,), (2, size)
    arrays = _split(flat, shapes | {"weight": (1, size), "bias": (1,)})
    learns_start = any(arrays[index, "start"].any() for index in range(depth))
    cell = Variant("lstm", learned_start=learns_start).cell()

    def lstm(layers: Layers, x: Node) -> Node:
        for index in range(depth):
            w, r = np.hsplit(arrays[index, "weight"], [-size])
            weights = unstacked(KERAS_ORDERS["lstm"], Blocks(w, r, arrays[index, "bias"]))
            if learns_start:
                weights |= zip(("initial_h", "initial_c"), arrays[index, "start"], strict=True)
            x = layers.recurrent(x, cell, [weights])
        return layers.dense(x, arrays["weight"], arrays["bias"])

    return build(lstm, {"x": ops.Input(inputs)})


def _wavenet(config: dict[str, Any], flat: Array) -> Imported:
    refused: list[str] = []
    arrays = [_layer_array(dict(each), refused) for each in config.pop("layers")]
    config.pop("head_scale", None)  # the last weight is the same number
    refuse_all(refused + _unknown(config))
    weights = _split(flat, wavenet.weight_shapes(arrays) | {"head_scale": ()})
    graph, last = wavenet.wavenet_graph(arrays), f"array{len(arrays) - 1}"
    _start_from_silence(arrays, weights)
    scale = weights.pop("head_scale")
    for kind in ("weight", "bias"):
        weights[f"{last}.head.{kind}"] *= scale
        del weights[f"{last}.l{len(arrays[-1].layers) - 1}.residual.{kind}"]  # nothing reads it
    return Imported(graph, weights)


def _layer_array(config: dict[str, Any], refused: list[str]) -> LayerArray:
    dilations = config.pop("dilations")
    whole_number("The number of layers in an array", len(dilations), most=MAX_ARRAY_LAYERS)

    def each(name: str, default: Any) -> list[Any]:
        """A setting may be given once, or for each layer."""
        value = config.pop(name, default)
        return value if isinstance(value, list) else [value] * len(dilations)

    def activation(given: Any) -> Activation:
        settings: dict[str, Any] = {"type": given} if isinstance(given, str) else dict(given)
        name = settings.pop("type")
        if name == "LeakyReLU" and "negative_slope" in settings:
            return Activation("leaky_relu", (settings["negative_slope"],))
        if name not in wavenet.ACTIVATIONS or settings:
            refused.append(f"activation={given!r:.60}")
        return wavenet.ACTIVATIONS.get(name, Activation("linear"))

    modes = each("gating_mode", "gated" if config.pop("gated", False) else "none")
    for mode, gate in zip(modes, each("secondary_activation", "Sigmoid"), strict=True):
        if mode != "none" and (mode != "gated" or activation(gate) != Activation("sigmoid")):
            refused.append(f"gating_mode={mode!r:.20} with {gate!r:.40}")
    kernels = each("kernel_sizes", config.pop("kernel_size", None))
    settings = zip(kernels, dilations, each("activation", None), modes, strict=True)
    layers = [Layer(k, d, activation(name), mode == "gated") for k, d, name, mode in settings]
    legacy = {"out_channels": config.pop("head_size", 1), "bias": config.pop("head_bias", False)}
    head, channels = legacy | (config.pop("head", None) or {}), config.pop("channels")
    sizes = config.pop("bottleneck", channels), head.pop("out_channels"), head.pop("kernel_size", 1)
    has_bias = bool(head.pop("bias"))
    for name in ("input_size", "slimmable"):  # they follow from the rest, or only allow less
        config.pop(name, None)
    refused += _unknown(config) + _unknown(head)
    return LayerArray(layers, channels, *sizes, has_bias)


def _start_from_silence(arrays: Sequence[LayerArray], weights: Weights) -> None:
    """The plug-in plays silence first, whereas our convolutions start from zeros.

    So move what each convolution would read in silence into its bias. The function is the same.
    """
    residual, total = np.zeros(1), np.zeros(1)
    for number, array in enumerate(arrays):
        residual = weights[f"array{number}.rechannel.weight"] @ residual
        for index, layer in enumerate(array.layers):
            at = f"array{number}.l{index}"
            weights[f"{at}.conv.bias"] += weights[f"{at}.conv.weight"].sum(axis=2) @ residual
            z, gate = np.split(weights[f"{at}.conv.bias"], [array.bottleneck])
            z = apply(layer.activation, z)
            z = z * apply(Activation("sigmoid"), gate) if layer.gated else z
            step = weights[f"{at}.residual.weight"] @ z + weights[f"{at}.residual.bias"]
            weights[f"{at}.residual.bias"] -= step
            residual, total = residual + step, total + z
        at, silence = f"array{number}", total
        bias = weights.setdefault(f"{at}.head.bias", np.zeros(array.head_size))
        total = weights[f"{at}.head.weight"].sum(axis=2) @ silence + bias
        if array.head_kernel > 1:
            weights[f"{at}.silence"], weights[f"{at}.head.bias"] = silence, total


def _split(flat: Array, shapes: Mapping[Any, tuple[int, ...]]) -> dict[Any, Array]:
    sizes = [math.prod(whole_number("A size", n) for n in shape) for shape in shapes.values()]
    if flat.shape != (sum(sizes),):
        raise InputError(f"It has {flat.size:,} weights, but its config calls for {sum(sizes):,}.")
    parts = zip(shapes.items(), np.split(flat, np.cumsum(sizes)[:-1]), strict=True)
    return {name: part.reshape(shape) for (name, shape), part in parts}


def _unknown(config: Mapping[str, Any]) -> list[str]:
    """The settings that are left and are not switched off."""
    return [
        f"{name}={value!r:.60}"
        for name, value in config.items()
        if value not in (None, False, _NEUTRAL.get(name))
        and not (isinstance(value, dict) and value.get("active") is False and name not in _NEUTRAL)
    ]
