"""Turn other libraries' stacked gate matrices into a recurrent layer and its named weights.

The `sides` of a layer are the weights of its one or two directions, the forward one first.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.exports.blocks import Blocks, Order, Weights, side_suffixes, unstacked
from greycells.exports.variants import KERAS_ORDERS
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.networks.operations import Recurrence

TORCH_CELLS = {"RNN_TANH": "rnn", "RNN_RELU": "rnn_relu", "GRU": "gru", "LSTM": "lstm"}  # by mode
TORCH_ORDERS: dict[str, Order] = {
    "rnn": [("hidden",)],
    "rnn_relu": [("hidden",)],
    "gru": [("reset",), ("keep",), ("candidate", "recall")],
    "lstm": [("input",), ("forget",), ("candidate",), ("output",)],
}
TORCH_TENSORS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def torch_weights(cell: str, tensors: Mapping[str, Array], suffix: str) -> Weights:
    """One direction, from the tensors whose names end with a `suffix` such as "_l0_reverse"."""
    first, second, *biases = (name + suffix for name in TORCH_TENSORS)
    blocks = Blocks(tensors[first], tensors[second], *map(tensors.get, biases))
    weights, projection = unstacked(TORCH_ORDERS[cell], blocks), tensors.get(f"weight_hr{suffix}")
    return weights if projection is None else weights | {"projection.weight": projection}


def keras_weights(
    cell: str, kernel: Array, recurrent_kernel: Array, bias: Array | None = None
) -> Weights:
    """One direction, from (features, gates * hidden) kernels. A GRU's bias has two rows."""
    biases = () if bias is None else np.atleast_2d(bias)
    return unstacked(KERAS_ORDERS[cell], Blocks(kernel.T, recurrent_kernel.T, *biases))


def hidden_size(sides: Sequence[Weights]) -> int:
    bias = next(array for name, array in sides[0].items() if name.endswith(".bias"))
    return whole_number("hidden_size", len(bias), most=MAX_SIZE)


def recurrence(cell: Cell, sides: Sequence[Weights], reverse: bool) -> tuple[Recurrence, Weights]:
    """One layer that has no name yet, and its weights, by keys such as "l0.forget.bias"."""
    direction = "both" if len(sides) == 2 else "reverse" if reverse else "forward"
    suffixes = zip(side_suffixes(len(sides) == 2), sides, strict=True)
    weights = {f"l0{suffix}.{key}": a for suffix, side in suffixes for key, a in side.items()}
    return Recurrence.of("", cell, hidden_size(sides), direction=direction), weights
