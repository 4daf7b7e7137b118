"""Backends to test: on each instruction set that this CPU can run, and on a GPU.

Without a GPU, the CUDA kernels run under Triton's interpreter.
"""

import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from greycells import InputError
from greycells.backends import make_backend
from greycells.backends.cpu.target import host_target

collect_ignore = [] if find_spec("triton") else ["cuda"]
INTERPRETED = not torch.cuda.is_available()
TARGETS = ["host", "neon"] if host_target().is_arm else ["host", "avx2", "sse2"]

with pytest.MonkeyPatch.context() as patch:  # Triton settles this as it is imported
    patch.setenv("TRITON_INTERPRET", str(int(INTERPRETED)))
    with suppress(ImportError):  # it exists only for Linux
        import triton.language as tl  # noqa: F401  # the interpreter wants it among the globals

        import greycells.backends.cuda.backend  # noqa: F401  # and so does each of our kernels


def cpu_backend(target, monkeypatch):
    monkeypatch.setenv("GREYCELLS_TARGET", target)
    try:
        return make_backend()
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(params=TARGETS)
def cpu(request, monkeypatch):
    return cpu_backend(request.param, monkeypatch)


@pytest.fixture(params=[*TARGETS, "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
        return "cuda"
    cpu_backend(request.param, monkeypatch)
    return "cpu"


@pytest.fixture
def interpreted():
    """The interpreter takes milliseconds over each operation, so it gets smaller cases."""
    return INTERPRETED


@pytest.fixture
def cuda(monkeypatch):
    pytest.importorskip("triton")
    if INTERPRETED:
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        interpret_blocks_together(monkeypatch)
        interpret_calls_quickly(monkeypatch)
    return make_backend(device="cuda")


def interpret_calls_quickly(monkeypatch):
    """The interpreter patches the whole language at each call within a kernel. Once is enough."""
    from triton.runtime import interpreter

    patch_once = cache(interpreter._patch_lang)

    def call(function, *arguments, **options):
        patch_once(function.fn)
        return function.rewrite()(*arguments, **options)

    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call)


def interpret_blocks_together(monkeypatch):
    """Give a thread to each block of a kernel whose blocks wait for each other.

    A block runs alone until it is kept waiting. So it gets as far ahead of the others as its
    barriers let it, and a missing one shows.
    """
    from triton.runtime import interpreter

    builder, block, turn = interpreter.interpreter_builder, threading.local(), threading.Lock()
    run, program_id = interpreter.InterpretedFunction.run, builder.create_get_program_id
    atomic = builder.create_atomic_rmw

    def own_program_id(axis):
        return builder.get_int32(block.index) if hasattr(block, "index") else program_id(axis)

    def yielding_atomic(operation, address, value, *rest):
        block.polls = 0 if value.data.any() else block.polls + 1
        if block.polls > 1:
            assert block.polls < 5_000, "the blocks wait for each other for ever"
            turn.release()
            time.sleep(0.005)
            turn.acquire()
        return atomic(operation, address, value, *rest)

    def run_together(kernel, *arguments, grid, **options):
        if not options.get("launch_cooperative_grid"):
            return run(kernel, *arguments, grid=grid, **options)

        def one_block(index, named):
            block.index = index
            with turn, np.errstate(all="ignore"):
                kernel.rewrite()(**named)

        def all_blocks(**named):
            with ThreadPoolExecutor(grid[0]) as pool:
                list(pool.map(one_block, range(grid[0]), [named] * grid[0]))

        all_blocks.__signature__ = inspect.signature(kernel.fn)
        return interpreter.GridExecutor(all_blocks, kernel.arg_names, (1,))(*arguments)

    monkeypatch.setattr(builder, "create_get_program_id", own_program_id)
    monkeypatch.setattr(builder, "create_atomic_rmw", yielding_atomic)
    monkeypatch.setattr(interpreter.InterpretedFunction, "run", run_together)
