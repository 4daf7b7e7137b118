"""One stream through every stage in one native call, with all its memory set aside beforehand."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from greycells.backends.cpu.backend import CpuBackend
from greycells.backends.cpu.compiler import native_function
from greycells.backends.cpu.stream_driver import advance, shortcut_code
from greycells.backends.cpu.stream_kernel import stage_code
from greycells.backends.cpu.stream_plan import L1_BYTES, SLACK, StreamPlan, whole_lines
from greycells.backends.protocol import Array
from greycells.backends.stages import Stages

HUGE_PAGE = 2**21
_NO_TABLE = np.empty((0, 0), np.float32)


class FusedPipeline:
    def __init__(self, backend: CpuBackend, stages: Stages, weights: str) -> None:
        self.backend, self.stages, target = backend, stages.stages, backend.target
        self.states: list[Array] = []
        self._widths = [stages.input_size, *(stage.output_size for stage in self.stages)]
        self._table = _NO_TABLE if stages.table is None else np.array(stages.table, np.float32)
        self._vectors = [{b: np.array(v) for b, v in s.vectors.items()} for s in self.stages]

        # A stage takes a chunk of steps at a time, so that its weights stay in the cache.
        size = sum(matrix.nbytes for stage in self.stages for matrix in stage.matrices.values())
        longest = 240 if size > 4 * L1_BYTES else 48
        tile = target.tile[0]
        self._chunk = -(-min(longest, 2**18 // max(self._widths) + 1) // tile) * tile
        self._plans = [StreamPlan(target, stage, weights, self._chunk) for stage in self.stages]
        self._functions = [
            native_function(target, repr(plan), partial(stage_code, plan)) for plan in self._plans
        ]
        self._weights = _aligned([plan.weight_bytes for plan in self._plans])
        for plan, stage, out in zip(self._plans, self.stages, self._weights, strict=True):
            plan.pack(stage, out)

    def renewed(self, batch: int) -> FusedPipeline:
        twin = copy(self)
        twin._set_memory_aside()
        return twin

    def _set_memory_aside(self) -> None:
        chunk, plans = self._chunk, self._plans
        floats = [chunk * whole_lines(width) for width in self._widths] + [p.floats for p in plans]
        arrays = [part.view(np.float32) for part in _aligned([4 * (n + SLACK) for n in floats])]
        rows, memories = arrays[: len(self._widths)], arrays[len(self._widths) :]

        self.states = []
        calls = np.zeros((len(plans), 4 + max(len(plan.sources) for plan in plans)), np.int64)
        for i, (stage, plan, memory) in enumerate(zip(self.stages, plans, memories, strict=True)):
            for buffer, vector in self._vectors[i].items():
                slots = memory[plan.places[buffer] :][: buffer.slots * plan.stride(buffer)]
                values = vector.reshape(buffer.slots, -1)
                slots.reshape(buffer.slots, -1)[:, : values.shape[1]] = values
            for state in stage.program.states:
                self.states.append(
                    memory[None, plan.places[state] :][:, : state.columns(plan.sizes)]
                )
            used = self._weights[i], memory, rows[i + 1], *(rows[s] for s in stage.sources.values())
            calls[i, : 1 + len(used)] = self._functions[i], *(a.ctypes.data for a in used)

        first, last = (
            rows[i][:-SLACK].reshape(chunk, -1)[:, : self._widths[i]] for i in (0, len(plans))
        )
        self._arguments = calls, first, last, self._table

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
    return np.split(raw[-raw.ctypes.data % alignment :], np.cumsum(sizes))[:-1]
