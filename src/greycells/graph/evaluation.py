"""The meaning of a graph, in NumPy: slow, plain, and the oracle for every kernel."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from greycells.graph.node import Node
from greycells.graph.operations import ELEMENTWISE
from greycells.graph.program import Matrix


def evaluate(
    nodes: Iterable[Node],
    load: Callable[[Any], Any],
    sizes: Sequence[int] = (),
    matrices: Mapping[Matrix, Any] = {},
) -> dict[Node, Any]:
    """The value of each node, given in order: (rows, units), or a shape that broadcasts to it.

    `load` fetches a load's detail, `sizes` has the units of each width class, and a matrix is
    (units in, units out).
    """
    values: dict[Node, Any] = {}
    for node in nodes:
        args = [values[arg] for arg in node.args]
        match node.op:
            case "constant":
                values[node] = np.float64(node.detail)
            case "load":
                values[node] = load(node.detail)
            case "units":
                values[node] = np.float64(sizes[node.detail])
            case "sum":
                values[node] = _widened(args[0], sizes[node.detail]).sum(axis=1, keepdims=True)
            case "join":
                values[node] = args
            case "product":
                values[node] = sum(map(_times, args, map(matrices.get, node.detail.matrices)))
            case "slot":
                values[node] = np.hsplit(args[0], node.args[0].detail.slots)[node.detail]
            case op:
                with np.errstate(all="ignore"):  # infinities and NaN pass through, as in a kernel
                    values[node] = ELEMENTWISE[op].meaning(*args)
    return values


def _times(operand: Any, matrix: Any) -> Any:
    parts = operand if isinstance(operand, list) else [operand]
    blocks = np.vsplit(matrix, len(parts))
    return sum(
        _widened(part, len(block)) @ block for part, block in zip(parts, blocks, strict=True)
    )


def _widened(value: Any, units: int) -> Any:
    return np.atleast_2d(value) * np.ones(units)
