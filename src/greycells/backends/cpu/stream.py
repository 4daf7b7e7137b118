"""One stream through every stage in one native call, with all its memory set aside beforehand."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from greycells.backends.cpu.backend import CpuBackend
from greycells.backends.cpu.code import Code
from greycells.backends.cpu.compiler import native_function
from greycells.backends.cpu.frame import FramePlan
from greycells.backends.cpu.stream_driver import advance, shortcut_code
from greycells.backends.cpu.stream_heads import HeadStagePlan
from greycells.backends.cpu.stream_kernel import stage_code
from greycells.backends.cpu.stream_plan import L1_BYTES, SLACK, StreamPlan, whole_lines
from greycells.backends.cpu.stream_rearranging import rearranging_code
from greycells.backends.frames import FrameStage
from greycells.backends.protocol import Array
from greycells.backends.stages import AnyStage, HeadStage, Stage, Stages

HUGE_PAGE = 2**21
_NO_TABLE = np.empty((0, 0), np.float32)


class FusedPipeline:
    def __init__(self, backend: CpuBackend, stages: Stages, weights: str) -> None:
        self.backend, self.stages, target = backend, stages.stages, backend.target
        self.states: list[Array] = []
        self._widths = [stages.input_size, *(stage.output_size for stage in self.stages)]
        self._table = _NO_TABLE if stages.table is None else np.array(stages.table, np.float32)
        programs = [stage for stage in self.stages if isinstance(stage, Stage)]
        self._vectors = {s: {b: np.array(v) for b, v in s.vectors.items()} for s in programs}

        # A stage takes a chunk of steps at a time, so that its weights stay in the cache.
        longest = 240 if stages.weight_count > L1_BYTES else 48
        tile = target.tile[0]
        self._chunk = -(-min(longest, 2**18 // max(self._widths) + 1) // tile) * tile
        self._plans: dict[AnyStage, Any] = {
            stage: StreamPlan(target, stage, weights, self._chunk) for stage in programs
        }
        for stage in self.stages:
            if isinstance(stage, HeadStage):
                self._plans[stage] = HeadStagePlan(target, stage, self._strides(stage))
            elif isinstance(stage, FrameStage):
                self._plans[stage] = FramePlan(target, stage, weights)
        self._functions = list(map(self._compiled, self.stages))
        packed = self._allocate([plan.weight_bytes for plan in self._plans.values()])
        self._weights = dict(zip(self._plans, packed, strict=True))
        for stage, plan in self._plans.items():
            plan.pack(stage, self._weights[stage])

    def _strides(self, stage: AnyStage) -> list[int]:
        return [whole_lines(self._widths[source]) for source in stage.reads]

    def _compiled(self, stage: AnyStage) -> int:
        target = self.backend.target
        if isinstance(stage, Stage | HeadStage | FrameStage):
            plan = self._plans[stage]
            write = partial(stage_code, plan) if isinstance(stage, Stage) else plan.code
            return self._function(repr(plan), write)
        strides = self._strides(stage)
        write = partial(rearranging_code, target, stage, strides)
        return self._function(f"{stage} {strides}", write)

    def _function(self, identity: str, write: Callable[[], Code]) -> int:
        return native_function(self.backend.target, identity, write)

    def _allocate(self, sizes: list[int]) -> list[Array]:
        return _aligned(sizes)

    def renewed(self, batch: int) -> FusedPipeline:
        twin = copy(self)
        twin._allocate_memory()
        return twin

    def _allocate_memory(self) -> None:
        chunk, stages = self._chunk, self.stages
        floats = [chunk * whole_lines(width) for width in self._widths]
        floats += [
            self._plans[s].floats if s in self._plans else sum(s.state_widths) for s in stages
        ]
        parts = self._allocate([4 * whole_lines(n + SLACK) for n in floats])
        arrays = [part.view(np.float32) for part in parts]
        rows, memories = arrays[: len(self._widths)], arrays[len(self._widths) :]

        self.states = []
        calls = np.zeros((len(stages), 4 + max(len(stage.reads) for stage in stages)), np.int64)
        for i, (stage, memory) in enumerate(zip(stages, memories, strict=True)):
            if isinstance(stage, Stage):
                weights, starts = self._weights[stage], self._filled(stage, memory)
            else:
                weights = self._weights.get(stage, memory)
                starts = list(accumulate([0, *stage.state_widths]))
            for start, width in zip(starts, stage.state_widths, strict=False):
                self.states.append(memory[None, start : start + width])
            used = weights, memory, rows[i + 1], *(rows[source] for source in stage.reads)
            calls[i, : 1 + len(used)] = self._functions[i], *(a.ctypes.data for a in used)

        first, last = (
            rows[i][:-SLACK].reshape(chunk, -1)[:, : self._widths[i]] for i in (0, len(stages))
        )
        self._arguments = calls, first, last, self._table

    def _filled(self, stage: Stage, memory: Array) -> list[int]:
        """Put a program's vectors in its memory. Returns where its states lie there."""
        plan = self._plans[stage]
        for buffer, vector in self._vectors[stage].items():
            slots = memory[plan.places[buffer] :][: buffer.slots * plan.stride(buffer)]
            values = vector.reshape(buffer.slots, -1)
            slots.reshape(buffer.slots, -1)[:, : values.shape[1]] = values
        return [plan.places[state] for state in stage.program.states]

    def run(self, x: Array, out: Array) -> None:
        kernel = self.backend.function(advance, tokens=self._table is not _NO_TABLE)
        self.backend.launch(kernel, 1, x, out, x.shape[1], *self._arguments)

    def shortcut(self, axes: int) -> Callable[[Any, Any], bool] | None:
        if self._table is not _NO_TABLE:
            return None
        target, objects = self.backend.target, (np.ndarray, np.dtype(np.float32), *self._arguments)
        address = native_function(target, f"shortcut {axes}", partial(shortcut_code, target, axes))
        # A step keeps the GIL: to win it back from a busy thread would take milliseconds.
        kind = ctypes.PYFUNCTYPE if axes == 1 else ctypes.CFUNCTYPE
        call = kind(None, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(address)
        words = (ctypes.c_int64 * (1 + len(objects)))(0, *map(id, objects))
        has_run = memoryview(words).cast("B").cast("?")

        def run(x: Any, out: Any, _alive: object = objects) -> bool:
            call(words, x, out)
            return bool(has_run[0])

        return run


def _aligned(sizes: list[int]) -> list[Array]:
    """Zeroed bytes, end to end from the start of a cache line.

    Large weights start on a huge page, which NumPy asks the system for. Small pages land in the
    cache's sets at random, so that some overflow long before the cache is full.
    """
    total = sum(sizes)
    alignment = HUGE_PAGE if total > HUGE_PAGE // 8 else 64
    raw = np.zeros(-(-total // alignment) * alignment + alignment, np.uint8)
    return np.split(raw[-raw.ctypes.data % alignment :], np.cumsum(sizes, dtype=int))[:-1]
