"""Long short-term memories: gates around a cell state that the output only looks at."""

from greycells.graph.node import Node
from greycells.graph.operations import exp, layer_norm, maximum, sigmoid, tanh
from greycells.graph.tracing import CellParameters, cell


@cell
def lstm(p: CellParameters, x: Node, h: Node, c: Node) -> tuple[Node, Node]:
    """The LSTM (Hochreiter and Schmidhuber, 1997) with a forget gate (Gers et al., 2000)."""
    write = sigmoid(p.linear("input", x, h))
    forget = sigmoid(p.linear("forget", x, h, bias=1.0))
    candidate = tanh(p.linear("candidate", x, h))
    output = sigmoid(p.linear("output", x, h))
    c = write * candidate + forget * c
    return output * tanh(c), c


@cell
def lstm_peephole(p: CellParameters, x: Node, h: Node, c: Node) -> tuple[Node, Node]:
    """The LSTM whose gates see the cell state (Gers and Schmidhuber, 2000; Graves, 2013)."""
    write = sigmoid(p.linear("input", x, h) + p.vector("input_peephole") * c)
    forget = sigmoid(p.linear("forget", x, h, bias=1.0) + p.vector("forget_peephole") * c)
    candidate = tanh(p.linear("candidate", x, h))
    c = write * candidate + forget * c
    output = sigmoid(p.linear("output", x, h) + p.vector("output_peephole") * c)
    return output * tanh(c), c


@cell
def lstm_norm(p: CellParameters, x: Node, h: Node, c: Node) -> tuple[Node, Node]:
    """The layer-normalised LSTM (Ba et al., 2016, equations 20 to 22).

    The paper gives each gate three biases that only ever appear summed; here they are one.
    """
    biases = {"input": 0.0, "forget": 1.0, "candidate": 0.0, "output": 0.0}
    from_x = layer_norm(*(p.linear(f"{gate}_x", x, bias=None) for gate in biases))
    from_h = layer_norm(*(p.linear(f"{gate}_h", h, bias=None) for gate in biases))
    i, f, g, o = (
        a * p.vector(f"{gate}_x_gain", init=1.0)
        + b * p.vector(f"{gate}_h_gain", init=1.0)
        + p.vector(f"{gate}_shift", init=biases[gate])
        for gate, a, b in zip(biases, from_x, from_h, strict=True)
    )
    write = p.gate("input", sigmoid(i))
    forget = p.gate("forget", sigmoid(f))
    candidate = p.gate("candidate", tanh(g))
    output = p.gate("output", sigmoid(o))
    c = write * candidate + forget * c
    shown = layer_norm(c) * p.vector("cell_gain", init=1.0) + p.vector("cell_shift")
    return output * tanh(shown), c


@cell
def slstm(
    p: CellParameters, x: Node, h: Node, c: Node, n: Node, m: Node | float = -1e30
) -> tuple[Node, Node, Node, Node]:
    """The sLSTM (Beck et al., 2024): exponential gates, a normaliser n and a stabiliser m."""
    log_write = p.linear("input", x, h)
    log_forget = p.linear("forget", x, h) + m
    stabiliser = maximum(log_forget, log_write)
    write = p.gate("input", exp(log_write - stabiliser))
    forget = p.gate("forget", exp(log_forget - stabiliser))
    candidate = p.gate("candidate", tanh(p.linear("candidate", x, h)))
    output = p.gate("output", sigmoid(p.linear("output", x, h)))
    c = forget * c + write * candidate
    n = forget * n + write
    return output * (c / n), c, n, stabiliser
