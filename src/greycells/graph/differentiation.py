"""Derive the backward program from the forward one, and decide what the forward one must save."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, reduce
from operator import add

from greycells.graph.lowering import Step, row_sum
from greycells.graph.node import Node, lift, ordered, substitute
from greycells.graph.operations import ELEMENTWISE
from greycells.graph.program import (
    Buffer,
    Matrix,
    Product,
    Program,
    Rows,
    Slot,
    Store,
    width_classes,
    worth_storing,
)

ZERO = lift(0.0)
_GRADIENT_ROWS = {
    Rows.INPUT: Rows.POSITION,
    Rows.POSITION: Rows.POSITION,
    Rows.SHARED: Rows.TOTAL,
    Rows.STATE: Rows.STATE,
}


@cache
def gradient_of(buffer: Buffer) -> Buffer:
    return buffer._replace(name=f"d {buffer.name}", rows=_GRADIENT_ROWS[buffer.rows])


@dataclass(frozen=True)
class Derivative:
    """A forward program that saves what it must, and the backward program that reads it.

    Products with the input, and the weights' gradients, need no time loop. They are left to the
    caller, as big matrix products: a matrix's gradient is `results[fused].T @ operands[matrix]`.
    """

    forward: Program
    backward: Program
    results: dict[int, Buffer]
    operands: dict[Matrix, Buffer]


def differentiate(step: Step, forward: Program) -> Derivative:
    stores, results = _Adjoints(step, forward).stores()
    tape, operands = _tape(step, forward, [node for _, node in stores])
    gradients = substitute((node for _, node in stores), {n: s.load() for n, s in tape.items()})
    return Derivative(
        Program(forward.stores + tuple((slot, node) for node, slot in tape.items())),
        Program(tuple(zip((slot for slot, _ in stores), gradients, strict=True)), backward=True),
        results,
        operands,
    )


class _Adjoints:
    """Reverse-mode differentiation: each node hands its gradient on to its arguments."""

    def __init__(self, step: Step, forward: Program) -> None:
        self.step = step
        self.outputs = [s for s in forward.stores if s[0].buffer in (step.output, *step.states)]
        self.nodes = ordered(node for _, node in self.outputs)
        self.widths = width_classes(self.nodes)
        # Each node's shares of gradient, with the width class of the node that each came from.
        self.shares: dict[Node, list[tuple[Node, int | None]]] = defaultdict(list)

    def stores(self) -> tuple[list[Store], dict[int, Buffer]]:
        """The backward step's stores, and the buffer that gets each fused linear's gradient."""
        stores: list[Store] = []
        results: dict[int, Buffer] = {}
        for slot, node in self.outputs:
            self.shares[node].append((gradient_of(slot.buffer).slot().load(), slot.buffer.width))
        for node in reversed(self.nodes):
            if node.op == "product":
                fused = node.detail.matrices[0].fused
                width, slots = node.detail.width, node.detail.slots
                results[fused] = Buffer(f"d fused {fused}", Rows.POSITION, width, slots)
                gradients = [self.total(Node("slot", node, detail=i)) for i in range(slots)]
                stores += [(results[fused].slot(i), g) for i, g in enumerate(gradients)]
                self.through_product(node, Node("join", *gradients))
            elif node.op == "sum":
                self.shares[node.args[0]].append((self.total(node), node.detail))
            elif node.op in ELEMENTWISE:
                parts = ELEMENTWISE[node.op].derivative(self.total(node), node, *node.args)
                for arg, part in zip(node.args, parts, strict=True):
                    self.shares[arg].append((lift(part), self.widths[node]))

        leaves = [state.slot().load() for state in self.step.states]
        leaves += [
            node
            for node in self.nodes
            if node.op == "load"
            and node.detail.buffer.rows in (Rows.SHARED, Rows.INPUT)
            and self.shares[node]
        ]
        for leaf in leaves:
            buffer, place = leaf.detail
            stores.append((gradient_of(buffer).slot(place), self.total(leaf)))
        return stores, results

    def through_product(self, product: Node, gradient: Node) -> None:
        for arg, matrix in zip(product.args, product.detail.matrices, strict=True):
            if arg is not self.step.input.slot().load():
                width = self.step.fused_linears[matrix.fused].argument_widths[matrix.argument]
                back = Product((matrix._replace(transposed=True),), width, 1)
                share = Node("slot", Node("product", gradient, detail=back), detail=0)
                self.shares[arg].append((share, width))

    def total(self, node: Node) -> Node:
        """The node's whole gradient. A value that a row's units share collects from them all."""
        shares = self.shares[node]
        if self.widths.get(node, 0) is not None:
            return reduce(add, (share for share, _ in shares)) if shares else ZERO
        parts = [share for share, width in shares if width is None]
        if wide := [(share, width) for share, width in shares if width is not None]:
            parts.append(row_sum(wide))
        return reduce(add, parts) if parts else ZERO


def _tape(
    step: Step, forward: Program, gradients: list[Node]
) -> tuple[dict[Node, Slot], dict[Matrix, Buffer]]:
    """Where to save each forward value that the backward pass cannot cheaply compute again."""
    widths = width_classes(forward.nodes)
    tape: dict[Node, Slot] = {}
    operands: dict[Matrix, Buffer] = {}
    for product in (node for node in forward.nodes if node.op == "product"):
        for arg, matrix in zip(product.args, product.detail.matrices, strict=True):
            if arg is step.input.slot().load():
                operands[matrix] = step.input
                continue
            width = step.fused_linears[matrix.fused].argument_widths[matrix.argument]
            operands[matrix] = Buffer(f"operand {len(operands)}", Rows.POSITION, width)
            if arg in tape and tape[arg].buffer.width == width:
                operands[matrix] = tape[arg].buffer
            tape[arg] = operands[matrix].slot()

    needed = [node for node in ordered(gradients, stop=widths.__contains__) if node in widths]
    kept = worth_storing(needed, tape)
    # States are overwritten as the steps go, so those that are still read must be saved too.
    kept += [
        node
        for node in ordered(needed, stop={*tape, *kept}.__contains__)
        if node.op == "load" and node.detail.buffer.rows is Rows.STATE and node not in tape
    ]
    for width in dict.fromkeys(widths[node] for node in kept):
        nodes = [node for node in kept if widths[node] == width]
        buffer = Buffer(f"tape {width}", Rows.POSITION, width, len(nodes))
        tape |= {node: buffer.slot(place) for place, node in enumerate(nodes)}
    return tape, operands
