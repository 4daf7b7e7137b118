"""The stage of one stream that runs a head's program, on states that stay where they lie."""

from itertools import accumulate

import numpy as np

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.head_loops import Layout, Place, write_step
from greycells.backends.cpu.stream_kernel import due_steps
from greycells.backends.cpu.stream_plan import whole_lines
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import INT64, POINTER, Pointer
from greycells.backends.protocol import Array
from greycells.backends.stages import HeadStage
from greycells.graph.heads.program import HeadBuffer
from greycells.graph.heads.scheduling import Schedule, following


class HeadStagePlan:
    """Its memory holds the states, end to end, and then the temporaries."""

    def __init__(self, target: Target, stage: HeadStage, strides: list[int]) -> None:
        self.target, self.stage, self.strides = target, stage, strides
        self._schedule = Schedule(stage.program.stores)
        self._temporaries = Layout(target, self._schedule.temporaries)
        self._state_floats = whole_lines(sum(stage.state_widths))
        self.floats = self._state_floats + self._temporaries.floats
        sizes = (whole_lines(weight.size) for weight in stage.weights.values())
        self._starts = list(accumulate(sizes, initial=0))
        self.weight_bytes = 4 * self._starts[-1]

    def __repr__(self) -> str:
        stage, offsets = self.stage, {b: start for b, (_, start) in self.stage.sources.items()}
        return f"{stage.program} {stage.heads} {offsets} {list(stage.weights)} {self.strides}"

    def pack(self, stage: HeadStage, out: Array) -> None:
        for weight, start in zip(stage.weights.values(), self._starts, strict=False):
            out.view(np.float32)[start : start + weight.size] = weight.ravel()

    def code(self) -> Code:
        """A function that is called as `stage_code`'s is."""
        code, stage = Code(self.target, [POINTER, INT64]), self.stage
        addresses, steps = code.parameters[0].of(POINTER), code.parameters[1]
        weights, memory, outputs, *sources = (addresses[i] for i in range(3 + len(stage.sources)))
        due = None if stage.due is None else addresses[3 + len(sources)]
        fixed: dict[HeadBuffer, Pointer] = {
            buffer: weights + start
            for buffer, start in zip(stage.weights, self._starts, strict=False)
        }
        starts = accumulate(stage.state_widths, initial=0)
        for state, start in zip(stage.program.states, starts, strict=False):
            fixed[state] = fixed[following(state)] = memory + start
        temporaries = self._temporaries.at(memory + self._state_floats)
        for head in code.range(0, stage.heads):
            for step in due_steps(code, steps, due):
                rows = fixed | {stage.output: outputs + step * whole_lines(stage.output_size)}
                for (buffer, (_, start)), source, stride in zip(
                    stage.sources.items(), sources, self.strides, strict=False
                ):
                    rows[buffer] = source + (step * stride + start)
                own = {
                    b: Place(row if b.shared else row + head * b.size) for b, row in rows.items()
                }
                write_step(code, self._schedule, own | temporaries)
        return code
