"""One stage of one stream, written for its exact sizes, so that a step has nothing to decide.

    multiply the inputs of many steps at once, if the weights are too large for L1
    for each step
        for each phase
            for each block of units, sum its products in registers
            evaluate the equations on them, a few vectors abreast

Rows are padded to whole blocks. What lies in the padding is computed, and never used.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from operator import add

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.prefetching import LINE
from greycells.backends.cpu.softmax import normalise
from greycells.backends.cpu.stream_plan import Factor, StreamPlan, Tiling, whole_lines
from greycells.backends.cpu.stream_products import Weights, multiply
from greycells.backends.cpu.values import BYTE, FLOAT, INT64, POINTER, Lanes, Pointer, Value
from greycells.backends.cpu.vector_math import compute
from greycells.graph.node import Node, ordered
from greycells.graph.program import Buffer, Rows, Slot
from greycells.graph.scheduling import Phase

FEWEST_HOISTED = 4  # steps
ABREAST = 4  # vectors; a gate is a long chain of operations, so one alone leaves the core idle


def stage_code(plan: StreamPlan) -> Code:
    """A function of (addresses, steps). The addresses: weights, memory, outputs, then sources."""
    code = Code(plan.target, [POINTER, INT64])
    _StageWriter(code, plan).write()
    return code


def due_steps(code: Code, steps: Value, due: Pointer | None) -> Iterator[Value]:
    """A loop that skips the steps whose row of `due` is zero."""
    for step in code.range(0, steps):
        with nullcontext() if due is None else code.when(due[step * LINE] > 0):
            yield step


class _StageWriter:
    def __init__(self, code: Code, plan: StreamPlan) -> None:
        self.code, self.plan = code, plan
        addresses, self.steps = code.parameters[0].of(POINTER), code.parameters[1]
        self.weights: Pointer = addresses[0].of(BYTE)
        self.memory: Pointer = addresses[1]
        self.rows = {b: addresses[2 + i] for i, b in enumerate([plan.output, *plan.sources])}
        self.due = addresses[3 + len(plan.sources)] if plan.may_skip else None
        self.is_hoisting = self.steps >= FEWEST_HOISTED

    def write(self) -> None:
        code, plan, counter = self.code, self.plan, self.memory.of(INT64)
        with code.when(self.is_hoisting):
            for phase, factors in plan.factors.items():
                for factor in factors:
                    if factor.ahead is not None:
                        self.hoist(factor, plan.tilings[phase])
        before = counter[0]
        for step in due_steps(code, self.steps, self.due):
            for phase in plan.phases:
                if phase.sums:
                    self.sum_units(phase, step)
                else:
                    self.evaluate_units(phase, step, is_even=((before + step) & 1) == 0)
            for state, place in plan.waiting.items():
                for start in code.range(0, plan.stride(state), code.target.lanes):
                    lanes = Lanes(start, code.target.lanes)
                    (self.memory + plan.places[state])[lanes] = (self.memory + place)[lanes]
            if plan.softmax:
                width = code.integer(plan.output.columns(plan.sizes))
                row = self.address(plan.output.slot(), step)
                normalise(code, row, width, plan.softmax == "logarithms")
        counter[0] = before + self.steps

    def address(self, slot: Slot, step: Value, writing: bool = False) -> Pointer:
        plan, buffer = self.plan, slot.buffer
        if buffer.rows in (Rows.INPUT, Rows.POSITION):
            columns = buffer.columns(plan.sizes)
            start = step * whole_lines(columns) + slot.place * columns // buffer.slots
            return self.rows[buffer] + start
        places: dict[Buffer, int] = plan.places | plan.waiting if writing else plan.places
        return self.memory + (places[buffer] + slot.place * plan.stride(buffer))

    def panel(self, factor: Factor, tiling: Tiling, block: Value) -> Weights:
        columns = len(factor.results) * tiling.span
        values = self.weights + (block * self.plan.bytes_of(factor.depth, columns) + factor.weights)
        values = values.of(BYTE if self.plan.weights == "int8" else FLOAT)
        scales = (self.weights + (block * (4 * columns) + factor.scales)).of(FLOAT)
        sizes = factor.depth, columns, tiling.lanes
        return Weights(self.plan.weights, values, scales, *sizes, self.plan.is_large)

    def ahead(self, factor: Factor, tiling: Tiling, block: Value, step: Value) -> Pointer:
        assert factor.ahead is not None
        columns = len(factor.results) * tiling.span
        return self.memory + ((step * tiling.blocks + block) * columns + factor.ahead)

    def hoist(self, factor: Factor, tiling: Tiling) -> None:
        code, (height, most) = self.code, self.code.target.tile
        count = len(factor.results) * tiling.vectors
        vectors = max(n for n in range(1, most + 1) if count % n == 0)
        for block in code.range(0, tiling.blocks):
            for start in code.range(0, count * tiling.lanes, vectors * tiling.lanes):
                weights = self.panel(factor, tiling, block).from_column(start)
                for top in code.range(0, self.steps, height):
                    lefts = [self.address(factor.left, top + i) for i in range(height)]
                    for i, sums in enumerate(multiply(code, lefts, weights, vectors)):
                        out = self.ahead(factor, tiling, block, top + i) + start
                        for lanes, total in zip(_vectors(tiling, vectors), sums, strict=True):
                            out[lanes] = total

    def multiply_block(self, phase: Phase, block: Value, step: Value) -> None:
        """Leave one block of each `slot` node in its row of memory."""
        code, plan, tiling = self.code, self.plan, self.plan.tilings[phase]
        begun: set[tuple[Node, int]] = set()
        for factor in plan.factors[phase]:
            keys = [(slot, v) for slot, _ in factor.results for v in range(tiling.vectors)]
            is_ahead = self.is_hoisting & (factor.ahead is not None)
            choices = range(1 + (factor.ahead is not None))
            for was_done in code.cases(is_ahead.select(1, 0), choices):
                if was_done:
                    row = self.ahead(factor, tiling, block, step)
                    values = [row[lanes] for lanes in _vectors(tiling, len(keys))]
                else:
                    left = self.address(factor.left, step)
                    (values,) = multiply(code, [left], self.panel(factor, tiling, block), len(keys))
                for i, ((slot, v), value) in enumerate(zip(keys, values, strict=True)):
                    out = self.memory + plan.products[phase][slot]
                    lanes = Lanes(block * tiling.span + v * tiling.lanes, tiling.lanes)
                    out[lanes] = out[lanes] + value if (slot, v) in {*begun, *keys[:i]} else value
            begun.update(keys)

    def evaluate_units(self, phase: Phase, step: Value, is_even: Value) -> None:
        code, tiling = self.code, self.plan.tilings[phase]
        if phase.products:
            for onward in code.range(0, tiling.blocks):
                # Walking back and forth starts each step on the weights that were used last.
                self.multiply_block(phase, is_even.select(onward, tiling.blocks - 1 - onward), step)
        units = -(-self.plan.sizes[phase.width] // tiling.lanes) * tiling.lanes
        wide = ABREAST * tiling.lanes
        for start in code.range(0, units - units % wide, wide):
            self.evaluate(phase, step, Lanes(start, wide))
        if rest := units % wide:
            self.evaluate(phase, step, Lanes(units - rest, rest))

    def evaluate(self, phase: Phase, step: Value, lanes: Lanes) -> None:
        nodes = [node for node in phase.nodes if node.op != "product"]
        products = {n: (self.memory + at)[lanes] for n, at in self.plan.products[phase].items()}
        values = compute(self.code, nodes, self.loaded(nodes, step, lanes) | products)
        for slot, node in phase.stores:
            self.address(slot, step, writing=True)[lanes] = values[node]

    def sum_units(self, phase: Phase, step: Value) -> None:
        code, width = self.code, self.code.integer(self.plan.sizes[phase.width])
        terms = [node.args[0] for _, node in phase.stores]
        totals = [code.variable(code.number(0, code.target.lanes)) for _ in terms]
        for lanes in code.vectors(0, width):
            values = compute(code, ordered(terms), self.loaded(ordered(terms), step, lanes))
            for total, term in zip(totals, terms, strict=True):
                total.value += lanes.only(values[term], 0.0)
        for total, (slot, _) in zip(totals, phase.stores, strict=True):
            self.address(slot, step, writing=True)[0] = total.value.fold(add)

    def loaded(self, nodes: list[Node], step: Value, lanes: Lanes) -> dict[Node, Value]:
        known = {n: self.code.number(self.plan.sizes[n.detail]) for n in nodes if n.op == "units"}
        for node in nodes:
            if node.op == "load":
                is_shared = node.detail.buffer.width is None
                known[node] = self.address(node.detail, step)[0 if is_shared else lanes]
        return known


def _vectors(tiling: Tiling, count: int) -> Iterator[Lanes]:
    return (Lanes(v * tiling.lanes, tiling.lanes) for v in range(count))
