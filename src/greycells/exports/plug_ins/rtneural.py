"""Write RTNeural's JSON, which the plug-in AIDA-X loads. Its weights lie as Keras has them."""

from typing import Any

import numpy as np

from greycells.errors import InputError, spelled
from greycells.exports.exportable import Exportable
from greycells.exports.plug_ins.folding import (
    Convolution,
    Dense,
    Folded,
    Recurrent,
    folded_network,
)
from greycells.exports.plug_ins.widening import stack_and_head, widened, without_skip

AIDA_X_SIZES = 8, 12, 16, 20, 32, 40, 64, 80  # of the one recurrent layer that it is compiled for
AIDA_X_INPUTS = 3


def rtneural_file(model: Exportable) -> tuple[dict[str, Any], dict[str, Any]]:
    """The file's JSON, and a few facts about it."""
    network = folded_network(model.executor)
    outputs, inputs = network.skip.shape
    in_skip = outputs == 1 and np.allclose(network.skip, np.eye(1, inputs), 0, 1e-6)
    if not in_skip:
        network = without_skip(network, model.executor.graph)
    for_aida_x = _for_aida_x(network)
    layers = _layers(for_aida_x or network)
    document = {"in_shape": [None, None, inputs], "in_skip": int(in_skip), "layers": layers}
    if rate := model.metadata.get("sample_rate"):
        document["metadata"] = {"samplerate": rate}
    words = [f"{layer['type']}({layer['shape'][-1]})" for layer in layers] + ["add input"] * in_skip
    return document, {"layers": " -> ".join(words), "AIDA-X": "yes" if for_aida_x else _misfit()}


def _misfit() -> str:
    return (
        f"no: it takes one recurrent layer of up to {AIDA_X_SIZES[-1]} units, and then a dense "
        f"layer with one output. Train on mono recordings, with {spelled('layers', 1)}."
    )


def _for_aida_x(network: Folded) -> Folded | None:
    """With as many idle units as bring it to the next of the plug-in's sizes."""
    outputs, inputs = network.skip.shape
    match stack_and_head(network):
        case [layer], head if outputs == 1 and inputs <= AIDA_X_INPUTS:
            for idle in (size - layer.size for size in AIDA_X_SIZES if size >= layer.size):
                head = Dense(np.pad(head.weight, [(0, 0), (0, idle)]), head.bias)
                return network._replace(layers=[widened(layer, idle), head])
    return None


def _layers(network: Folded) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    width = network.skip.shape[1]

    def add(kind: str, *weights: Any, **settings: Any) -> None:
        nonlocal width
        width = weights[1].shape[0] if kind in ("gru", "lstm") else len(weights[1])
        entry = {"type": kind, "activation": "", "shape": [None, None, width]}
        entries.append(entry | settings | {"weights": weights})

    for layer in network.layers:
        match layer:
            case Dense(weight, bias):
                add("dense", weight.T, bias)
            case Convolution(weight, bias, dilation):
                add("conv1d", weight.T, bias, kernel_size=weight.shape[2:], dilation=[dilation])
            case Recurrent(cell=cell, blocks=(w, r, *biases), start=start):
                if start.any():
                    raise InputError("The format has no learned initial state. Export it as .nam.")
                both = np.array(biases)
                add(cell, w.T, r.T, both if cell == "gru" else both.sum(axis=0))
            case activation:
                last = entries[-1] if entries else {"type": None}
                if last["type"] not in ("dense", "conv1d") or last["activation"]:
                    add("dense", np.eye(width), np.zeros(width))  # only those can have one
                entries[-1]["activation"] = activation
    return entries
