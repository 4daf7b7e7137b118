"""Gated recurrent units: one state, and a gate that blends it with a candidate."""

from greycells.graph.node import Node
from greycells.graph.operations import layer_norm, sigmoid, tanh
from greycells.graph.tracing import CellParameters, cell


@cell
def gru(p: CellParameters, x: Node, h: Node) -> Node:
    """The GRU as PyTorch, Keras and cuDNN have it, with the reset after the state product."""
    reset = sigmoid(p.linear("reset", x, h))
    keep = sigmoid(p.linear("keep", x, h))
    candidate = tanh(p.linear("candidate", x) + reset * p.linear("recall", h))
    return keep * h + (1 - keep) * candidate


@cell
def gru_classic(p: CellParameters, x: Node, h: Node) -> Node:
    """The GRU as published (Cho et al., 2014), with the reset before the state product."""
    reset = sigmoid(p.linear("reset", x, h))
    keep = sigmoid(p.linear("keep", x, h))
    candidate = tanh(p.linear("candidate", x, reset * h))
    return keep * h + (1 - keep) * candidate


@cell
def gru_norm(p: CellParameters, x: Node, h: Node) -> Node:
    """The layer-normalised GRU (Ba et al., 2016, equations 26 to 28)."""

    def normalised(value: Node, *names: str) -> list[Node]:
        products = [p.linear(name, value, bias=None) for name in names]
        values = layer_norm(*products) if len(names) > 1 else [layer_norm(products[0])]
        return [
            value * p.vector(f"{name}_gain", init=1.0) + p.vector(f"{name}_shift")
            for name, value in zip(names, values, strict=True)
        ]

    reset_x, update_x = normalised(x, "reset_x", "update_x")
    reset_h, update_h = normalised(h, "reset_h", "update_h")
    (fresh,) = normalised(x, "candidate")
    (recall,) = normalised(h, "recall")
    reset = p.gate("reset", sigmoid(reset_x + reset_h))
    update = p.gate("update", sigmoid(update_x + update_h))
    candidate = p.gate("candidate", tanh(fresh + reset * recall))
    return (1 - update) * h + update * candidate


@cell
def mingru(p: CellParameters, x: Node, h: Node) -> Node:
    """The minimal GRU (Feng et al., 2024): neither the gate nor the candidate reads the state."""
    update = p.gate("update", sigmoid(p.linear("update", x)))
    candidate = p.gate("candidate", p.linear("candidate", x))
    return (1 - update) * h + update * candidate
