"""Derive a head's backward program from its forward one."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from operator import add

from greycells.graph.heads.program import HeadBuffer, HeadProgram, NodeShapes
from greycells.graph.node import Node, lift
from greycells.graph.operations import ELEMENTWISE, concat
from greycells.graph.program import Rows

ZERO = lift(0.0)


@cache
def gradient_of(buffer: HeadBuffer) -> HeadBuffer:
    rows = Rows.TOTAL if buffer.rows is Rows.SHARED else buffer.rows
    return HeadBuffer(f"d {buffer.name}", rows, buffer.shape, buffer.shared)


@lru_cache(maxsize=512)
def differentiate(forward: HeadProgram) -> HeadProgram:
    """It loads the gradient of each buffer that `forward` stores, and stores those of its loads."""
    shapes, varying = NodeShapes(), set[Node]()
    for node in forward.nodes:
        if (node.op == "load" and not node.detail.constant) or varying.intersection(node.args):
            varying.add(node)

    # A share of a node's gradient has the node's shape, or one that broadcasts to it.
    shares: dict[Node, list[Node]] = defaultdict(list)
    for buffer, node in forward.stores:
        if not buffer.constant:
            shares[node].append(gradient_of(buffer).load())
    for node in reversed(forward.nodes):
        if node.args and shares[node]:
            parts = _derivative(node, reduce(add, shares[node]), shapes)
            for arg, part in zip(node.args, parts, strict=True):
                if arg in varying and part is not ZERO:
                    shares[arg].append(part)

    totals = {b: reduce(add, shares[b.load()] or [ZERO]) for b in forward.reads if not b.constant}
    stores = ((gradient_of(b), shapes.broadcast(total, b.shape)) for b, total in totals.items())
    return HeadProgram(tuple(stores), forward)


def _derivative(node: Node, gradient: Node, shapes: NodeShapes) -> Iterator[Node]:
    """Each argument's share."""
    shape, first = shapes[node], node.args[0]
    match node.op:
        case "sum":
            yield gradient
        case "broadcast":
            yield shapes.summed(gradient, shape, shapes[first])
        case "transpose":
            yield shapes.transposed(gradient)
        case "slice":
            widths = node.detail[0], shape[1], shapes[first][1] - node.detail[1]
            parts = zip((ZERO, gradient, ZERO), widths, strict=True)
            yield concat(*(shapes.broadcast(part, (1, width)) for part, width in parts if width))
        case "concat":
            start, whole = 0, shapes.broadcast(gradient, shape)
            for arg in node.args:
                yield shapes.part(whole, start, start + shapes[arg][1])
                start += shapes[arg][1]
        case op:
            shares = map(lift, ELEMENTWISE[op].derivative(gradient, node, *node.args))
            for arg, share in zip(node.args, shares, strict=True):
                yield ZERO if share is ZERO else shapes.summed(share, shape, shapes[arg])
