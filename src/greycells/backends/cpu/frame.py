"""A frame's stage as one native function, with its matrices, tables and constants in one block."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from greycells.backends.cpu.backend import CpuBackend
from greycells.backends.cpu.code import Code, Kernel
from greycells.backends.cpu.compiler import native_function
from greycells.backends.cpu.frame_kernels import Tiles, write_apply, write_move, write_multiply
from greycells.backends.cpu.stream_plan import paired, whole_lines
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import BYTE, INT64, POINTER, Int, Int64Array, Pointer
from greycells.backends.cpu.values import Array as Rows
from greycells.backends.frames import Apply, FrameKernel, FrameStage, Move, Operand
from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.backends.stages import Rounded
from greycells.graph.node import outline

_WEIGHTS, _MEMORY = range(2)


class _Call(NamedTuple):
    identity: str  # of its code
    write: Callable[[Code], None]
    arguments: list[tuple[int, int]]  # the weights or the memory, and so many bytes into it


class FramePlan:
    def __init__(self, target: Target, stage: FrameStage, weights: str) -> None:
        self.target, self.stage, self.format, self.floats = target, stage, weights, stage.floats
        self.weight_bytes = 0
        self._parts: dict[object, tuple[int, Array]] = {}
        self._stored("constants", lambda: stage.constants)
        self._calls = list(map(self._call, stage.kernels))

    def __repr__(self) -> str:
        stage, calls = self.stage, [(call.identity, call.arguments) for call in self._calls]
        ports = stage.input_start, stage.input_size, stage.output_start, stage.output_size
        return f"FramePlan({ports}, {sha256(repr(calls).encode()).hexdigest()})"

    def pack(self, stage: FrameStage, out: Array) -> None:
        for start, part in self._parts.values():
            out[start : start + part.size] = part

    def _stored(self, key: object, make: Callable[[], Array]) -> tuple[int, int]:
        if key not in self._parts:
            self._parts[key] = self.weight_bytes, (part := _bytes(make()))
            self.weight_bytes += part.size + 63 & -64
        return _WEIGHTS, self._parts[key][0]

    def _table(self, addresses: Array) -> tuple[int, int]:
        return self._stored(addresses.tobytes(), lambda: addresses)

    def _call(self, kernel: FrameKernel) -> _Call:
        if isinstance(kernel, Move):
            write = partial(write_move, count=len(kernel.pairs), width=kernel.width)
            return _Call(repr(write.keywords), write, [(_MEMORY, 0), self._table(kernel.pairs)])
        out = _MEMORY, 4 * kernel.out
        if isinstance(kernel, Apply):
            strides = [(each.row_stride, each.column_stride) for each in kernel.operands]
            shape = kernel.rows, kernel.columns, kernel.reduction, kernel.across, strides
            identity = f"{outline([kernel.expression])} {shape}"
            starts = map(_address, kernel.operands)
            return _Call(identity, partial(write_apply, kernel=kernel), [out, *starts])
        matrix = self.stage.matrices[kernel.matrix]
        tiles = Tiles.of(self.target, kernel.rows, len(matrix), matrix.shape[1], self.format)
        packed = self._stored((kernel.matrix, tiles.span), partial(_packed, matrix, tiles))
        if isinstance(kernel.left, Operand):
            stride, left = kernel.left.row_stride, [_address(kernel.left)]
        else:
            stride, left = None, [(_MEMORY, 0), self._table(kernel.left)]
        write = partial(write_multiply, tiles=tiles, row_stride=stride)
        return _Call(repr(write.keywords), write, [out, packed, *left])

    def code(self) -> Code:
        """A function of (addresses, steps). The addresses: weights, memory, outputs and source."""
        code, stage = Code(self.target, [POINTER, INT64]), self.stage
        weights, memory, out, source = (code.parameters[0].of(POINTER)[i] for i in range(4))
        functions: dict[str, Code] = {}
        for step in code.range(0, code.parameters[1]):
            row = source + step * whole_lines(stage.input_size)
            _copy(code, memory + stage.input_start, row, stage.input_size)
            for identity, write, arguments in self._calls:
                if identity not in functions:
                    functions[identity] = Code(self.target, [POINTER] * len(arguments), code)
                    write(functions[identity])
                    functions[identity].builder.ret_void()
                pointers = [((weights, memory)[base].of(BYTE) + at).ir for base, at in arguments]
                code.builder.call(functions[identity].builder.function, pointers)
            row = out + step * whole_lines(stage.output_size)
            _copy(code, row, memory + stage.output_start, stage.output_size)
        return code


def _address(operand: Operand) -> tuple[int, int]:
    return _WEIGHTS if operand.is_constant else _MEMORY, 4 * operand.start


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _packed(matrix: Array, tiles: Tiles) -> Array:
    padded = np.pad(matrix, [(0, 0), (0, tiles.blocks * tiles.span - tiles.columns)])
    parts = []
    for block in np.hsplit(padded, tiles.blocks):
        stored, scales = Rounded.of(np.ascontiguousarray(block), tiles.format)
        parts.append(paired(stored) if tiles.format == "bfloat16" else stored)
        parts += [] if scales is None else [scales]
    return np.concatenate(list(map(_bytes, parts)))


class FrameRows:
    """The stage for a batch of streams, which take turns on each thread's memory."""

    def __init__(self, backend: CpuBackend, stage: FrameStage, weights: str) -> None:
        self.backend, self.stage, plan = backend, stage, FramePlan(backend.target, stage, weights)
        self._function = native_function(backend.target, repr(plan), plan.code)
        self._weights = np.zeros(plan.weight_bytes // 4, np.float32)
        plan.pack(stage, self._weights.view(np.uint8))

    def __call__(self, sequences: Sequences, source: Array, states: list[Array]) -> Array:
        """The (batch, size) states are changed in place."""
        backend, stage, batch = self.backend, self.stage, sequences.batch
        out, parts = backend.empty(len(source), stage.output_size), min(batch, backend.threads)
        memories = np.zeros((parts, stage.floats), np.float32)
        kernel = backend.function(_frame_rows, state_widths=tuple(stage.state_widths))
        arguments = self._weights, memories, out, source, *states
        order = sequences.longest_first, sequences.stride
        backend.launch(kernel, parts, self._function, *order, *arguments)
        return out


def _frame_rows(
    code: Kernel,
    function: Int,
    sequences: Int64Array,  # each one's index, start and length
    stride: Int,
    weights: Rows,
    memories: Rows,
    out: Rows,
    source: Rows,
    *,
    state_widths: tuple[int, ...],
) -> None:
    """The states follow among the arguments."""
    states = [code.argument(Rows) for _ in state_widths]
    addresses, memory = code.local(POINTER, 4), memories[code.part]
    addresses[0], addresses[1] = weights.data, memory
    places = [memory + start for start in accumulate([0, *state_widths])]
    for turn in code.range(code.part, sequences.rows, code.parts):
        stream, first, length = (sequences[turn][i] for i in range(3))
        for state, place, width in zip(states, places, state_widths, strict=False):
            _copy(code, place, state[stream], width)
        for step in code.range(0, length):
            row = first + step * stride
            addresses[2], addresses[3] = out[row], source[row]
            code.call(function, addresses, 1)
        for state, place, width in zip(states, places, state_widths, strict=False):
            _copy(code, state[stream], place, width)


def _copy(code: Code, out: Pointer, source: Pointer, count: int) -> None:
    for lanes in code.vectors(0, code.integer(count)):
        out[lanes] = source[lanes]
