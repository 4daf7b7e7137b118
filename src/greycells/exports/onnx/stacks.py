"""A recurrent stack: ONNX's own operators for the cells that it has, and a `Scan` for the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from greycells.exports.blocks import Weights
from greycells.exports.onnx.scan import scan
from greycells.exports.onnx.steps import Steps
from greycells.exports.onnx_layout import NATIVE, to_operands
from greycells.exports.variants import stock_name
from greycells.graph.cell import INPUT
from greycells.layers.direction import Direction
from greycells.layers.heads import HeadDirection
from greycells.layers.stack import Stack


def run_stack(
    steps: Steps, stack: Stack, weights: Weights, x: str, initial: list[str], reverse: bool
) -> tuple[str, list[str]]:
    """The outputs, and each (layers * directions, batch, width) final state."""
    onnx, finals = steps.onnx, []
    is_native = stock_name(stack.cell) in NATIVE and isinstance(stack.layers[0][0], Direction)
    layer: Any = _native if is_native else _scanned
    for index, level in enumerate(stack.layers):
        rows = index * len(level), (index + 1) * len(level)
        own = [onnx.part(s, 0, *rows) for s in initial] if len(stack.layers) > 1 else initial
        x, final = layer(steps, level, weights, x, own, reverse)
        finals.append(final)
    return x, [onnx.concat(each, 0) for each in zip(*finals, strict=True)]


def _native(
    steps: Steps,
    level: Sequence[Direction],
    weights: Weights,
    x: str,
    initial: list[str],
    reverse: bool,
) -> tuple[str, list[str]]:
    onnx, first = steps.onnx, level[0]
    cell = stock_name(first.step.cell)
    family, operator, attributes = NATIVE[cell]
    input_size = first.sizes[first.step.widths.of(INPUT)]
    operands = to_operands(family, weights, [side.name for side in level], input_size)
    w, r, b, *p = (onnx.constant(a, f"{first.name}.{role}") for role, a in operands.items())
    lengths = onnx.cast(steps.lengths, np.int32) if steps.is_padded else ""
    y, *final = onnx.several(
        1 + len(initial),
        operator,
        *(x, w, r, b, lengths, *initial, *p),
        hidden_size=first.state_widths[0],
        direction="bidirectional" if len(level) == 2 else "reverse" if reverse else "forward",
        activations=["Relu"] * len(level) if cell == "rnn_relu" else None,
        **attributes,
    )
    if len(level) == 1:
        y = onnx("Squeeze", y, [1])
    else:
        y = onnx("Reshape", onnx("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
    # ONNX Runtime gives zeros for the padding, and for the final state of an empty row.
    steps.zero_padded.add(y)
    reversed_features = first.state_widths[0] if reverse or len(level) == 2 else 0
    steps.ends[y, reversed_features] = onnx("Flatten", onnx.swap(final[0]))
    return y, list(map(steps.unless_empty, final, initial))


def _scanned(
    steps: Steps,
    level: Sequence[Direction | HeadDirection],
    weights: Weights,
    x: str,
    initial: list[str],
    reverse: bool,
) -> tuple[str, list[str]]:
    onnx, outputs, finals = steps.onnx, [], []
    for side, direction in enumerate(level):
        own = [onnx("Gather", state, side) for state in initial]
        y, final = scan(steps, direction, weights, x, own, reverse or side == 1)
        outputs.append(y)
        finals.append([onnx("Unsqueeze", state, [0]) for state in final])
    return onnx.concat(outputs, 2), [onnx.concat(each, 0) for each in zip(*finals, strict=True)]
