"""A stream compiled to WebAssembly by the emitters that serve this CPU, with its memory's image.

LLVM's object needs no linker: it has no data, and imports only its memory and its stack pointer.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from greycells.backends.cpu.backend import CpuBackend
from greycells.backends.cpu.code import Code
from greycells.backends.cpu.compiler import linked_code
from greycells.backends.cpu.stream import FusedPipeline
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import INT32, INT64, POINTER, VOID, call
from greycells.backends.protocol import Array
from greycells.backends.stages import Stages

TARGET = Target("wasm32-unknown-unknown", "generic", "+simd128,+bulk-memory")
STACK_BYTES = 2**14  # at the start of the memory


class Rows(NamedTuple):
    """Where a chunk's rows lie, in floats."""

    start: int
    stride: int


class WebAssembly(NamedTuple):
    """`run(steps)` takes at most `chunk` steps, from the `inputs` to the `outputs`.

    The memory is `weights` and then `start`, which a reset puts back.
    """

    code: bytes
    weights: bytes
    start: bytes
    chunk: int
    inputs: Rows
    outputs: Rows


def compile_stream(stages: Stages, weights: str, starts: Sequence[Array]) -> WebAssembly:
    """The caller looks tokens up. `starts` are the states' first values."""
    return _Layout(stages._replace(table=None), weights).compiled(starts)


class _Layout(FusedPipeline):
    """A pipeline that never runs here: its functions are collected, and its arrays listed."""

    def __init__(self, stages: Stages, weights: str) -> None:
        self._writers: dict[str, Callable[[], Code]] = {}
        self._arrays: list[Array] = []
        super().__init__(CpuBackend(TARGET, "float32", 1), stages, weights)

    def _function(self, identity: str, write: Callable[[], Code]) -> int:
        self._writers.setdefault(identity, write)  # an ensemble's members share their code
        return list(self._writers).index(identity)

    def _allocate(self, sizes: list[int]) -> list[Array]:
        arrays = super()._allocate(sizes)
        self._arrays += [array for array in arrays if array.size]
        return arrays

    def compiled(self, starts: Sequence[Array]) -> WebAssembly:
        weights = b"".join(array.tobytes() for array in self._arrays)
        self._allocate_memory()
        for state, start in zip(self.states, starts, strict=True):
            state[...] = start
        calls, first, last, _ = self._arguments
        table_bytes = calls.size * 4 + 63 & -64  # the stages' addresses lie after the stack
        ends = np.cumsum([STACK_BYTES + table_bytes, *(array.nbytes for array in self._arrays)])
        moved = {a.ctypes.data: int(end) for a, end in zip(self._arrays, ends, strict=False)}
        table = np.array([[moved.get(word, 0) for word in row] for row in calls[:, 1:]], "<i4")

        functions = {f"stage{i}": write() for i, write in enumerate(self._writers.values())}
        before = bytes(STACK_BYTES) + table.tobytes().ljust(table_bytes, b"\0") + weights
        return WebAssembly(
            linked_code({"run": _driver(calls[:, 0].tolist(), table.strides[0]), **functions}),
            before,
            b"".join(array.tobytes() for array in self._arrays)[len(weights) :],
            self._chunk,
            *(Rows(moved[rows.ctypes.data] // 4, rows.strides[0] // 4) for rows in (first, last)),
        )


def _driver(functions: list[int], stride: int) -> Code:
    code = Code(TARGET, [INT32])
    # llvmlite's own `add` knows only the attributes that every target has.
    set.add(code.builder.function.attributes, '"wasm-export-name"="run"')
    steps = code.parameters[0].to(INT64).ir
    for stage, function in enumerate(functions):
        addresses = code.builder.inttoptr(ir.Constant(INT32, STACK_BYTES + stage * stride), POINTER)
        call(code.builder, f"stage{function}", VOID, [addresses, steps])
    return code
