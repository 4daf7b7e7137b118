"""Rewrite a cell in the terms of a program: loads, matrix products and sums."""

from dataclasses import dataclass
from functools import cache, reduce
from operator import add
from typing import Generic, TypeVar

from greycells.graph.cell import INPUT, Cell, Linear, Vector
from greycells.graph.heads.program import HeadBuffer
from greycells.graph.node import Node, rebuilt
from greycells.graph.operations import ACTIVATIONS, if_positive, sqrt
from greycells.graph.program import Buffer, Matrix, Product, Program, Rows
from greycells.graph.widths import Widths

EPSILON = 1e-5

B = TypeVar("B", Buffer, HeadBuffer)


@dataclass(frozen=True)
class Extras:
    """What a step does beyond the cell's own equations."""

    recurrent_dropout: bool = False
    zoneout: bool = False
    resets: bool = False
    trace: bool = False


@dataclass(frozen=True)
class FusedLinear:
    """Linears that read the same values. Their weights are stacked, to be multiplied as one."""

    linears: tuple[Linear, ...]
    arguments: tuple[Node, ...]
    argument_widths: tuple[int, ...]
    width: int
    bias: Buffer | None


class Lowering(Generic[B]):
    """What the two forms of a step have in common: how the extras wrap the cell's equations."""

    cell: Cell
    input: B
    output: B
    states: list[B]
    resets: B
    dropout_mask: B
    zoneout_masks: list[B]
    traces: dict[str, B]

    def _stores(self, extras: Extras) -> list[tuple[B, Node]]:
        cell, old = self.cell, [state.load() for state in self.states]
        if extras.resets:
            starts = [state.start for state in cell.states]
            old = [
                if_positive(self.resets.load(), start, state)
                for start, state in zip(starts, old, strict=True)
            ]

        lowered = self._lower(old, extras.recurrent_dropout)
        new: list[Node] = [self._result(state.new, lowered) for state in cell.states]
        for i, state in enumerate(cell.states):
            if extras.zoneout and state.new.op != "past":
                new[i] = if_positive(self.zoneout_masks[i].load(), new[i], old[i])

        output = new[0] if cell.readout is None else self._result(cell.readout, lowered)
        stores: list[tuple[B, Node]] = [(self.output, output)]
        stores += zip(self.states, new, strict=True)
        if extras.trace:
            values = [self._result(gate, lowered) for _, gate in cell.gates] + new
            stores += zip(self.traces.values(), values, strict=True)
        return stores

    def _lower(self, old: list[Node], dropout: bool) -> dict[Node, Node]:
        """Each node of the cell, lowered.

        Recurrent dropout masks the first state where it feeds a linear or an activation, but
        not where it is carried over as it is, which would wipe the memory. So each node is
        lowered in two ways, and those operations take their arguments from the masked one.
        """
        plain = dict(zip(self.cell.old_states, old, strict=True))
        plain[INPUT] = self.input.load()
        masked = dict(plain)
        if dropout:
            masked[self.cell.old_states[0]] = old[0] * self.dropout_mask.load()
        for node in self.cell.nodes:
            if node not in plain:
                masked[node] = self._lower_node(node, [masked[arg] for arg in node.args])
                if node.op == "linear" or node.op in ACTIVATIONS:
                    plain[node] = masked[node]
                else:
                    plain[node] = self._lower_node(node, [plain[arg] for arg in node.args])
        return plain

    def _lower_node(self, node: Node, args: list[Node]) -> Node:
        raise NotImplementedError

    def _result(self, node: Node, lowered: dict[Node, Node]) -> Node:
        return lowered[node]


