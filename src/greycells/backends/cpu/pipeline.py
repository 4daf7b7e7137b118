"""Run stages with their state kept from call to call."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy as shallow_copy
from typing import Any, Protocol

import numpy as np

from greycells.backends.arrays import copy
from greycells.backends.cpu.backend import CpuBackend
from greycells.backends.cpu.frame import FrameRows
from greycells.backends.cpu.stream import FusedPipeline
from greycells.backends.cpu.stream_rearranging import rearrange_rows
from greycells.backends.cpu.target import chosen_target
from greycells.backends.frames import FrameStage
from greycells.backends.protocol import Array, HeadScan, Scan
from greycells.backends.sequences import Sequences
from greycells.backends.stages import Fourier, HeadStage, Rounded, Stage, Stages
from greycells.graph.program import Program

CACHED_WEIGHTS = 256 * 1024  # floats that one core's L2 holds; more are worth sharing out
POSITIONS = 4096  # at a time, which bounds the memory whatever the length of a block


class Pipeline(Protocol):
    backend: CpuBackend
    states: list[Array]  # (batch, width) for each state of each stage, changed in place

    def run(self, x: Array, out: Array) -> None:
        """From (batch, time, features), or (batch, time) int32 tokens, to (batch, time, outputs).

        Both are contiguous, and unchecked. A run of one step can be `repeatable`.
        """

    def shortcut(self, axes: int) -> Callable[[Any, Any], bool] | None:
        """A `run` on one sample or one block that checks x and out, and says whether it ran."""

    def renewed(self, batch: int) -> Pipeline:
        """The same weights, with states of their own that are yet to be filled."""


def make_pipeline(stages: Stages, weights: str, alone: bool, threads: int | None) -> Pipeline:
    """For one stream `alone`, or for a batch. Its states come from `renewed`."""
    backend = CpuBackend(chosen_target(), "float32", threads)
    size = stages.weight_count
    if any(isinstance(stage, Fourier) for stage in stages.stages):  # nearly every step is skipped
        fused = FusedPipeline(backend, stages, weights)
        return fused if alone else RowByRowPipeline(fused)
    if alone and (backend.threads == 1 or weights != "float32" or size <= CACHED_WEIGHTS):
        return FusedPipeline(backend, stages, weights)
    return ScannedPipeline(backend, stages, weights)


class RowByRowPipeline:
    """A batch, one stream after another, so that each can skip the steps that it has no use for."""

    def __init__(self, one: FusedPipeline, batch: int = 0) -> None:
        self.backend, self._one = one.backend, one.renewed(1)
        self.states = [state.repeat(batch, axis=0) for state in self._one.states]

    def renewed(self, batch: int) -> RowByRowPipeline:
        return RowByRowPipeline(self._one, batch)

    def shortcut(self, axes: int) -> None:
        return None

    def run(self, x: Array, out: Array) -> None:
        for row in range(len(x)):
            for own, state in zip(self._one.states, self.states, strict=True):
                own[0] = state[row]
            self._one.run(x[row : row + 1], out[row : row + 1])
            for own, state in zip(self._one.states, self.states, strict=True):
                state[row] = own[0]


class ScannedPipeline:
    """A scan for each stage. Rows share each pass over the weights, so small ones gain nothing."""

    def __init__(self, backend: CpuBackend, stages: Stages, weights: str) -> None:
        self.backend, self.stages = backend, stages.stages
        self.states: list[Array] = []
        self._table = None if stages.table is None else np.array(stages.table, np.float32)
        programs = [stage for stage in self.stages if isinstance(stage, Stage)]
        self._vectors = {
            stage: {
                buffer: np.array(vector, np.float32) for buffer, vector in stage.vectors.items()
            }
            for stage in programs
        }
        self._head_weights = {
            stage: {buffer: np.array(row, np.float32) for buffer, row in stage.weights.items()}
            for stage in self.stages
            if isinstance(stage, HeadStage)
        }
        self._matrices = {
            stage: {
                matrix: backend.pack(Rounded.of(stage.matrices[matrix], weights).restored(), slots)
                for matrix, slots in _slots(stage.program).items()
            }
            for stage in programs
        }
        frames = (stage for stage in self.stages if isinstance(stage, FrameStage))
        self._frames = {stage: FrameRows(backend, stage, weights) for stage in frames}
        self._captured: tuple[Array, Array, Callable[[int], None]] | None = None

    def renewed(self, batch: int) -> ScannedPipeline:
        twin = shallow_copy(self)
        twin._captured = None
        twin.states = [
            np.zeros((batch, width), np.float32)
            for stage in self.stages
            for width in stage.state_widths
        ]
        return twin

    def shortcut(self, axes: int) -> None:
        return None

    def run(self, x: Array, out: Array) -> None:
        steps = max(1, POSITIONS // len(x))
        if x.shape[1] == 1 and not self.backend.is_recording:
            self._repeat_step(x, out)
        elif x.shape[1] <= steps:
            self._scan(x, out)
        else:
            for first in range(0, x.shape[1], steps):
                piece = np.ascontiguousarray(x[:, first : first + steps])
                result = self.backend.empty(*piece.shape[:2], out.shape[2])
                self._scan(piece, result)
                out[:, first : first + steps] = result

    def _repeat_step(self, x: Array, out: Array) -> None:
        if self._captured is None:
            arrays = np.empty_like(x), np.empty_like(out)
            self._captured = *arrays, self.backend.repeatable(lambda: self._scan(*arrays))
        inputs, outputs, repeat = self._captured
        inputs[...] = x
        repeat(1)
        out[...] = outputs

    def _scan(self, x: Array, out: Array) -> None:
        backend, sequences, states = self.backend, Sequences.equal(*x.shape[:2]), iter(self.states)
        if self._table is None:
            values = [x.reshape(sequences.positions, -1)]
        else:
            values = [backend.take_rows(self._table, x.reshape(-1))]
        for stage in self.stages:
            own = [next(states) for _ in stage.state_widths]
            if isinstance(stage, Stage):
                values.append(self._run_program(stage, sequences, values, own))
            elif isinstance(stage, HeadStage):
                values.append(self._run_heads(stage, sequences, values, own))
            elif isinstance(stage, FrameStage):
                values.append(self._frames[stage](sequences, values[stage.source], own))
            else:
                values.append(result := backend.empty(sequences.positions, stage.output_size))
                kernel = backend.function(rearrange_rows, stage=stage)
                parts = min(len(x), backend.parts(result.size / 2))
                reads = (values[source] for source in stage.reads)
                backend.launch(kernel, parts, len(x), sequences.steps, result, *reads, *own)
        backend.apply(copy, out.reshape(sequences.positions, -1), values[-1])

    def _run_heads(
        self, stage: HeadStage, sequences: Sequences, values: list[Array], states: list[Array]
    ) -> Array:
        own = dict(zip(stage.program.states, states, strict=True))
        reads = {b: values[source][:, start:] for b, (source, start) in stage.sources.items()}
        reads |= self._head_weights[stage] | own
        output = self.backend.empty(sequences.positions, stage.output_size)
        writes = {stage.output: output, **own}
        self.backend.scan_heads(HeadScan(stage.program, stage.heads, sequences, reads, writes))
        return output

    def _run_program(
        self, stage: Stage, sequences: Sequences, values: list[Array], states: list[Array]
    ) -> Array:
        backend, own = self.backend, dict(zip(stage.program.states, states, strict=True))
        reads = {buffer: values[source] for buffer, source in stage.sources.items()}
        reads |= self._vectors[stage] | own
        found = backend.scan(
            Scan(stage.program, stage.sizes, sequences, reads, self._matrices[stage])
        )
        for buffer, state in own.items():
            backend.apply(copy, state, found[buffer])
        if stage.softmax:
            backend.softmax(found[stage.output], stage.softmax == "logarithms")
        return found[stage.output]


def _slots(program: Program) -> dict[Any, int]:
    products = [node.detail for node in program.nodes if node.op == "product"]
    return {matrix: product.slots for product in products for matrix in product.matrices}
