"""Read RTNeural's JSON, with the skip connection and the gains that the plug-in AIDA-X adds."""

from typing import Any

import numpy as np

from greycells.cells import CELLS
from greycells.errors import InputError
from greycells.exports.plug_ins.folding import ACTIVATIONS
from greycells.graph.node import Node
from greycells.interop.gates import keras_weights
from greycells.interop.layers import Imported, Layers, build, with_input
from greycells.interop.refusals import at, refuse_all
from greycells.networks import operations as ops
from greycells.networks.language import softmax

_SETTINGS = {
    **dict.fromkeys(("dense", "time-distributed-dense", "gru", "lstm", "activation"), ()),
    "conv1d": ("kernel_size", "dilation", "groups"),
}


def is_rtneural(document: Any) -> bool:
    return isinstance(document, dict) and {"in_shape", "layers"} <= document.keys()


def read_rtneural(document: dict[str, Any]) -> Imported:
    refused = [reason for layer in document["layers"] for reason in _refusals(layer)]
    if (skip := document.get("in_skip") or 0) not in (0, 1):
        refused.append(f"in_skip={skip!r:.20}")
    if len(document["in_shape"]) > 3:
        refused.append(f"in_shape={document['in_shape']!r:.40}")
    refuse_all(refused)

    def amplified(x: Node, gain: str) -> Node:
        return x * 10 ** (decibels / 20) if (decibels := document.get(gain)) else x

    def network(layers: Layers, x: Node) -> Node:
        y = x = amplified(x, "in_gain")
        for number, layer in enumerate(document["layers"], 1):
            with at(f"layer {number}"):
                y = _layer(layers, y, layer)
        return amplified(with_input(layers, y, x) if skip else y, "out_gain")

    rate = (document.get("metadata") or {}).get("samplerate", document.get("samplerate"))
    return build(network, {"x": ops.Input(document["in_shape"][-1])}).at_rate(rate)


def _refusals(layer: dict[str, Any]) -> list[str]:
    if (kind := layer["type"]) not in _SETTINGS:
        return [f"the layer {kind!r:.40}"]
    known = "type", "shape", "weights", "activation", *_SETTINGS[kind]
    found = [f"{name:.40} of a {kind} layer" for name in layer if name not in known]
    # RTNeural's recurrent layers use tanh, whatever the file says.
    activations = ("tanh",) if kind in CELLS else (*ACTIVATIONS, "softmax")
    if (activation := layer.get("activation")) and activation not in activations:
        found.append(f"the activation {activation!r:.40} of a {kind} layer")
    return found


def _layer(layers: Layers, x: Node, layer: dict[str, Any]) -> Node:
    kind, weights = layer["type"], [np.array(each, float) for each in layer.get("weights") or ()]
    if kind in ("gru", "lstm"):
        kernel, _, bias = weights
        if bias.ndim != (2 if kind == "gru" else 1):
            raise InputError(f"Its bias has the shape {bias.shape}, which RTNeural does not read.")
        layers.require_width(x, len(kernel))
        return layers.recurrent(x, CELLS[kind], [keras_weights(kind, *weights)])
    if kind == "conv1d":
        options = {"dilation": layer["dilation"][-1], "groups": layer.get("groups", 1)}
        x = layers.conv(x, weights[0].T, *weights[1:], **options)
    elif kind != "activation":
        x = layers.dense(x, weights[0].T, *weights[1:])
    if (activation := layer.get("activation")) == "softmax":
        return softmax(x)
    return ACTIVATIONS[activation].as_layer(x) if activation else x
