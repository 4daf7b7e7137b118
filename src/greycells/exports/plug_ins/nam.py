"""Write Neural Amp Modeler's .nam file: an LSTM, or a WaveNet that came from such a file."""

from itertools import count, takewhile
from typing import Any

import numpy as np

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.errors import InputError, spelled
from greycells.exports.blocks import Weights
from greycells.exports.exportable import Exportable
from greycells.exports.plug_ins import wavenet
from greycells.exports.plug_ins.folding import folded_network
from greycells.exports.plug_ins.wavenet import Layer, LayerArray
from greycells.exports.plug_ins.widening import stack_and_head, widened, without_skip
from greycells.networks import operations as ops
from greycells.networks.calling import Batch
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.tape import Tape

FIRST_LAYER = "array0.rechannel"  # of a WaveNet


def nam_file(model: Exportable, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The file's JSON, and a few facts about it."""
    graph = model.executor.graph
    is_wavenet = any(name.endswith(FIRST_LAYER) for name in graph.names)
    document, weights, layers = (_wavenet if is_wavenet else _lstm)(model.executor)
    document |= {"metadata": {"name": name}, "weights": np.concatenate(weights, axis=None)}
    if rate := model.metadata.get("sample_rate"):
        document["sample_rate"] = rate
    return document, {"layers": layers}


def _lstm(executor: Executor) -> tuple[dict[str, Any], list[Array], str]:
    network = folded_network(executor)
    if network.skip.shape != (1, 1):
        raise InputError(
            f"The format holds one input and one output, and this model has "
            f"{network.skip.shape[1]} and {len(network.skip)}. Train on mono recordings."
        )
    parts = stack_and_head(without_skip(network, executor.graph))
    if not parts or any(layer.cell != "lstm" for layer in parts[0]):
        raise InputError(
            "The format holds LSTM layers and one dense layer. Train with "
            f"{spelled('cell', 'lstm')} and without {spelled('network')}, or export it as .json."
        )
    stack, head = parts
    size, weights = max(layer.size for layer in stack), list[Array]()
    for layer in stack:  # the format gives all layers one size
        inputs = size - layer.blocks.input_weight.shape[1] if weights else 0
        layer = widened(layer, size - layer.size, inputs)
        w, r, *biases = layer.blocks
        weights += [np.hstack([w, r]), np.sum(biases, axis=0), layer.start]  # type: ignore[arg-type]
    weights += [head.weight, np.zeros(size - head.weight.size), head.bias]
    config = {"input_size": 1, "hidden_size": size, "num_layers": len(stack)}
    document = {"version": "0.5.4", "architecture": "LSTM", "config": config}
    return document, weights, " -> ".join([f"lstm({size})"] * len(stack) + ["dense(1)"])


def _wavenet(executor: Executor) -> tuple[dict[str, Any], list[Array], str]:
    """Its layers are found by their names, so the result is checked against the model's answers."""
    graph, parameters = executor.graph, executor.parameters
    scope = next(n.removesuffix(FIRST_LAYER) for n in graph.names if n.endswith(FIRST_LAYER))
    named = parameters.named(np.asarray(parameters.values, float))
    weights = {k.removeprefix(scope): a for k, a in named.items() if k.startswith(scope + "array")}
    try:
        arrays = _layer_arrays(graph, scope, weights)
        twin = Executor(wavenet.wavenet_graph(arrays), make_backend("float64"))
        twin.parameters.load(weights)
        is_same = np.allclose(_answers(executor.on(twin.backend)), _answers(twin), 1e-5, 1e-5)
    except (KeyError, AttributeError, InputError):
        is_same = False
    if not is_same:
        raise InputError(
            "It is not a WaveNet that the format holds. Export it as .h or .onnx, or train an "
            f"LSTM with {spelled('cell', 'lstm')}."
        )
    for at in (f"array{number}" for number in range(len(arrays))):
        if (silence := weights.get(f"{at}.silence")) is not None:
            shift = weights[f"{at}.head.weight"].sum(axis=2) @ silence
            weights[f"{at}.head.bias"] = weights[f"{at}.head.bias"] - shift
    # The last layer's residual is in the file, though nothing reads it.
    flat = [weights.get(k, np.zeros(shape)) for k, shape in wavenet.weight_shapes(arrays).items()]
    inputs = [1, *(array.channels for array in arrays)]
    layers = list(map(_configuration, arrays, inputs))
    document = {
        "version": "0.5.4" if all("kernel_size" in each for each in layers) else "0.7.0",
        "architecture": "WaveNet",
        "config": {"layers": layers, "head": None, "head_scale": 1.0},
    }
    return document, [*flat, np.ones(1)], f"WaveNet of {sum(len(a.layers) for a in arrays)} layers"


def _layer_arrays(graph: Graph, scope: str, weights: Weights) -> list[LayerArray]:
    def numbered(prefix: str, key: str) -> list[str]:
        names = (f"{prefix}{number}" for number in count())
        return list(takewhile(lambda name: f"{name}.{key}" in weights, names))

    def layer(at: str, bottleneck: int) -> Layer:
        conv: Any = graph.vertices[graph.value(f"{scope}{at}.conv")].operation
        function = graph.vertices[graph.value(f"{scope}{at}.activation")].operation
        label = function.label if isinstance(function, ops.Elementwise) else ""
        activation = {str(known): known for known in wavenet.ACTIVATIONS.values()}[label]
        return Layer(conv.kernel, conv.dilation, activation, conv.size > bottleneck)

    arrays = []
    for at in numbered("array", "rechannel.weight"):
        head_size, bottleneck, kernel = weights[f"{at}.head.weight"].shape
        layers = [layer(name, bottleneck) for name in numbered(f"{at}.l", "conv.weight")]
        channels = len(weights[f"{at}.rechannel.weight"])
        arrays.append(LayerArray(layers, channels, bottleneck, head_size, kernel, True))
    return arrays


def _answers(executor: Executor) -> Array:
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (1, 256, 1))
    batch = Batch(executor.graph, executor.backend, noise)
    return executor.plan()(Tape(executor.backend), *batch.inputs).outputs[0].value


def _configuration(array: LayerArray, inputs: int) -> dict[str, Any]:
    """In the words that every release of the plug-in knows, where those are enough."""
    kernels, dilations, activations, gated = map(list, zip(*array.layers, strict=True))
    names = {known: name for name, known in wavenet.ACTIVATIONS.items()}
    common = {"input_size": inputs, "condition_size": 1, "channels": array.channels}
    is_uniform = len({layer._replace(dilation=1) for layer in array.layers}) == 1
    if is_uniform and array.head_kernel == 1 and array.bottleneck == array.channels:
        return common | {
            "dilations": dilations,
            "kernel_size": kernels[0],
            "activation": names[activations[0]],
            "gated": gated[0],
            "head_size": array.head_size,
            "head_bias": True,
        }
    return common | {
        "bottleneck": array.bottleneck,
        "dilations": dilations,
        "kernel_sizes": kernels,
        "activation": [names[activation] for activation in activations],
        "gating_mode": ["gated" if is_gated else "none" for is_gated in gated],
        "head": {"out_channels": array.head_size, "kernel_size": array.head_kernel, "bias": True},
    }
