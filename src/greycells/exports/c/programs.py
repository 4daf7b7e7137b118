"""A stage's program in C: each phase multiplies whole rows, and then goes through the units."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from greycells.backends.cpu.scan_plan import terms
from greycells.backends.cpu.stream_plan import L1_BYTES, whole_lines
from greycells.backends.stages import Rounded, Stage
from greycells.exports.c.context import EACH_STEP, StageContext
from greycells.exports.c.expressions import expressions
from greycells.exports.c.source import number, padded, pointer
from greycells.graph.node import Node
from greycells.graph.program import Buffer, Matrix, Rows, Slot
from greycells.graph.scheduling import Phase, schedule

WIDEST_JOINED = 48  # units; the results of narrower matrices are summed in registers all at once


class _Factor(NamedTuple):
    """A row vector, and every matrix by which it is multiplied in one phase."""

    name: str
    left: Slot
    results: list[tuple[Node, Matrix]]  # `slot` nodes
    width: int
    is_hoisted: bool  # multiplied for a whole block of steps, which reads the weights only once


def write_program(at: StageContext, stage: Stage) -> None:
    kind = "A recurrent layer" if at.states else "A linear map" if stage.matrices else "Arithmetic"
    at.summary = f"{kind} of width {stage.output_size}" + ", and a softmax" * bool(stage.softmax)
    at.multiply_adds = sum(matrix.size for matrix in stage.matrices.values())
    _ProgramWriter(at, stage).write()


class _ProgramWriter:
    def __init__(self, at: StageContext, stage: Stage) -> None:
        self.at, self.stage, self.code = at, stage, at.body
        self.phases = schedule(stage.program)
        self.is_large = at.multiply_adds * np.dtype(at.weights).itemsize > L1_BYTES
        self.arrays = dict(zip(stage.program.states, at.states, strict=True))
        self.new_states: dict[Buffer, str] = {}
        self.factors: dict[Phase, list[_Factor]] = {}
        for phase in self.phases:  # each goes on numbering from those before it
            self.factors[phase] = self._factors(phase)

    def write(self) -> None:
        code, stage = self.code, self.stage
        self._declare()
        factors = [factor for phase in self.phases for factor in self.factors[phase]]
        for factor in filter(lambda factor: factor.is_hoisted, factors):
            self._multiply(factor)
        with code.block(EACH_STEP):
            self.at.skip_unless(stage.due)
            for phase in self.phases:
                for factor in filter(lambda factor: not factor.is_hoisted, self.factors[phase]):
                    self._multiply(factor)
                (self._sum if phase.sums else self._evaluate)(phase)
            for state, new in self.new_states.items():
                code.line(f"model_copy({self.arrays[state]}, {new}, {padded(self._width(state))});")
            if stage.softmax:
                logarithms = int(stage.softmax == "logarithms")
                code.line(f"model_softmax(out[t], {stage.output_size}, {logarithms});")

    def _factors(self, phase: Phase) -> list[_Factor]:
        met: dict[Slot, list[tuple[Node, Matrix]]] = defaultdict(list)
        for product in phase.products:
            slots = [Node("slot", product, detail=i) for i in range(product.detail.slots)]
            for matrix, left in terms(product):
                met[left] += [(slot, matrix) for slot in slots]
        count, width, factors = sum(map(len, self.factors.values())), self._units(phase), []
        for index, (left, results) in enumerate(met.items(), count + 1):
            is_input = left.buffer.rows is Rows.INPUT
            is_hoisted = self.is_large and is_input and left.buffer.columns(self.stage.sizes) >= 4
            is_hoisted &= self.stage.due is None
            factors.append(_Factor(f"product{index}", left, results, width, is_hoisted))
        return factors

    def _declare(self) -> None:
        """The constant vectors, and the rows that live for one step."""
        at, nodes = self.at, self.stage.program.nodes
        loaded = {node.detail.buffer for node in nodes if node.op == "load"}
        for index, (buffer, vector) in enumerate(self.stage.vectors.items(), 1):
            if buffer in loaded:
                self.arrays[buffer] = f"{at.name}_vector{index}"
                at.constants.array(self.arrays[buffer], np.reshape(vector, (buffer.slots, -1)))
        for phase in self.phases:
            for factor in self.factors[phase]:
                rows, count = "[MODEL_BLOCK]" * factor.is_hoisted, len(factor.results)
                at.local(factor.name, factor.width, f"{rows}[{count}]")
                at.floats += (count - 1) * factor.width
                at.floats_for_each_step += factor.is_hoisted * count * whole_lines(factor.width)
            for buffer in (slot.buffer for slot, _ in phase.stores):
                if buffer.rows is Rows.TEMPORARY:
                    name = f"kept{len(self.arrays)}"
                    self.arrays[buffer] = at.local(name, self._width(buffer))
                elif buffer.rows is Rows.STATE and phase is not self.phases[-1]:
                    name = f"new{len(self.new_states) + 1}"  # a later phase may read the old one
                    self.new_states[buffer] = at.local(name, self._width(buffer))

    def _multiply(self, factor: _Factor) -> None:
        """Wide matrices lie one after another, and narrow ones side by side."""
        at, width, count = self.at, factor.width, len(factor.results)
        parts = [
            Rounded.of(self.stage.matrices[matrix][:, slot.detail * width :][:, :width], at.weights)
            for slot, matrix in factor.results
        ]
        groups = count if width > WIDEST_JOINED else 1
        values = np.stack([part.stored for part in parts], axis=int(groups < count))
        weights = at.constants.array(f"{at.name}_{factor.name}_weights", values)
        if at.weights == "int8":
            scales = np.concatenate([np.asarray(part.scales) for part in parts])
            at.constants.array(f"{at.name}_{factor.name}_scales", scales)

        left, depth = factor.left.buffer, len(parts[0].stored)
        columns = padded(width) if groups == count else f"{count} * {padded(width)}"
        start, shape = f"(float *)&{factor.name}", f"{weights}, {groups}, {depth}, {columns}"
        if factor.is_hoisted:
            rows = at.sources[self.stage.sources[left]]
            stride = f"MODEL_ROW({left.columns(self.stage.sizes)})"
            self.code.line(f"model_multiply_rows({start}, (const float *){rows}, {stride}, steps,")
            self.code.line(f"                    {shape});")
        else:
            backward = "(s->steps + (unsigned)t) & 1" if self.is_large and groups > 1 else "0"
            self.code.line(f"model_multiply({start}, {self._address(factor.left)}, {backward},")
            self.code.line(f"               {shape});")

    def _evaluate(self, phase: Phase) -> None:
        slots, nodes = zip(*phase.stores, strict=True)
        with self.code.block(f"for (int i = 0; i < {self._units(phase)}; i += MODEL_LANES)"):
            values = expressions(self.code, nodes, partial(self._leaf, phase))
            for slot, value in zip(slots, values, strict=True):
                row = self.new_states.get(slot.buffer) or self._address(slot)
                self.code.line(f"model_put({row} + i, {value});")

    def _sum(self, phase: Phase) -> None:
        code, units = self.code, self._units(phase)
        totals = [f"{self._address(slot)}_lanes" for slot, _ in phase.stores]
        code.line(*(f"model_vector {total} = model_all(0.0f);" for total in totals))
        with code.block(f"for (int i = 0; i < {units}; i += MODEL_LANES)"):
            summed = [node.args[0] for _, node in phase.stores]
            values = expressions(code, summed, partial(self._leaf, phase))
            for total, value in zip(totals, values, strict=True):
                code.line(f"{total} += model_first({value}, {units} - i, 0.0f);")
        for total, (slot, _) in zip(totals, phase.stores, strict=True):
            code.line(f"{self._address(slot)}[0] = model_total({total});")

    def _leaf(self, phase: Phase, node: Node) -> str | None:
        match node.op:
            case "units":
                return f"model_all({number(self.stage.sizes[node.detail])})"
            case "load" if node.detail.buffer.width is None:
                return f"model_all(*{self._address(node.detail)})"
            case "load":
                return f"model_get({self._address(node.detail)} + i)"
            case "slot":
                return " + ".join(
                    self._result(factor, place)
                    for factor in self.factors[phase]
                    for place, (slot, _) in enumerate(factor.results)
                    if slot is node
                )
        return None

    def _result(self, factor: _Factor, place: int) -> str:
        result = f"model_get({factor.name}{'[t]' * factor.is_hoisted}[{place}] + i)"
        scale = f" * model_get({self.at.name}_{factor.name}_scales[{place}] + i)"
        return result + scale * (self.at.weights == "int8")

    def _address(self, slot: Slot) -> str:
        buffer = slot.buffer
        if buffer.rows in (Rows.INPUT, Rows.POSITION):
            is_input = buffer.rows is Rows.INPUT
            rows = self.at.sources[self.stage.sources[buffer]] if is_input else "out"
            return pointer(f"{rows}[t]", slot.place * self._width(buffer))
        return self.arrays[buffer] + f"[{slot.place}]" * (buffer in self.stage.vectors)

    def _width(self, buffer: Buffer) -> int:
        return buffer.columns(self.stage.sizes) // buffer.slots

    def _units(self, phase: Phase) -> int:
        return self.stage.sizes[phase.width]
