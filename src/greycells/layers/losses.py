"""Where a tape's way back begins. Each returns the mean loss."""

from greycells.backends.arrays import copied
from greycells.backends.protocol import Array, Indices
from greycells.graph.formula import formula
from greycells.graph.node import Node
from greycells.layers.tape import Flow, Tape


def cross_entropy(tape: Tape, logits: Flow, targets: Indices) -> float:
    gradient = copied(tape.backend, logits.value)
    losses = tape.backend.cross_entropy(gradient, targets, 1 / len(targets))
    tape.send(logits, gradient)
    return float(losses.mean())


@formula
def _scaled_error(predicted: Node, wanted: Node, *, scale: Node) -> Node:
    return scale * (predicted - wanted)


def squared_error(tape: Tape, predicted: Flow, wanted: Array) -> float:
    gradient = copied(tape.backend, predicted.value)
    tape.backend.apply(_scaled_error, gradient, wanted, 2 / wanted.size)
    tape.send(predicted, gradient)
    # The gradient is 2 * error / size, so its squares give the error's without another pass.
    return tape.backend.sum_of_squares(gradient.reshape(-1)) * wanted.size / 4
