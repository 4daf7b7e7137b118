"""Run kernels on several threads, handing over work in well under a microsecond.

The caller does part 0 of each stage and posts the other parts on a board, one line for each
helper. Helpers watch their lines from native code, without the GIL, and go to sleep when the
caller has been away for a while. A part that nobody has picked up by the time the caller is done,
the caller does itself. So a sleeping helper or a busy machine slows a job down, but never stalls
it, and the result depends only on the number of parts.

On a busy machine a helper is often put off its core in the middle of a part. When the caller
finds itself mostly waiting, it shares the same parts among half as many threads for a while.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.compiler import native_function
from greycells.backends.cpu.cores import MOST_THREADS
from greycells.backends.cpu.target import host_target
from greycells.backends.cpu.values import INT32, INT64, POINTER, VOID, Pointer, Value, call

# A job is these words, and then the kernel's arguments.
LENGTH, FUNCTION, STAGES, PARTS, ARGUMENTS = range(5)
# A line of the board; YIELD is the system call that gives up the core. A line spans
# two cache lines, since CPUs fetch them in pairs.
STATUS, JOB, STAGE, PART, THREADS, YIELD, ASLEEP = 0, 1, 2, 3, 4, 8, 9
LINE = 16
ELAPSED, STALLED = 0, 1  # in line 0, which is the caller's: ticks of the CPU's clock
AWAKE = 10  # in line 0: how many threads the caller needs until it returns
DONE, POSTED, TAKEN = range(3)

SPINS_BEFORE_YIELDING = 1_000
SPINS_BEFORE_SLEEPING = 5_000  # a millisecond or two: longer than Python takes between kernels
TRIAL, LONGEST_BACKOFF = 0.03, 1.0  # seconds


class Pool:
    """The process's helper threads, started as they are first needed."""

    def __init__(self) -> None:
        target, word, address = host_target(), ctypes.c_int64, ctypes.c_void_p
        lead = native_function(target, "lead", lambda: _lead(Code(target, _LEAD)))
        self._lead = ctypes.CFUNCTYPE(None, ctypes.c_char_p, word, word, address, word)(lead)
        assist = native_function(target, "assist", lambda: _assist(Code(target, [POINTER, INT64])))
        self._assist = ctypes.CFUNCTYPE(None, address, word)(assist)
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        words = np.zeros((MOST_THREADS + 1) * LINE, np.int64)
        words = words[-words.ctypes.data % (8 * LINE) // 8 :]
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        words[YIELD::LINE] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        self._board, self._address = words.data, words.ctypes.data
        self._alarms: list[threading.Semaphore] = []
        self._busy = threading.Lock()
        self._next_review = self._limited_until = self._backoff = 0.0
        self._crowded, self._limit = False, MOST_THREADS

    def run(self, jobs: bytes, parts: int, times: int = 1) -> None:
        """Run the jobs in order, `times` over. None of them has more than `parts` parts."""
        if parts == 1 or not self._busy.acquire(blocking=False):
            self._lead(jobs, len(jobs) // 8, times, None, 1)
            return
        try:
            threads = min(parts, self._limit)
            for helper in range(1, threads):
                if helper > len(self._alarms):
                    self._alarms.append(threading.Semaphore(0))
                    threading.Thread(target=self._serve, args=[helper], daemon=True).start()
                elif self._board[helper * LINE + ASLEEP]:
                    self._board[helper * LINE + ASLEEP] = 0
                    self._alarms[helper - 1].release()
            self._lead(jobs, len(jobs) // 8, times, self._address, threads)
            if (now := time.perf_counter()) > self._next_review:
                self._review(now)
        finally:
            self._busy.release()

    def clock_runs(self) -> bool:
        """Whether native code can tell the time here. If not, a crowded machine goes unnoticed."""
        with self._busy:
            before = self._board[ELAPSED]
            nothing = np.array([ARGUMENTS, 0, 0, 1], np.int64).tobytes()  # a job of no stages
            self._lead(nothing, ARGUMENTS, 1_000_000, self._address, 2)
            return self._board[ELAPSED] > before

    def _review(self, now: float) -> None:
        """Halve the threads on a crowded machine, and later try twice as many again."""
        threads, was_crowded = min(self._limit, len(self._alarms) + 1), self._crowded
        if self._board[ELAPSED]:  # which a caller that works alone does not count
            self._crowded = self._board[STALLED] > 0.4 * self._board[ELAPSED]
            self._board[STALLED] = self._board[ELAPSED] = 0
        # Once may be a helper that woke on the caller's core.
        if threads > 1 and was_crowded and self._crowded:
            self._backoff = min(2 * self._backoff + TRIAL, LONGEST_BACKOFF)
            self._limit, self._limited_until = threads // 2, now + self._backoff
        elif now > self._limited_until:
            if self._limit > len(self._alarms) and not self._crowded:
                self._backoff /= 4
            self._limit = min(2 * self._limit, MOST_THREADS)
        self._next_review = now + TRIAL

    def _serve(self, helper: int) -> None:
        while True:
            self._assist(self._address, helper)
            self._alarms[helper - 1].acquire()


@cache
def pool() -> Pool:
    return Pool()


_LEAD = [POINTER, INT64, INT64, POINTER, INT64]


def _lead(code: Code) -> Code:
    """With one thread, there need be no board."""
    jobs, words, times, board, threads = code.parameters
    jobs, board = jobs.of(INT64), board.of(INT64)
    start = _ticks(code)
    with code.when(threads > 1):
        board[AWAKE] = threads
    with subnormals_flushed(code):
        for _ in code.range(0, times):
            at = code.variable(0)
            with code.while_(lambda at=at: at.value < words):
                job = jobs + at.value
                at.value += job[LENGTH]
                for stage in code.range(0, job[STAGES]):
                    _share_out(code, board, job, stage, threads.at_most(job[PARTS]))
    with code.when(threads > 1):
        board[ELAPSED] += _ticks(code) - start
        board[AWAKE] = code.integer(0)
    return code


def _share_out(code: Code, board: Pointer, job: Pointer, stage: Value, threads: Value) -> None:
    for helper in code.range(1, threads):
        line = board + helper * LINE
        line.of(POINTER)[JOB], line[STAGE], line[PART], line[THREADS] = job, stage, helper, threads
        _set_status(code, line, POSTED)
    work(code, job, stage, code.integer(0), threads)
    for helper in code.range(1, threads):
        _take_if_posted(code, board + helper * LINE)
    for helper in code.range(1, threads):
        _await(code, board, board + helper * LINE)


def _await(code: Code, board: Pointer, line: Pointer) -> None:
    spins, start = code.variable(0), _ticks(code)
    with code.while_(lambda: _status(code, line) != DONE):
        spins.value += 1
        _wait(code, line, spins.value)
    with code.when(spins.value > SPINS_BEFORE_YIELDING):
        board[STALLED] += _ticks(code) - start


def _ticks(code: Code) -> Value:
    return Value(code.builder, call(code.builder, "llvm.readcyclecounter", INT64, []))


def _assist(code: Code) -> Code:
    board, helper = code.parameters[0].of(INT64), code.parameters[1]
    line, spins = board + helper * LINE, code.variable(0)
    with subnormals_flushed(code), code.while_(lambda: spins.value < SPINS_BEFORE_SLEEPING):
        spins.value = _take_if_posted(code, line).select(0, spins.value + 1)
        _wait(code, line, spins.value)
        # Native code cannot wake a helper, so it sits out the kernels that have fewer parts.
        with code.when(spins.value == SPINS_BEFORE_SLEEPING), code.when(board[AWAKE] > helper):
            spins.value = code.integer(SPINS_BEFORE_YIELDING)
    line[ASLEEP] = 1
    return code


def _take_if_posted(code: Code, line: Pointer) -> Value:
    posted = _status(code, line) == POSTED
    with code.when(posted):
        swap = code.builder.cmpxchg(_status_address(line), INT64(POSTED), INT64(TAKEN), "acquire")
        with code.when(Value(code.builder, code.builder.extract_value(swap, 1))):
            work(code, line.of(POINTER)[JOB].of(INT64), line[STAGE], line[PART], line[THREADS])
            _set_status(code, line, DONE)
    return posted


def work(code: Code, job: Pointer, stage: Value, thread: Value, threads: Value) -> None:
    """One thread's parts of a stage."""
    for part in code.range(thread, job[PARTS], threads):
        code.call(job[FUNCTION], job + ARGUMENTS, stage, part, job[PARTS])


def _status_address(line: Pointer) -> object:
    address = (line + STATUS).ir
    address.type = INT64.as_pointer()  # llvmlite's atomics want to be told what is there
    return address


def _status(code: Code, line: Pointer) -> Value:
    return Value(code.builder, code.builder.load_atomic(_status_address(line), "acquire", 8))


def _set_status(code: Code, line: Pointer, status: int) -> None:
    code.builder.store_atomic(INT64(status), _status_address(line), "release", 8)


def _wait(code: Code, line: Pointer, spins: Value) -> None:
    if code.target.is_x86:
        call(code.builder, "llvm.x86.sse2.pause", VOID, [])
    with code.when(spins > SPINS_BEFORE_YIELDING):
        code.call(line[YIELD])


@contextmanager
def subnormals_flushed(code: Code) -> Iterator[None]:
    """Treat subnormal numbers, which can be very slow, as zero; then restore the caller's mode."""
    builder = code.builder
    if code.target.is_x86:
        before, flushing = code.local(INT32), code.local(INT32)
        call(builder, "llvm.x86.sse.stmxcsr", VOID, [before.ir])
        flushing[0] = before[0] | 0x8040
        call(builder, "llvm.x86.sse.ldmxcsr", VOID, [flushing.ir])
        yield
        call(builder, "llvm.x86.sse.ldmxcsr", VOID, [before.ir])
    elif code.target.is_arm:
        mode = Value(builder, call(builder, "llvm.aarch64.get.fpcr", INT64, []))
        call(builder, "llvm.aarch64.set.fpcr", VOID, [(mode | 1 << 24).ir])
        yield
        call(builder, "llvm.aarch64.set.fpcr", VOID, [mode.ir])
    else:
        yield
