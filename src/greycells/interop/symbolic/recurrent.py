"""A recurrent layer on symbols: a scan over time, or else unrolled within each step."""

from collections.abc import Sequence

import numpy as np

from greycells.errors import InputError
from greycells.exports.blocks import Weights
from greycells.graph.cell import INPUT, Cell
from greycells.graph.node import Node, ordered, substitute
from greycells.graph.operations import if_positive
from greycells.interop.gates import hidden_size, recurrence
from greycells.interop.symbolic.assembly import frame_model
from greycells.interop.symbolic.functions import Steps, biased, matmul
from greycells.interop.symbolic.sources import SEQUENCE
from greycells.interop.symbolic.symbol import Symbol, Value, apply, rearranged
from greycells.interop.symbolic.tracer import Tracer
from greycells.networks import operations as ops

MAX_UNROLLED = 2_048  # steps


def runs_over_time(x: Value) -> bool:
    """Whether (batch, steps, features) is each sequence's steps, with one row for a sequence."""
    return isinstance(x, Symbol) and x.tracer.in_order(x) is not None


def scanned(cell: Cell, sides: Sequence[Weights], x: Symbol, reverse: bool) -> list[Symbol]:
    """The (batch, steps, sides, size) outputs, and each (batch, sides, size) final state.

    The initial state is that of the network's call.
    """
    tracer, (operation, weights) = x.tracer, recurrence(cell, sides, reverse)
    axis, features = tracer.in_order(x)
    size, width = operation.size, operation.size * len(sides)
    y = tracer.layer(operation, features, width, axis, weights=weights)
    last = ops.Last(reversed=0 if operation.direction == "forward" else size)
    h = tracer.layer(last, tracer.located(y.ids[0, 0]).address, width, SEQUENCE, "final state")
    others = [
        tracer.opaque(f"It reads the final {state.name}, which is only a state.", len(y), width)
        for state in cell.states[1:]
    ]
    states = [state.reshape(len(y), -1, size) for state in (h, *others)]
    return [y.reshape(*y.shape[:2], -1, size), *states]


def scanned_in_parallel(
    cell: Cell, sides: Sequence[Weights], x: Symbol, reverse: bool
) -> list[Symbol]:
    """As `scanned`, where each sequence has many rows, such as one for each frequency.

    A step of all of them is a frame, whose states start as zeros.
    """
    if reverse or len(sides) > 1:
        raise InputError("It reads many rows of each sequence backwards in time.")
    tracer, steps, size = x.tracer, Steps(x, 1), hidden_size(sides)
    step, rows = Tracer(tracer.budget), len(x) // tracer.batch
    step.scope = tracer.scope
    given = step.input("x", steps.features.size).reshape(rows, 1, -1)
    old = [step.input(state.name, rows * size).reshape(rows, 1, size) for state in cell.states]
    y, *new = unrolled(cell, sides, given, old, reverse=False)
    found = frame_model(step, [y], list(zip(old, new, strict=True)))
    ((_, frame),) = found.graph.all(ops.Frame)
    y = tracer.layer(frame, steps.features, rows * size, steps.axis, weights=found.weights)
    lines = y.ids.reshape(tracer.batch, -1, rows, size).swapaxes(1, 2).reshape(len(x), -1, size)
    owners = tracer.located(x.ids[:, 0]).sequence.max(axis=1)
    y = Symbol(tracer, lines[np.argsort(np.argsort(owners, kind="stable"))])
    others = tracer.opaque("It reads a final value that is only a state.", len(x), 1, size)
    return [y[:, :, None], y[:, -1:], *[others] * len(old[1:])]


