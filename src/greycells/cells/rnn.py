"""Cells without gates."""

from greycells.graph.node import Node
from greycells.graph.operations import relu, tanh
from greycells.graph.tracing import CellParameters, cell


@cell
def rnn(p: CellParameters, x: Node, h: Node) -> Node:
    """The simple recurrent network (Elman, 1990)."""
    return tanh(p.linear("hidden", x, h))


@cell
def rnn_relu(p: CellParameters, x: Node, h: Node) -> Node:
    """The simple recurrent network with rectified units (Le et al., 2015)."""
    return relu(p.linear("hidden", x, h))


@cell
def indrnn(p: CellParameters, x: Node, h: Node) -> Node:
    """The independently recurrent network (Li et al., 2018): a unit sees only its own past."""
    return relu(p.linear("hidden", x) + p.vector("recurrence", init=(0.0, 1.0)) * h)
