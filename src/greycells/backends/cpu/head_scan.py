"""Run a head's program over a batch. A thread takes one head of one sequence through every step.

The state stays in the thread's cache. A forward pass saves it only at the start of each segment of
a few steps. The backward pass runs a segment again, into a frame of memory for each step, and then
goes back through those frames.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.head_loops import Layout, Place, copy_buffer, write_step
from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.prefetching import LINE
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import Array, Int, Int64Array, Pointer, Value
from greycells.backends.protocol import Array as Floats
from greycells.backends.protocol import HeadScan
from greycells.graph.heads.program import HeadBuffer, HeadProgram
from greycells.graph.heads.scheduling import Schedule, following, schedule_backward
from greycells.graph.program import Rows

SEGMENT = 32  # steps
AHEAD = 4  # steps, for prefetching


class Checkpoints(NamedTuple):
    states: Floats  # (segments * heads, floats)
    firsts: Floats  # for each sequence, longest first, the number of its first segment


_NO_CHECKPOINTS = Checkpoints(np.empty((0, 0), np.float32), np.empty(0, np.int64))


class _Frame:
    """The memory of one step: the states, and then the temporaries."""

    def __init__(self, target: Target, states: list[HeadBuffer], schedule: Schedule) -> None:
        self.schedule, self.states = schedule, Layout(target, states)
        self._whole = Layout(target, [*states, *schedule.temporaries])
        self.floats = self._whole.floats

    def at(self, frame: Pointer, new: Pointer) -> dict[HeadBuffer, Place]:
        """The places in a frame, and those of the new states in another, or the same."""
        return self._whole.at(frame) | {following(s): at for s, at in self.states.at(new).items()}

    def copy_states(self, code: Kernel, out: Pointer, source: Pointer) -> None:
        for lanes in code.vectors(0, code.integer(self.states.floats), together=4):
            out[lanes] = source[lanes]


class HeadPlan:
    def __init__(self, target: Target, program: HeadProgram) -> None:
        self.program, self.replayed = program, None
        if program.forward:
            schedules = schedule_backward(program)
            self.own = _Frame(target, program.states, schedules.backward)
            self.replayed = _Frame(target, program.forward.states, schedules.forward)
        else:
            self.own = _Frame(target, program.states, Schedule(program.stores))
        self.writes = [buffer for buffer, _ in program.stores]
        frames = (SEGMENT + 1) * self.replayed.floats if self.replayed else 0
        self.floats = self.own.floats + frames + LINE  # a slice is read in whole vectors
        self.operations = sum(
            4 * len(loop.stores) * (loop.shape[0] * loop.shape[1] + 64)
            for loop in self.own.schedule.loops
        )

    def __repr__(self) -> str:
        return f"HeadPlan({self.program})"


_plan = lru_cache(maxsize=512)(HeadPlan)


def scan_heads(cpu: Launcher, job: HeadScan, saving: bool) -> Checkpoints:
    plan, sequences, heads = _plan(cpu.target, job.program), job.sequences, job.heads
    checkpoints: Checkpoints = job.saved or _NO_CHECKPOINTS
    if saving:
        ends = np.append(0, np.cumsum(-(-sequences.longest_first[:, 2] // SEGMENT)))
        checkpoints = Checkpoints(cpu.empty(int(ends[-1]) * heads, plan.own.states.floats), ends)
    cycles = sequences.positions * heads * plan.operations / cpu.lanes
    # Heads that add to one row stay on one thread.
    together = heads if any(b.shared and b.rows is Rows.POSITION for b in plan.writes) else 1
    parts = min(cpu.parts(cycles), max(1, sequences.batch * heads // together))
    shares = sequences.shares(parts, heads // together)[0] * together
    cpu.launch(
        cpu.function(head_kernel, plan=plan),
        parts,
        *(heads, sequences.stride, sequences.longest_first, shares),
        *checkpoints,
        cpu.empty(parts, max(1024, plan.floats)),
        *[job.reads[buffer] for buffer in job.program.reads],
        *[job.writes[buffer] for buffer in plan.writes],
    )
    return checkpoints


def head_kernel(
    code: Kernel,
    heads: Int,
    stride: Int,
    sequences: Int64Array,  # Sequences.longest_first
    shares: Int64Array,
    checkpoints: Array,
    firsts: Int64Array,
    scratch: Array,
    *,
    plan: HeadPlan,
) -> None:
    reads = {buffer: code.argument(Array) for buffer in plan.program.reads}
    writes = {buffer: code.argument(Array) for buffer in plan.writes}
    memory, is_last = scratch[code.part], code.part == code.parts - 1
    stop = is_last.select(sequences.rows * heads, shares.data[code.part + 1])  # the empty ones too
    for item in code.range(shares.data[code.part], stop):
        rank, number = item // heads, item % heads
        sequence, start, length = (sequences[rank][i] for i in range(3))
        head = _Head(code, reads | writes, number, sequence, start, length, stride)
        segments = length.ceil_div(SEGMENT)
        first = code.variable(0)
        with code.when(checkpoints.rows > 0):
            first.value = firsts.data[rank] * heads + number * segments
        states = plan.own.states.at(memory)
        for state, place in states.items():
            copy_buffer(code, state, place, Place(head.row(state, reads[state], sequence)))
        if plan.replayed is None:
            for step in code.range(0, length):
                with code.when((step % SEGMENT == 0) & (checkpoints.rows > 0)):
                    plan.own.copy_states(code, checkpoints[first.value + step // SEGMENT], memory)
                head.step(plan.own.schedule, plan.own.at(memory, memory), step, AHEAD)
        else:
            for segment in _downward(code, segments):
                saved = checkpoints[first.value + segment]
                _back_through(head, plan.own, plan.replayed, memory, saved, segment * SEGMENT)
        for state, place in states.items():
            copy_buffer(code, state, Place(head.row(state, writes[state], sequence)), place)


def _back_through(
    head: _Head, own: _Frame, replayed: _Frame, memory: Pointer, saved: Pointer, first: Value
) -> None:
    """Run the segment from its `first` step again, and then go back through it."""
    code, frames, count = head.code, memory + own.floats, (head.length - first).at_most(SEGMENT)

    def frame(i: Value) -> dict[HeadBuffer, Place]:
        return replayed.at(frames + i * replayed.floats, frames + (i + 1) * replayed.floats)

    replayed.copy_states(code, frames, saved)
    for i in code.range(0, count):
        head.step(replayed.schedule, frame(i), first + i, None)
    for i in _downward(code, count):
        head.step(own.schedule, own.at(memory, memory) | frame(i), first + i, -SEGMENT)


def _downward(code: Kernel, count: Value) -> Iterator[Value]:
    return (count - 1 - i for i in code.range(0, count))


@dataclass(frozen=True)
class _Head:
    """One head of one sequence."""

    code: Kernel
    arrays: dict[HeadBuffer, Array]
    number: Value
    sequence: Value
    start: Value
    length: Value
    stride: Value

    def row(self, buffer: HeadBuffer, array: Array, row: Value | int) -> Pointer:
        return array[row] + self.number * (0 if buffer.shared else buffer.size)

    def step(
        self, schedule: Schedule, memory: dict[HeadBuffer, Place], step: Value, ahead: int | None
    ) -> None:
        """Meanwhile fetch the rows of the step so many `ahead`."""
        position = self.start + step * self.stride
        rows: dict[Rows, Value | int] = {
            Rows.POSITION: position,
            Rows.SEQUENCE: self.sequence,
            Rows.SHARED: 0,
            Rows.TOTAL: self.code.part,
        }
        places = dict(memory)
        for buffer, array in self.arrays.items():
            if buffer.rows in rows:
                places[buffer] = Place(self.row(buffer, array, rows[buffer.rows]))
            if ahead and buffer.rows is Rows.POSITION:
                later = self.row(buffer, array, position + self.stride * ahead)
                for line in range(0, min(buffer.size, 16 * LINE), LINE):
                    (later + line).prefetch()
        write_step(self.code, schedule, places)