class Step(Lowering[Buffer]):
    """The weights, buffers and forward program of a cell that `Widths` can describe."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.widths = widths = Widths(cell)
        self.input = Buffer("input", Rows.INPUT, widths.of(INPUT))
        self.states = [
            Buffer(state.name, Rows.STATE, widths.of(old))
            for state, old in zip(cell.states, cell.old_states, strict=True)
        ]
        width = self.states[0].width if cell.readout is None else widths.of(cell.readout)
        self.output = Buffer("output", Rows.POSITION, width)
        self.vectors: dict[Vector, Buffer] = {
            node.detail: Buffer(node.detail.name, Rows.SHARED, widths.of(node))
            for node in cell.nodes
            if node.op == "vector"
        }
        self.fused_linears = self._fuse_linears()
        self.input_matrices = [
            Matrix(index, fused.arguments.index(INPUT))
            for index, fused in enumerate(self.fused_linears)
            if INPUT in fused.arguments
        ]

        self.resets = Buffer("resets", Rows.POSITION, None)
        self.dropout_mask = Buffer("dropout mask", Rows.SEQUENCE, self.states[0].width)
        self.zoneout_masks = [Buffer(f"{s.name} mask", Rows.POSITION, s.width) for s in self.states]
        shown = {name: widths.of(node) for name, node in cell.gates}
        shown |= {state.name: state.width or 0 for state in self.states}
        self.traces = {name: Buffer(f"{name} trace", Rows.POSITION, shown[name]) for name in shown}

    def _fuse_linears(self) -> list[FusedLinear]:
        groups: dict[object, list[Node]] = {}
        for node in self.cell.nodes:
            if node.op == "linear":
                key = (
                    node.args,
                    self.widths.of(node),
                    node.detail.bias is None,
                    node.detail.trainable,
                )
                groups.setdefault(key, []).append(node)
        fused_linears = []
        for index, nodes in enumerate(groups.values()):
            first, width = nodes[0], self.widths.of(nodes[0])
            bias = Buffer(f"bias {index}", Rows.SHARED, width, len(nodes))
            fused_linears.append(
                FusedLinear(
                    linears=tuple(node.detail for node in nodes),
                    arguments=first.args,
                    argument_widths=tuple(map(self.widths.of, first.args)),
                    width=width,
                    bias=None if first.detail.bias is None else bias,
                )
            )
        return fused_linears

    def program(self, extras: Extras) -> Program:
        """The step for a pass that no backward pass will follow."""
        return Program(tuple((buffer.slot(), node) for buffer, node in self._stores(extras)))

    def _lower_node(self, node: Node, args: list[Node]) -> Node:
        if node.op == "vector":
            return self.vectors[node.detail].slot().load()
        if node.op == "linear":
            return self._linear(node.detail, args)
        if node.op == "layer_norm":
            place: int = node.detail
            return _layer_norm(args, [self.widths.of(arg) for arg in node.args])[place]
        if node.op == "rms_norm":
            (value,), width = args, self.widths.of(node)
            square = row_sum([(value * value, width)]) / Node("units", detail=width)
            return value * (1 / sqrt(square + EPSILON))
        return rebuilt(node, args)

    def _linear(self, linear: Linear, args: list[Node]) -> Node:
        index, fused = next((i, b) for i, b in enumerate(self.fused_linears) if linear in b.linears)
        place = fused.linears.index(linear)
        matrices = tuple(Matrix(index, argument) for argument in range(len(args)))
        product = Node("product", *args, detail=Product(matrices, fused.width, len(fused.linears)))
        result = Node("slot", product, detail=place)
        return result + fused.bias.slot(place).load() if fused.bias else result


def _layer_norm(values: list[Node], widths: list[int]) -> list[Node]:
    def mean(terms: list[Node]) -> Node:
        count = reduce(add, (Node("units", detail=width) for width in widths))
        return row_sum(list(zip(terms, widths, strict=True))) / count

    centre = mean(values)
    centred = [value - centre for value in values]
    scale = 1 / sqrt(mean([value * value for value in centred]) + EPSILON)
    return [value * scale for value in centred]


def row_sum(terms: list[tuple[Node, int]]) -> Node:
    """The sum over the units of (value, width class) pairs, with one reduction for each class."""
    by_width: dict[int, Node] = {}
    for term, width in terms:
        by_width[width] = by_width[width] + term if width in by_width else term
    return reduce(add, (Node("sum", term, detail=width) for width, term in by_width.items()))


@cache
def step_of(cell: Cell) -> Step:
    return Step(cell)
