"""Call kernels from Python: compile at first use, choose the threads, pass the arguments."""

import ctypes
import inspect
import struct
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.compiler import native_function
from greycells.backends.cpu.cores import default_threads, usable_cores
from greycells.backends.cpu.formats import Format
from greycells.backends.cpu.memory import Recycler
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.threads import ARGUMENTS, pool
from greycells.backends.protocol import RuntimeScalar

CYCLES_PER_PART = 12_000  # less work than this is not worth handing to another thread

_WORD: dict[type, Callable[[Any], int]] = {
    np.ndarray: id,
    int: int,
    bool: int,
    float: lambda number: ctypes.c_int32.from_buffer(ctypes.c_float(number)).value,
    RuntimeScalar: lambda number: _WORD[type(number.value)](number.value),
}


def written(target: Target, emit: Callable[..., None], **variant: Hashable) -> Kernel:
    """Emit a kernel. Its positional parameters are its arguments, of the kinds annotated."""
    code = Kernel(target)
    _, *parameters = inspect.signature(emit, eval_str=True).parameters.values()
    arguments = [code.argument(p.annotation) for p in parameters if p.kind is not p.KEYWORD_ONLY]
    emit(code, *arguments, **variant)
    return code


_Job = tuple[bytes, int, tuple[Any, ...]]  # its words, its parts and its arguments


class _Recording(threading.local):
    jobs: list[_Job] | None = None


class Launcher:
    """What every kernel's Python half needs: the target, the threads and the memory."""

    def __init__(self, target: Target, format: Format, threads: int | None) -> None:
        self.target, self.format = target, format
        self.lanes, self.panel = target.lanes, target.panel
        self.threads = min(threads or default_threads(), usable_cores())
        self.empty = Recycler().empty
        self._functions: dict[Hashable, int] = {}
        self._recording = _Recording()

    def parts(self, cycles: float) -> int:
        """How many threads to give work that would take one of them about so many cycles."""
        return max(1, min(self.threads, int(cycles) // CYCLES_PER_PART))

    def function(self, emit: Callable[..., None], **variant: Any) -> int:
        """A kernel's address. The `repr` of a variant must say all that the code depends on."""
        key = (emit, *variant.values())
        if key not in self._functions:
            self._functions[key] = native_function(
                self.target,
                f"{emit.__module__}.{emit.__name__} {variant}",
                lambda: written(self.target, emit, **variant),
            )
        return self._functions[key]

    def launch(self, function: int, parts: int, *arguments: Any, stages: int = 1) -> None:
        length = ARGUMENTS + len(arguments)
        words = [_WORD[type(argument)](argument) for argument in arguments]
        job = struct.pack(f"{length}q", length, function, stages, parts, *words)
        if self._recording.jobs is None:
            self.run(job, parts)
        else:
            self._recording.jobs.append((job, parts, arguments))

    def run(self, job: bytes, parts: int) -> None:
        pool().run(job, parts)

    @property
    def is_recording(self) -> bool:
        return self._recording.jobs is not None

    def repeatable(self, work: Callable[[], object]) -> Callable[[int], None]:
        recorded: list[_Job] = []
        self._recording.jobs = recorded
        try:
            work()
        finally:
            self._recording.jobs = None
        return _Replay(recorded)


class _Replay:
    """Jobs end to end, which one native call runs without returning to Python between them."""

    def __init__(self, jobs: list[_Job]) -> None:
        self._jobs = jobs  # which keep their arrays alive
        self._words = np.frombuffer(bytearray(b"".join(job for job, _, _ in jobs)), np.int64)
        self._parts = max((parts for _, parts, _ in jobs), default=1)
        every_word = [word for _, _, arguments in jobs for word in (*[0] * ARGUMENTS, *arguments)]
        places: dict[int, list[int]] = {}
        for at, word in enumerate(every_word):
            if type(word) is RuntimeScalar:
                places.setdefault(id(word), []).append(at)
        self._scalars = [(np.array(own), every_word[own[0]]) for own in places.values()]

    def __call__(self, times: int) -> None:
        for places, number in self._scalars:
            self._words[places] = _WORD[RuntimeScalar](number)
        pool().run(self._words.tobytes(), self._parts, times)
