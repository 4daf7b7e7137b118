"""Add units to recurrent layers: some that carry a skip connection, and some that do nothing."""

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError, spelled
from greycells.exports.blocks import Blocks
from greycells.exports.plug_ins.folding import Dense, Folded, Recurrent
from greycells.networks.graph import Graph
from greycells.networks.operations import Standardize

SMALL = 2.0**-12  # below this, tanh(x) is x in float32
CLOSED = -20.0  # a gate's bias, at which it lets 2e-9 through

# For each cell: the block of the gate that keeps the state, the candidate's block, and the share
# of the candidate that comes out. An LSTM's other two gates are half open.
_CARRIERS = {"lstm": (1, 2, 0.25), "gru": (0, 2, 1.0)}


def stack_and_head(network: Folded) -> tuple[list[Recurrent], Dense] | None:
    """Of a network that is recurrent layers, and then one dense layer or none."""
    *stack, head = network.layers
    if isinstance(head, Recurrent):
        stack, head = [*stack, head], Dense(np.eye(head.size), np.zeros(head.size))
    layers = [layer for layer in stack if isinstance(layer, Recurrent)]
    return (layers, head) if isinstance(head, Dense) and 0 < len(layers) == len(stack) else None


def without_skip(network: Folded, graph: Graph) -> Folded:
    """The same function, in which each layer has one more unit for each input.

    That unit has no memory, and so small an input weight that it is linear. The dense layer then
    amplifies it again.
    """
    if not network.skip.any():
        return network
    if not (parts := stack_and_head(network)):
        raise InputError(
            "The format has no skip connection around a convolution or an activation. "
            f"Train without {spelled('network')}."
        )
    (stack, head), count = parts, network.skip.shape[1]
    small = SMALL / _magnitudes(graph, count)
    layers, gain = list[Recurrent](), small  # from what a layer reads to its candidate
    for layer in stack:
        keep, candidate, share = _CARRIERS[layer.cell]
        wide = widened(layer, count, count if layers else 0)
        units = np.arange(layer.size, wide.size)
        wide.blocks.input_weight[candidate * wide.size + units, np.arange(-count, 0)] = gain
        wide.blocks.input_bias[keep * wide.size + units] = CLOSED  # type: ignore[index]
        layers.append(wide)
        gain = np.full(count, 1 / share)
    head = Dense(np.hstack([head.weight, network.skip * gain / small]), head.bias)
    return Folded([*layers, head], 0 * network.skip)


def _magnitudes(graph: Graph, count: int) -> Array:
    """How large each input may get: that of sound, unless training met larger ones."""
    found = [np.abs(op.centre) + 4 * op.spread for _, op in graph.all(Standardize)]
    return np.max([np.ones(count), *found], axis=0)


def widened(layer: Recurrent, units: int, inputs: int = 0) -> Recurrent:
    """With more units and inputs, all of whose weights are zero."""

    def padded(rows: Array | None, *columns: int) -> Array:
        assert rows is not None
        gates = rows.reshape(-1, layer.size, *rows.shape[1:])
        gates = np.pad(gates, [(0, more) for more in (0, units, *columns)])
        return gates.reshape(-1, *gates.shape[2:])

    w, r, *biases = layer.blocks
    blocks = Blocks(padded(w, inputs), padded(r, units), *map(padded, biases))
    return Recurrent(layer.cell, blocks, np.pad(layer.start, [(0, 0), (0, units)]))
