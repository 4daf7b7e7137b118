"""How ONNX's RNN, GRU and LSTM operators hold the weights of our cells."""

from collections.abc import Mapping, Sequence

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.exports.blocks import Blocks, Order, Weights, stacked, unstacked
from greycells.exports.variants import GRU_ORDERS

_ORDERS: dict[str, Order] = {
    "rnn": [("hidden",)],
    **GRU_ORDERS,
    "lstm": [("input",), ("output",), ("forget",), ("candidate",)],
}
_PEEPHOLES = ("input_peephole", "output_peephole", "forget_peephole")

# For the cells that ONNX has: their family, their operator and its attributes in one direction.
NATIVE: dict[str | None, tuple[str, str, dict[str, int]]] = {
    "rnn": ("rnn", "RNN", {}),
    "rnn_relu": ("rnn", "RNN", {}),
    "gru": ("gru", "GRU", {"linear_before_reset": 1}),
    "gru_classic": ("gru_classic", "GRU", {"linear_before_reset": 0}),
    "lstm": ("lstm", "LSTM", {}),
    "lstm_peephole": ("lstm", "LSTM", {}),
}


def from_operands(family: str, operands: Mapping[str, Array], directions: int) -> list[Weights]:
    """Each direction's weights, from the operator's W and R, and its B and P if it has them."""
    order, hidden = _ORDERS[family], operands["R"].shape[-1]
    rows = len(order) * hidden
    shapes = {"W": (rows, operands["W"].shape[-1]), "R": (rows, hidden), "B": (2 * rows,)}
    for role, array in operands.items():
        if array.shape != (expected := (directions, *shapes.get(role, (3 * hidden,)))):
            raise InputError(f"Its {role} has the shape {array.shape}, and not {expected}.")
    sides = []
    for side in range(directions):
        own = {role: array[side] for role, array in operands.items()}
        biases = np.split(own["B"], 2) if "B" in own else []
        sides.append(unstacked(order, Blocks(own["W"], own["R"], *biases)))
        if "P" in own:
            sides[-1] |= zip(_PEEPHOLES, np.split(own["P"], 3), strict=True)
    return sides


def to_operands(family: str, weights: Weights, sides: Sequence[str], input_size: int) -> Weights:
    """The inverse, for the directions whose weights' names start with `sides`."""
    blocks = [stacked(_ORDERS[family], weights, at, input_size) for at in sides]
    w, r, *biases = map(np.stack, zip(*blocks, strict=True))
    operands = {"W": w, "R": r, "B": np.hstack(biases)}
    if f"{sides[0]}.{_PEEPHOLES[0]}" in weights:
        rows = [np.concatenate([weights[f"{at}.{name}"] for name in _PEEPHOLES]) for at in sides]
        operands["P"] = np.stack(rows)
    return operands
