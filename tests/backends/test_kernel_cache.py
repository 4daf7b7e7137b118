"""Whatever happens to the cache on disk, the right kernel runs."""

import subprocess
import sys

import numpy as np
import pytest

from greycells.backends import make_backend
from greycells.backends.cpu import compiler, threads
from greycells.graph.formula import formula


@pytest.fixture
def folder(tmp_path, monkeypatch):
    threads.pool()  # its kernels go to the usual place
    monkeypatch.setenv("GREYCELLS_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def compilations():
    """Run two kernels as a new process would, and count those that had to be compiled."""
    compiled, compile_ = [], compiler.machine_code
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "_addresses", {})
        patch.setattr(compiler, "machine_code", lambda c: compiled.append(c) or compile_(c))
        for factor in (-1.0, -2.0):  # whose hashes are equal in Python
            values = np.ones(5, np.float32)
            make_backend().apply(scaling(factor), values)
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


def test_processes_race_with_different_cells(folder):
    program = (
        "import sys, greycells; factor = float(sys.argv[1]);"
        "layer = greycells.Recurrent(lambda p, x, h: x * factor + h, 1, 1);"
        "print(layer([[[1], [1]]])[0][0, 1, 0])"
    )
    for _ in ("cold", "warm"):
        commands = [[sys.executable, "-c", program, factor] for factor in ("-1", "-2", "-1")]
        racers = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
        assert [float(racer.communicate()[0]) for racer in racers] == [-2, -4, -2]