def unrolled(
    cell: Cell, sides: Sequence[Weights], x: Symbol, initial: Sequence[Value], reverse: bool
) -> list[Symbol]:
    """As `scanned`, from (batch, sides, size) initial states. The batch and steps are any axes."""
    if (steps := x.shape[1]) > MAX_UNROLLED:
        raise InputError(
            f"It has {steps:,} steps within a frame, and the limit is {MAX_UNROLLED:,}."
        )
    tracer, scope, passes = x.tracer, x.tracer.scope, []
    if not tracer.is_frame:  # a constant state must become one of the step that it is for
        initial = [apply(lambda x, s: if_positive(x, s, s), x[:, :1, :1], s) for s in initial]
    for side, weights in enumerate(sides):
        tracer.scope = f"{scope}{'.reverse' * side}"
        own = x[:, ::-1] if reverse or side else x
        passes.append(_Direction(cell, weights, own, [tracer.lifted(s[:, side]) for s in initial]))
    for step in range(steps):  # side by side, since neither waits for the other
        for each in passes:
            each.advance(step)
    outputs = [
        _stacked(each.outputs[:: -1 if reverse or side else 1], 1)
        for side, each in enumerate(passes)
    ]
    finals = zip(*(each.states for each in passes), strict=True)
    return [_stacked(outputs, 2), *(_stacked(final, 1) for final in finals)]


class _Direction:
    """One direction of an unrolled layer. The linears that read one value share a product."""

    def __init__(self, cell: Cell, weights: Weights, x: Symbol, states: list[Symbol]) -> None:
        self.cell, self.weights, self.states, self.outputs = cell, weights, states, list[Symbol]()
        self.tracer, self.scope = x.tracer, x.tracer.scope
        self.blocks: dict[Node, dict[Node, np.ndarray]] = {}  # by their argument, then their linear
        for node in (node for node in cell.nodes if node.op == "linear"):
            weight = weights[f"{node.detail.name}.weight"]
            for arg in node.args:
                width = x.shape[2] if arg is INPUT else states[0].shape[1]
                self.blocks.setdefault(arg, {})[node], weight = np.hsplit(weight, [width])
        self.matrices = {arg: np.vstack([*own.values()]).T for arg, own in self.blocks.items()}
        self.tracer.budget.spend("A weight", [sum(map(np.size, weights.values()))])
        self.from_input = self._products(INPUT, x)

    def _products(self, read: Node, value: Symbol) -> dict[Node, Symbol]:
        """Each linear's product with one argument. Its bias goes with its first argument."""
        blocks = self.blocks[read]
        self.tracer.scope = f"{self.scope}.{'input' if read is INPUT else 'hidden'}"
        biases = [
            self.weights[f"{node.detail.name}.bias"] * (node.args[0] is read) for node in blocks
        ]
        y = matmul(value, self.matrices[read])
        if any(node.args[0] is read for node in blocks):
            y = biased(y, np.concatenate(biases))
        parts = rearranged(lambda ids: np.split(ids, len(blocks), -1), y)
        return dict(zip(blocks, parts, strict=True))

    def advance(self, step: int) -> None:
        known: dict[Node, Symbol] = dict(zip(self.cell.old_states, self.states, strict=True))
        products = {INPUT: {node: y[:, step] for node, y in self.from_input.items()}}

        def value(root: Node) -> Symbol:
            nodes = ordered([root], stop=lambda node: node in known or node.op == "linear")
            leaves = [node for node in nodes if node in known or node.op in ("linear", "vector")]
            for leaf in (leaf for leaf in leaves if leaf not in known):
                known[leaf] = learned(leaf)
            if root not in known:
                known[root] = apply(
                    lambda *loads: substitute([root], dict(zip(leaves, loads, strict=True)))[0],
                    *map(known.get, leaves),
                )
            return known[root]

        def learned(node: Node) -> Symbol:
            if node.op == "vector":
                self.tracer.scope = self.scope
                name = node.detail.name
                vector: Symbol = self.tracer.learned(self.weights[name], name)
                return vector
            for arg in (arg for arg in node.args if arg not in products):
                products[arg] = self._products(arg, value(arg))
            first, *others = (products[arg][node] for arg in node.args)
            return sum(others, first)

        self.states = [value(state.new) for state in self.cell.states[::-1]][::-1]
        self.outputs.append(self.states[0])


def _stacked(values: Sequence[Symbol], axis: int) -> Symbol:
    return Symbol(values[0].tracer, np.stack([value.ids for value in values], axis))
