"""A graph in one line of words."""

from collections.abc import Sequence

from greycells.networks import operations as ops
from greycells.networks.graph import Graph


def outline(graph: Graph, wanted: Sequence[int] | None = None) -> str:
    """Its layers in the order in which they run, such as "gru(8) -> dense(1) -> add input"."""
    values = graph.needed(wanted or graph.outputs)
    return " -> ".join(filter(None, (described(graph, value) for value in values)))


def described(graph: Graph, value: int) -> str:
    """Empty for what only moves values about."""
    match operation := graph.vertices[value].operation:
        case ops.Embedding(tokens=tokens, size=size):
            return f"embedding({tokens} x {size})"
        case ops.Recurrence(size=size, layers=layers, direction=direction):
            how = {"forward": "", "reverse": ", reverse", "both": ", bidirectional"}[direction]
            return f"{operation.cell.name}({size}{f', {layers} layers' * (layers > 1)}{how})"
        case ops.Linear(size=size):
            return f"dense({size})"
        case ops.Convolution(size=size, kernel=kernel, stride=stride):
            return f"conv({size}, kernel {kernel}{f', stride {stride}' * (stride > 1)})"
        case ops.LogMel(mel=mel):
            return f"log-mel({mel.bands} bands, stride {mel.stride})"
        case ops.Taps(kernel=kernel, stride=stride):
            return f"windows({kernel}{f', stride {stride}' * (stride > 1)})"
        case ops.Pool(window=1):
            return "last step"
        case ops.Pool(kind=kind, window=window):
            return f"{kind} over {f'{window} steps' if window else 'time'}"
        case ops.Last(reversed=count):
            return "final output" if count else "last step"
        case ops.Frame(instructions=instructions, carried=carried) if instructions:
            states = f", state {', '.join(carried)}" if carried else ""
            return f"frame({len(instructions)} operation{'s' * (len(instructions) > 1)}{states})"
        case ops.Softmax(log=log):
            return "log_softmax" if log else "softmax"
        case ops.Norm(kind=kind):
            return kind
        case ops.Elementwise(terms=terms):
            steps = [term.op for term in terms if term.op not in ("argument", "constant")]
            return operation.label or (steps[0] if len(steps) == 1 else "arithmetic")
    return _WORDS.get(type(operation), "")


_WORDS: dict[type, str] = {
    ops.SkipZeros: "skip token 0",
    ops.TakeSteps: "skip masked steps",
    ops.FinalState: "final state",
    ops.Flip: "flip time",
    ops.Attention: "attention",
    ops.Concat: "concat",
}
