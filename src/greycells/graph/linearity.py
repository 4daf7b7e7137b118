"""Find the programs whose steps can all be taken at once.

If a state's new value is `scale * old + shift`, unit by unit, then any run of steps is such a map
too. Joining them is associative, which is what a parallel scan needs (Blelloch, 1990).
"""

from typing import NamedTuple

from greycells.graph.node import Node, lift, ordered
from greycells.graph.operations import if_positive
from greycells.graph.program import Buffer, Program, Rows

ZERO, ONE = lift(0.0), lift(1.0)


class Recurrence(NamedTuple):
    """`scale` and `shift` read no state but those of earlier recurrences."""

    state: Buffer
    scale: Node
    shift: Node


def linear_recurrences(program: Program) -> list[Recurrence] | None:
    """One for each state, in an order in which they can be solved; None if there is no such."""
    for node in program.nodes:
        if node.op == "sum" or (node.op == "product" and not all(map(is_input, node.args))):
            return None
    pending = {slot.buffer: node for slot, node in program.stores if slot.buffer.rows is Rows.STATE}
    solved = []
    while pending:
        ready = (s for s, new in pending.items() if _reads(new) & pending.keys() <= {s})
        state = next(ready, None)
        if state is None or not (parts := _affine(pending.pop(state), state.slot().load())):
            return None
        solved.append(Recurrence(state, *parts))
    return solved


def is_input(node: Node) -> bool:
    return node.op == "load" and node.detail.buffer.rows is Rows.INPUT


def _reads(root: Node) -> set[Buffer]:
    return {node.detail.buffer for node in ordered([root]) if node.op == "load"}


def _affine(new: Node, old: Node) -> tuple[Node, Node] | None:
    parts = {old: (ONE, ZERO)}  # of the nodes that read the old value

    def split(node: Node) -> tuple[Node, Node]:
        return parts.get(node, (ZERO, node))

    for node in ordered([new]):
        reading = [arg in parts for arg in node.args]
        if not any(reading):
            continue
        if node.op in ("add", "subtract"):
            scale, shift = (
                Node(node.op, *pair) for pair in zip(*map(split, node.args), strict=True)
            )
        elif (node.op == "multiply" and not all(reading)) or (
            node.op == "divide" and not reading[1]
        ):
            linear, factor = node.args if reading[0] else node.args[::-1]
            scale, shift = (Node(node.op, part, factor) for part in parts[linear])
        elif node.op == "if_positive" and not reading[0]:
            test, *branches = node.args
            scale, shift = (
                if_positive(test, *pair) for pair in zip(*map(split, branches), strict=True)
            )
        else:
            return None
        parts[node] = scale, shift
    return split(new)
