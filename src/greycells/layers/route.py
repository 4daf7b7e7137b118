"""The way that one sample takes through a causal network, written down link by link."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.stages import Rounded, Stage, Stages
from greycells.graph.lowering import Extras
from greycells.graph.node import Node, ordered, rebuilt
from greycells.graph.program import Buffer, Matrix, Product, Program, Rows
from greycells.layers.direction import Direction
from greycells.layers.embedding import MOST_IN_TABLE
from greycells.layers.model import bidirectional
from greycells.layers.stack import Stack

_OUTPUT = Buffer("output", Rows.POSITION, 0)
_BIAS = Buffer("bias", Rows.SHARED, 0)


class Route:
    """Each link reads the one before it, or the `sources` given. It returns its own number."""

    def __init__(self, input_size: int) -> None:
        self.table: Array | None = None
        self.widths = [input_size]
        self.stacks: list[Stack] = []
        self._stages: list[Stage] = []

    @classmethod
    def of_tokens(cls, table: Array) -> Route:
        """A route that begins with a (tokens, width) embedding."""
        route = cls(table.shape[1])
        route.table = np.asarray(table)
        return route

    @property
    def last(self) -> int:
        return len(self._stages)

    def recurrent(self, stack: Stack, source: int | None = None) -> int:
        if stack.depth > len(stack.layers):
            raise bidirectional("This network")
        self.stacks.append(stack)
        source = self.last if source is None else source
        for (direction,) in stack.layers:
            source = self._add(_stage_of(direction, source))
        return source

    def dense(
        self,
        weight: Array,
        bias: Array | None,
        activation: Callable[[Node], Node] | None = None,
        sources: Sequence[int] = (),
    ) -> int:
        """`weight` is (outputs, inputs), with the sources' columns side by side."""
        sources, weight = sources or [self.last], np.asarray(weight)
        widths = [self.widths[source] for source in sources]
        inputs = [Buffer(f"input {i}", Rows.INPUT, 1 + i) for i in range(len(sources))]
        parts = np.split(weight.T, list(accumulate(widths))[:-1])
        matrices = {Matrix(0, i): part for i, part in enumerate(parts)}
        loads = [buffer.slot().load() for buffer in inputs]
        product = Node("product", *loads, detail=Product(tuple(matrices), width=0, slots=1))
        result, vectors = Node("slot", product, detail=0), {}
        if bias is not None:
            result += _BIAS.slot().load()
            vectors[_BIAS] = np.reshape(bias, (1, -1))
        program = Program(((_OUTPUT.slot(), activation(result) if activation else result),))
        reads = dict(zip(inputs, sources, strict=True))
        return self._add(Stage(program, (len(weight), *widths), reads, vectors, matrices))

    def elementwise(
        self, function: Callable[..., Node], sources: Sequence[int] = (), *vectors: Array
    ) -> int:
        """`function` of the sources, and then of any vectors, all of one width."""
        sources = sources or [self.last]
        inputs = {Buffer(f"input {i}", Rows.INPUT, 0): source for i, source in enumerate(sources)}
        shared = {Buffer(f"vector {i}", Rows.SHARED, 0): v[None] for i, v in enumerate(vectors)}
        result = function(*(buffer.slot().load() for buffer in (*inputs, *shared)))
        program = Program(((_OUTPUT.slot(), result),))
        return self._add(Stage(program, (self.widths[sources[0]],), inputs, shared))

    def activation(self, function: Callable[[Node], Node]) -> int:
        return self.elementwise(function)

    def add_input(self) -> int:
        """Add the input to the output; of a wider input, its first features."""
        width = self.widths[-1]
        if width == self.widths[0]:
            return self.elementwise(add, [self.last, 0])
        both = np.hstack([np.eye(width), np.eye(width, self.widths[0])])
        return self.dense(both, None, sources=[self.last, 0])

    def softmax(self, log: bool = False) -> int:
        # A recurrent stage may read its output again, so that must stay as it is.
        if not self._stages or self._stages[-1].softmax or self._stages[-1].program.states:
            self.elementwise(lambda x: x)
        result: Any = "logarithms" if log else "probabilities"
        self._stages[-1] = replace(self._stages[-1], softmax=result)
        return self.last

    def stages(self, weights: str) -> Stages:
        if not self._stages:
            self.elementwise(lambda x: x)
        stages = self._stages
        read_once = sum(source == 0 for s in stages for source in s.sources.values()) == 1
        if self.table is not None and len(self.table) <= MOST_IN_TABLE and read_once:
            first, table = _tabulated(stages[0], self.table, weights)
            return Stages([first, *stages[1:]], table.shape[1], table)
        return Stages(stages, self.widths[0], self.table)

    def _add(self, stage: Stage) -> int:
        self._stages.append(stage)
        self.widths.append(stage.output_size)
        return self.last


def _stage_of(direction: Direction, source: int) -> Stage:
    step, values = direction.step, np.asarray(direction.parameters.values)
    program = step.program(Extras())
    vectors = {buffer: vector.of(values) for buffer, vector in direction.vectors.items()}
    matrices = {
        matrix: weight.of(values)[:, columns].T
        for matrix, (weight, columns) in direction.matrices.items()
        if matrix in program.matrices
    }
    return Stage(program, direction.sizes, {step.input: source}, vectors, matrices)


def _tabulated(stage: Stage, table: Array, weights: str) -> tuple[Stage, Array]:
    """The first stage with its input's products looked up, and the table that holds them."""
    ((x, _),) = stage.sources.items()
    load = x.slot().load()
    users = [node for node in stage.program.nodes if load in node.args]
    is_stored = any(node is load for _, node in stage.program.stores)
    products = [n for n in users if n.op == "product" and n.args.count(load) == 1]
    if is_stored or products != users or len({p.detail.width for p in products}) != 1:
        return stage, table

    starts = dict(zip(products, accumulate([0, *(p.detail.slots for p in products)]), strict=False))
    looked_up = x._replace(width=users[0].detail.width, slots=sum(p.detail.slots for p in users))
    new: dict[Node, Node] = {}
    for node in ordered(node for _, node in stage.program.stores):
        new[node] = rebuilt(node, [new[arg] for arg in node.args])
        if node.op == "slot" and (product := node.args[0]) in starts:
            terms = zip(product.detail.matrices, new[product].args, strict=True)
            rest = {matrix: arg for matrix, arg in terms if arg is not load}
            new[node] = looked_up.slot(starts[product] + node.detail).load()
            if rest:
                detail = product.detail._replace(matrices=tuple(rest))
                others = Node("product", *rest.values(), detail=detail)
                new[node] += Node("slot", others, detail=node.detail)

    program = Program(tuple((slot, new[node]) for slot, node in stage.program.stores))
    gone = [product.detail.matrices[product.args.index(load)] for product in products]
    matrix = np.hstack([Rounded.of(stage.matrices[m], weights).restored() for m in gone])
    matrices = {m: stage.matrices[m] for m in program.matrices}
    stage = replace(stage, program=program, sources={looked_up: 0}, matrices=matrices)
    return stage, np.einsum("ti,io->to", table, matrix)  # not BLAS, whose threads spin afterwards
