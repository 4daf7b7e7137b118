"""Find linear recurrences, whose steps can all be taken at once.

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
    """One for each state, in an order in which they can be solved; None if there is none."""
    for node in program.nodes:
        if node.op == "sum" or (node.op == "product" and not all(map(is_input, node.args))):
            return None
    pending = {slot.buffer: node for slot, node in program.stores if slot.buffer.rows is Rows.STATE}
    solved = []
    while pending:
        ready = (s for s, new in pending.items() if _reads(new).isdisjoint(pending.keys() - {s}))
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
    """The scale and shift that turn `old` into `new`, if there are such."""
    parts = {old: (ONE, ZERO)}  # of the nodes that read the old value

    def split(node: Node) -> tuple[Node, Node]:
        return parts.get(node, (ZERO, node))

    for node in ordered([new]):
        reading = [arg in parts for arg in node.args]
        if not any(reading):
            continue
        scales, shifts = zip(*map(split, node.args), strict=True)
        match node.op, reading:
            case "add" | "subtract", _:
                parts[node] = Node(node.op, *scales), Node(node.op, *shifts)
            case "multiply" | "divide", [True, False]:
                factor = node.args[1]
                parts[node] = Node(node.op, scales[0], factor), Node(node.op, shifts[0], factor)
            case "multiply", [False, True]:
                parts[node] = scales[1] * node.args[0], shifts[1] * node.args[0]
            case "if_positive", [False, _, _]:
                test = node.args[0]
                parts[node] = if_positive(test, *scales[1:]), if_positive(test, *shifts[1:])
            case _:
                return None
    return split(new)
