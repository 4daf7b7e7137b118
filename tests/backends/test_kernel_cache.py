"""Whatever happens to the cache on disk, the right kernel runs."""

import errno
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from greycells.backends.cpu import compiler, threads
from greycells.backends.cpu.backend import CpuBackend
from greycells.backends.cpu.target import host_target
from greycells.graph.formula import formula


@pytest.fixture
def folder(tmp_path, monkeypatch):
    threads.pool()  # its kernels go to the usual place
    monkeypatch.setenv("GREYCELLS_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def compilations(target=None):
    """Run two kernels as a new process would, and count those that had to be compiled."""
    compiled, compile_ = [], compiler.machine_code
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "_addresses", {})
        compiler._prune.cache_clear()
        patch.setattr(compiler, "machine_code", lambda c: compiled.append(c) or compile_(c))
        for factor in (-1.0, -2.0):  # whose hashes are equal in Python
            values = np.ones(5, np.float32)
            CpuBackend(target or host_target(), "float32", 1).apply(scaling(factor), values)
            assert (values == factor).all()
    return len(compiled)


def scaling(factor):
    return formula(lambda a: a * factor)


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: b"",
        lambda entry, other: entry[:-9],
        lambda entry, other: entry[:99] + bytes([entry[99] ^ 1]) + entry[100:],
        lambda entry, other: other,
    ],
    ids=["empty", "cut short", "one bit", "swapped"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    assert (compilations(), compilations()) == (2, 0)
    entries = {path: path.read_bytes() for path in folder.iterdir()}
    for path, other in zip(entries, reversed(entries), strict=True):
        path.write_bytes(damage(entries[path], entries[other]))
    assert (compilations(), compilations()) == (2, 0)


def test_a_cache_that_cannot_be_written(folder):
    folder.write_text("A file in its place stops even root, which ignores permissions.")
    assert (compilations(), compilations()) == (2, 2)


def test_a_read_only_cache_is_still_used(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    compilations()
    next(folder.iterdir()).write_bytes(b"damaged")
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert (compilations(), compilations()) == (1, 1)


def test_each_cpu_and_each_version_has_entries_of_its_own(folder, monkeypatch):
    host = host_target()
    targets = [host, replace(host, features=""), replace(host, cpu="generic", features="")]
    assert [compilations(target) for target in targets * 2] == [2, 2, 2, 0, 0, 0]
    monkeypatch.setattr(compiler, "_EMITTER_VERSION", "upgraded")
    assert compilations() == 2


def test_entries_that_nobody_uses_are_removed_and_nothing_else(folder, monkeypatch):
    def compilations_in(version):
        monkeypatch.setattr(compiler, "_EMITTER_VERSION", version)
        return compilations()

    assert compilations_in("abandoned") == compilations_in("still used") == 2
    for name in ("notes.txt", "f" * 64):
        (folder / name).write_text("The user's own.")
    for path in folder.iterdir():
        os.utime(path, (0, time.time() - compiler.KEPT_SECONDS - 60))
    assert list(map(compilations_in, ["still used", "new", "still used"])) == [0, 2, 0]
    assert len(list(folder.iterdir())) == 6

    monkeypatch.setattr(compiler, "KEPT_BYTES", 0)
    compilations_in("newer")
    assert len(list(folder.iterdir())) == 3  # one was compiled after the pruning


def test_eight_processes_race_with_different_cells(folder):
    program = (
        "import sys, greycells; factor = float(sys.argv[1]);"
        "layer = greycells.Recurrent(lambda p, x, h: x * factor + h, 1, 1);"
        "print(layer([[[1], [1]]])[0][0, 1, 0])"
    )
    factors = [-1, -2, -1, 3, 0.5, -2, 4, 5]
    for _ in ("cold", "warm"):
        commands = [[sys.executable, "-c", program, str(factor)] for factor in factors]
        racers = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
        assert [float(racer.communicate()[0]) / 2 for racer in racers] == factors


SCATTERED = """
import ctypes, mmap
import numpy as np
from greycells import Recurrent

layer, x = Recurrent("gru", 3, 5), np.ones((2, 4, 3))
libc, size = ctypes.CDLL(None), ctypes.c_size_t
libc.mmap.restype, flags, apart = size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, 3 << 30
def reserve(count):
    return libc.mmap(None, size(count), 0, flags, -1, size(0))
start = reserve(100 * apart)
while reserve(mmap.PAGESIZE) > start:  # fill the gaps that would be used first
    pass
for hole in range(100):
    libc.munmap(size(start + hole * apart), size(mmap.PAGESIZE))
assert np.isfinite(layer(x)[0]).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on where Linux maps memory")
def test_a_kernel_loads_where_the_free_pages_are_gigabytes_apart():
    """As they are beside PyTorch's CUDA libraries. Code must stay within 2 GB of its constants."""
    subprocess.run([sys.executable, "-c", SCATTERED], check=True)
