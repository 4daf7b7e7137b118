"""How many threads a process takes."""

import os

import numpy as np
import pytest

from greycells import Recurrent
from greycells.backends import make_backend
from greycells.backends.cpu import cores, threads
from greycells.backends.cpu.threads import pool

VERSION_2, VERSION_1 = "0::/jobs/mine", "4:cpu,cpuacct:/jobs\n3:memory:/other"


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        (VERSION_2, {}, None),
        (VERSION_2, {"cpu.max": "max 100000"}, None),
        (VERSION_2, {"cpu.max": "150000 100000"}, 2),
        (VERSION_2, {"cpu.max": "5000 100000"}, 1),
        (VERSION_2, {"cpu.max": ""}, None),
        (VERSION_2, {"jobs/cpu.max": "300000 100000", "jobs/mine/cpu.max": "800000 100000"}, 3),
        (VERSION_2, {"jobs/mine/cpu.max": "200000 100000", "theirs/cpu.max": "1 100000"}, 2),
        (VERSION_1, {"cpu/jobs/cpu.cfs_quota_us": "300", "cpu/jobs/cpu.cfs_period_us": "100"}, 3),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_tightest_quota_above_the_process_counts(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(
    ("asked", "ranks", "wanted"),
    [("", 1, 8), ("1", 1, 1), ("3,1", 1, 3), ("0", 1, 8), ("many", 1, 8), ("1", 2, 4), ("3", 2, 3)],
)
def test_omp_num_threads_sets_the_default(monkeypatch, asked, ranks, wanted):
    monkeypatch.setattr(cores, "usable_cores", lambda: 8)
    monkeypatch.setattr(cores, "_core_speeds", list)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert cores.default_threads(ranks) == wanted


@pytest.mark.parametrize(
    ("siblings", "capacities", "atoms", "wanted"),
    [
        (range(8), None, None, 8),
        ([0, 1, 2, 3, 4, 5] * 2, None, None, 6),  # hyperthreads
        ([0, 1] * 2, None, None, 4),  # but a small machine uses them
        (range(8), [1024] * 4 + [380] * 4, None, 4),  # big.LITTLE
        (range(8), [1024] * 2 + [870] * 6, None, 8),  # the slower cores are nearly as fast
        ([*range(8), *range(8), *range(8, 12)], None, "16-19", 8),
        ([0, 0, 1, 1, *range(2, 10)], None, "4-9,10,11", 10),  # too many to leave idle
    ],
)
def test_slow_cores_do_not_set_the_pace(tmp_path, monkeypatch, siblings, capacities, atoms, wanted):
    files = {f"system/cpu/cpu{n}/topology/thread_siblings_list": s for n, s in enumerate(siblings)}
    files |= {f"system/cpu/cpu{n}/cpu_capacity": c for n, c in enumerate(capacities or [])}
    for name, text in (files | ({"cpu_atom/cpus": atoms} if atoms else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    speeds = cores.linux_core_speeds(tmp_path, frozenset(range(len(siblings))))
    monkeypatch.setattr(cores, "usable_cores", lambda: len(siblings))
    monkeypatch.setattr(cores, "_core_speeds", lambda: speeds)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert cores.default_threads() == wanted


def test_given_threads_come_before_the_default(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert make_backend().threads == 1
    assert make_backend(threads=2).threads == min(2, cores.usable_cores())


def test_pythons_count_of_cores_is_a_limit(monkeypatch):
    """PYTHON_CPU_COUNT sets it, below the size of the affinity mask."""
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    assert make_backend(threads=64).threads == 1


def test_the_pools_clock_runs():
    assert pool().clock_runs()


def test_a_crowded_machine_loses_half_of_the_threads_at_a_time_and_gets_them_back():
    crowded = threads.Pool()
    crowded._alarms += [None] * 15

    def review(now, stalled):
        crowded._board[threads.ELAPSED], crowded._board[threads.STALLED] = 100, stalled
        crowded._review(now)
        return min(crowded._limit, 16)

    assert [review(0, 90), review(0, 90), review(0, 90), review(0, 0)] == [16, 8, 4, 4]
    assert [review(10, 0), review(11, 0)] == [8, 16]


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_fewer_threads_than_parts_give_the_same_bits(monkeypatch, limit):
    monkeypatch.setattr("greycells.backends.cpu.launcher.usable_cores", lambda: 8)
    layer = Recurrent("gru", 5, 200, threads=8)
    x = np.random.default_rng(0).standard_normal((6, 9, 5))
    wanted = layer(x)[0]
    monkeypatch.setattr(pool(), "_limit", limit)
    monkeypatch.setattr(pool(), "_review", lambda now: None)
    np.testing.assert_array_equal(layer(x)[0], wanted)
