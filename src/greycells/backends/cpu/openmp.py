"""Run kernels on the OpenMP threads of another library.

After each of its operations, PyTorch's threads spin for milliseconds, waiting for the next. Helpers
of our own would have to share the cores with them, so we hand the work to those threads instead.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache

from llvmlite import ir

from greycells.backends.cpu.backend import CpuBackend
from greycells.backends.cpu.code import Code
from greycells.backends.cpu.compiler import native_function
from greycells.backends.cpu.target import Target, host_target
from greycells.backends.cpu.threads import STAGES, subnormals_flushed, work
from greycells.backends.cpu.values import INT32, INT64, POINTER, Value

Team = Callable[[bytes], None]  # runs a job

# A region's data is the addresses of these functions, and then the job.
_CALLED = ("omp_get_thread_num", "omp_get_num_threads", "GOMP_barrier")
MEMBER, MEMBERS, BARRIER, JOB = range(4)
_SOFTLY = 1  # omp_pause_soft, which keeps the runtime's settings


class OpenMpBackend(CpuBackend):
    def __init__(self, target: Target, precision: str, threads: int, team: Team) -> None:
        super().__init__(target, precision, threads)
        self._team = team

    def run(self, job: bytes, parts: int) -> None:
        if parts == 1:
            super().run(job, parts)
        else:
            self._team(job)


@cache
def team_of(library: str) -> Team | None:
    """The threads of the runtime that a shared library links to, if it has GNU's interface."""
    try:
        runtime = ctypes.CDLL(library)
        called = [ctypes.cast(runtime[name], ctypes.c_void_p) for name in _CALLED]
        parallel, pause = runtime["GOMP_parallel"], runtime["omp_pause_resource_all"]
    except (OSError, AttributeError):
        return None
    if hasattr(os, "register_at_fork"):  # a child would wait for ever for its parent's threads
        os.register_at_fork(before=lambda: pause(_SOFTLY))
    parallel.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    target, header = host_target(), b"".join(map(bytes, called))
    region = native_function(target, "region", lambda: _region(Code(target, [POINTER])))
    # Always the whole team: asked for fewer threads, the runtime ends the others.
    return lambda job: parallel(region, header + job, 0, 0)


def _region(code: Code) -> Code:
    data = code.parameters[0].of(INT64)
    job = data + JOB
    member, members = _ask(code, data[MEMBER]), _ask(code, data[MEMBERS])
    with subnormals_flushed(code):
        for stage in code.range(0, job[STAGES]):
            with code.when(stage > 0):
                code.call(data[BARRIER])
            work(code, job, stage, member, members)
    return code


def _ask(code: Code, address: Value) -> Value:
    """What a C function without arguments returns."""
    function = code.builder.inttoptr(address.ir, ir.FunctionType(INT32, []).as_pointer())
    return Value(code.builder, code.builder.call(function, [])).to(INT64)
