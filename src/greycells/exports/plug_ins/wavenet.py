"""Neural Amp Modeler's WaveNet as a network, and the order of its weights in a .nam file."""

from collections.abc import Sequence
from typing import NamedTuple

from greycells.graph.node import Node
from greycells.graph.operations import sigmoid
from greycells.networks import operations as ops
from greycells.networks.activations import Activation
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters
from greycells.networks.tracing import trace

ACTIVATIONS = {
    "Tanh": Activation("tanh"),
    "Hardtanh": Activation("clip", (-1, 1)),
    "ReLU": Activation("relu"),
    "LeakyReLU": Activation("leaky_relu", (0.01,)),
    "Sigmoid": Activation("sigmoid"),
    "SiLU": Activation("silu"),
    "Hardswish": Activation("hard_silu"),
    "Softsign": Activation("softsign"),
}


class Layer(NamedTuple):
    kernel: int
    dilation: int
    activation: Activation
    gated: bool


class LayerArray(NamedTuple):
    """Residual layers of `channels`. Their activations, `bottleneck` wide, add up for the head."""

    layers: Sequence[Layer]
    channels: int
    bottleneck: int
    head_size: int
    head_kernel: int
    head_bias: bool


def wavenet_graph(arrays: Sequence[LayerArray]) -> Graph:
    def wavenet(p: NetworkParameters, x: Node) -> Node:
        residual, total = x, None
        for number, array in enumerate(arrays):
            own = p.scope(f"array{number}")
            residual = own.linear("rechannel", residual, size=array.channels, bias=None)
            for index, layer in enumerate(array.layers):
                z = _activations(own.scope(f"l{index}"), residual, x, layer, array.bottleneck)
                total = z if total is None else total + z
                residual += own.scope(f"l{index}").linear("residual", z, size=array.channels)
            assert total is not None
            if array.head_kernel > 1:
                total -= own.layer(ops.Vector(own.key("silence"), array.bottleneck))
            total = own.conv("head", total, array.head_size, array.head_kernel)
        assert total is not None
        return total

    return trace(wavenet, {"x": ops.Input(1)})


def _activations(p: NetworkParameters, residual: Node, x: Node, layer: Layer, size: int) -> Node:
    rows = size * (1 + layer.gated)
    z = p.conv("conv", residual, rows, layer.kernel, dilation=layer.dilation)
    z += p.linear("mixin", x, size=rows, bias=None)
    activated = p.name("activation", layer.activation.as_layer(z[:size] if layer.gated else z))
    return activated * sigmoid(z[size:]) if layer.gated else activated


def weight_shapes(arrays: Sequence[LayerArray]) -> dict[str, tuple[int, ...]]:
    """In the file's order, after which it has the head's scale."""
    shapes: dict[str, tuple[int, ...]] = {}
    inputs = 1
    for number, (layers, channels, bottleneck, head_size, head_kernel, bias) in enumerate(arrays):
        shapes[f"array{number}.rechannel.weight"] = channels, inputs
        for index, layer in enumerate(layers):
            at, rows = f"array{number}.l{index}", bottleneck * (1 + layer.gated)
            shapes[f"{at}.conv.weight"] = rows, channels, layer.kernel
            shapes[f"{at}.conv.bias"] = (rows,)
            shapes[f"{at}.mixin.weight"] = rows, 1
            shapes[f"{at}.residual.weight"] = channels, bottleneck
            shapes[f"{at}.residual.bias"] = (channels,)
        shapes[f"array{number}.head.weight"] = head_size, bottleneck, head_kernel
        if bias:
            shapes[f"array{number}.head.bias"] = (head_size,)
        inputs = channels
    return shapes
