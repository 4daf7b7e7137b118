"""A recurrent stack: ONNX's own operators for the cells that it has, and a `Scan` for the rest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from greycells.exports.blocks import Weights
from greycells.exports.onnx_layout import NATIVE, to_operands
from greycells.exports.variants import stock_name
from greycells.graph.cell import INPUT
from greycells.interop.to_onnx.graph import Graph
from greycells.interop.to_onnx.padding import Steps
from greycells.interop.to_onnx.scan import scan
from greycells.layers.direction import Direction
from greycells.layers.stack import Stack


class Result(NamedTuple):
    outputs: str  # (time, batch, features)
    ends: str  # (batch, features): the top layer's final output in each direction
    final: list[str]  # for each of the cell's states, (layers * directions, batch, width)


def run(
    steps: Steps,
    stack: Stack,
    weights: Weights,
    x: str,
    prefix: str | None = None,
    reverse: bool = False,
) -> Result:
    """With a `prefix`, each state has an optional input, such as "initial_h", after it."""
    graph, initial = steps.graph, []
    for state, width in zip(stack.cell.states, stack.state_widths, strict=True):
        start: Any = np.full((stack.depth, 1, width), state.start, np.float32)
        if prefix is not None:
            shape = stack.depth, f"rows_{prefix}{state.name}", width
            start = graph.input(f"{prefix}initial_{state.name}", shape, default=start)
        initial.append(graph("Expand", start, graph("Concat", steps.batch, [1], axis=0)))

    layer = _native if stock_name(stack.cell) in NATIVE else _scanned
    finals = []
    for index, level in enumerate(stack.layers):
        own = [graph.part(s, 0, index * len(level), (index + 1) * len(level)) for s in initial]
        x, final = layer(steps, level, weights, x, own, reverse)
        finals.append(final)
    ends = graph("Reshape", graph.swap(finals[-1][0]), [0, -1])
    return Result(x, ends, [graph("Concat", *each, axis=0) for each in zip(*finals, strict=True)])


def give_states(graph: Graph, stack: Stack, result: Result, prefix: str) -> None:
    """An output, such as "final_h", for each state."""
    for state, width, value in zip(
        stack.cell.states, stack.state_widths, result.final, strict=True
    ):
        graph.output(f"{prefix}final_{state.name}", value, [stack.depth, "batch", width])


def _native(
    steps: Steps,
    level: Sequence[Direction],
    weights: Weights,
    x: str,
    initial: list[str],
    reverse: bool,
) -> tuple[str, list[str]]:
    graph, first = steps.graph, level[0]
    cell = stock_name(first.step.cell)
    family, operator, attributes = NATIVE[cell]
    input_size = first.sizes[first.step.widths.of(INPUT)]
    operands = to_operands(family, weights, [side.name for side in level], input_size)
    w, r, b, *p = (graph.constant(a, f"{first.name}.{role}") for role, a in operands.items())
    y, *final = graph.several(
        1 + len(initial),
        operator,
        *(x, w, r, b, steps.lengths_32, *initial, *p),
        hidden_size=first.state_widths[0],
        direction="bidirectional" if len(level) == 2 else "reverse" if reverse else "forward",
        activations=["Relu"] * len(level) if cell == "rnn_relu" else None,
        **attributes,
    )
    if steps.is_padded:  # ONNX Runtime gives an empty row zeros, and not its initial state
        filled = graph("Unsqueeze", graph("Greater", steps.lengths, 0), [1])
        final = [graph("Where", filled, new, old) for new, old in zip(final, initial, strict=True)]
    return graph("Reshape", graph("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1]), final


def _scanned(
    steps: Steps,
    level: Sequence[Direction],
    weights: Weights,
    x: str,
    initial: list[str],
    reverse: bool,
) -> tuple[str, list[str]]:
    graph, outputs, finals = steps.graph, [], []
    for side, direction in enumerate(level):
        own = [graph("Gather", state, side) for state in initial]
        y, final = scan(graph, direction, weights, x, steps.real, own, reverse or side == 1)
        outputs.append(y)
        finals.append([graph("Unsqueeze", state, [0]) for state in final])
    final = [graph("Concat", *each, axis=0) for each in zip(*finals, strict=True)]
    return graph("Concat", *outputs, axis=2), final
