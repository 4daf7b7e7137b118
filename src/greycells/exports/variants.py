"""The stock cells as other libraries let them vary: other activations, clipping, coupled gates."""

from dataclasses import dataclass, replace

from greycells.cells import CELLS
from greycells.exports.blocks import Order
from greycells.graph.cell import Cell
from greycells.graph.node import Node
from greycells.graph.operations import if_positive, maximum
from greycells.graph.tracing import CellParameters, cell
from greycells.networks.activations import Activation

SIGMOID, TANH = Activation("sigmoid"), Activation("tanh")

# Keras and ONNX stack a GRU's gates alike.
GRU_ORDERS: dict[str, Order] = {
    "gru": [("keep",), ("reset",), ("candidate", "recall")],
    "gru_classic": [("keep",), ("reset",), ("candidate",)],
}
KERAS_ORDERS: dict[str, Order] = {
    "rnn": [("hidden",)],
    **GRU_ORDERS,
    "lstm": [("input",), ("forget",), ("candidate",), ("output",)],
}


def stock_name(wanted: Cell) -> str | None:
    """The built-in cell that has the same equations, whatever this one is called."""

    def equations(of: Cell) -> list[tuple[float, Node]]:
        return [*((state.start, state.new) for state in of.states), (0.0, of.output)]

    return next((name for name, c in CELLS.items() if equations(c) == equations(wanted)), None)


@dataclass(frozen=True)
class Variant:
    family: str  # "rnn", "gru", "gru_classic" or "lstm"
    gate: Activation = SIGMOID
    candidate: Activation = TANH
    output: Activation = TANH  # of an LSTM's cell state
    clip: float | None = None  # bounds what the gates and the candidate read
    peepholes: bool = False
    coupled: bool = False  # whether an LSTM forgets as much as it writes
    learned_start: bool = False  # whether an LSTM's initial states are weights

    def cell(self) -> Cell:
        def bounded(value: Node) -> Node:
            clip = self.clip
            return value if clip is None else Activation("clip", (-clip, clip))(value)

        def gate(p: CellParameters, name: str, value: Node, c: Node | None = None) -> Node:
            if self.peepholes and c is not None:
                value += p.vector(f"{name}_peephole") * c
            return p.gate(name, self.gate(bounded(value)))

        def candidate(p: CellParameters, value: Node) -> Node:
            return p.gate("candidate", self.candidate(bounded(value)))

        def rnn(p: CellParameters, x: Node, h: Node) -> Node:
            return p.gate("hidden", self.candidate(bounded(p.linear("hidden", x, h))))

        def gru(p: CellParameters, x: Node, h: Node) -> Node:
            reset, keep = (gate(p, name, p.linear(name, x, h)) for name in ("reset", "keep"))
            if self.family == "gru_classic":
                proposal = p.linear("candidate", x, reset * h)
            else:
                proposal = p.linear("candidate", x) + reset * p.linear("recall", h)
            return keep * h + (1 - keep) * candidate(p, proposal)

        def lstm(p: CellParameters, x: Node, h: Node, c: Node) -> tuple[Node, Node]:
            write = gate(p, "input", p.linear("input", x, h), c)
            if self.coupled:
                forget = 1 - write
            else:
                forget = gate(p, "forget", p.linear("forget", x, h, bias=1.0), c)
            c = write * candidate(p, p.linear("candidate", x, h)) + forget * c
            return gate(p, "output", p.linear("output", x, h), c) * self.output(c), c

        def lstm_learned_start(
            p: CellParameters, x: Node, h: Node, c: Node, started: Node
        ) -> tuple[Node, ...]:
            h = if_positive(started, h, p.vector("initial_h"))
            c = if_positive(started, c, p.vector("initial_c"))
            return *lstm(p, x, h, c), maximum(started, 1.0)

        if self.learned_start:
            return cell(lstm_learned_start)
        traced = cell(lstm if self.family == "lstm" else rnn if self.family == "rnn" else gru)
        name = stock_name(traced)
        return CELLS[name] if name else replace(traced, name=f"{self.family}_variant")
