"""How many threads this process may use."""

import ctypes
import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from greycells.cgroups import group_folders

MOST_THREADS = 1_024
FEW_CORES = 4  # up to so many, shares of work are large, and every hyperthread is used
EFFICIENCY_CORE = 0.5  # about its speed beside a performance core's, where the system does not say


def usable_cores() -> int:
    """The cores that this process may run on, and that its container's quota pays for."""
    limits = [os.cpu_count(), cpu_quota(Path("/")), MOST_THREADS]
    if sys.platform == "linux":
        limits.append(len(os.sched_getaffinity(0)))
    return min(filter(None, limits)) if os.cpu_count() else 1


def default_threads(processes: int = 1) -> int:
    """A share of the cores, or as many as OMP_NUM_THREADS says, which joblib sets for its workers.

    torchrun sets that to 1 for want of a better figure, so among several ranks 1 counts as unset.
    """
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > (processes > 1):
        return int(asked)
    cores = usable_cores()
    if cores > FEW_CORES:
        cores = min(cores, _worth_using(_core_speeds()) or cores)
    return max(1, cores // processes)


def _worth_using(speeds: list[float]) -> int:
    """Threads get equal shares, so the slowest sets the pace: it must add more than it costs."""
    paces = list(enumerate(sorted(speeds, reverse=True), 1))
    return max(paces, key=lambda pace: pace[0] * pace[1], default=(0,))[0]


def _core_speeds() -> list[float]:
    """A figure for each physical core, if the system tells. It fills the fastest ones first."""
    if sys.platform == "darwin":
        fast, slow = (sysctl(f"hw.perflevel{level}.physicalcpu") for level in (0, 1))
        return [1.0] * fast + [EFFICIENCY_CORE] * slow
    if sys.platform == "linux":
        return linux_core_speeds(Path("/sys/devices"), frozenset(os.sched_getaffinity(0)))
    return []


@cache
def linux_core_speeds(devices: Path, allowed: frozenset[int]) -> list[float]:
    """Hyperthreads share one core's multipliers, so they count once."""

    def read(name: str) -> str:
        return path.read_text().strip() if (path := devices / name).exists() else ""

    spans = (span.split("-") for span in read("cpu_atom/cpus").split(",") if span)  # Intel's
    efficient = {cpu for ends in spans for cpu in range(int(ends[0]), int(ends[-1]) + 1)}
    speeds = {}
    for cpu in allowed:
        core = read(f"system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu
        capacity = int(read(f"system/cpu/cpu{cpu}/cpu_capacity") or 1024) / 1024
        speeds[core] = min(capacity, EFFICIENCY_CORE if cpu in efficient else 1.0)
    return list(speeds.values())


def sysctl(name: str) -> int:
    """One of macOS's figures, or 0 if it has none of that name."""
    found, size = ctypes.c_int(0), ctypes.c_size_t(4)
    ask = ctypes.CDLL(None).sysctlbyname
    ask(name.encode(), ctypes.byref(found), ctypes.byref(size), None, ctypes.c_size_t(0))
    return found.value


@cache
def cpu_quota(root: Path) -> int | None:
    """The tightest quota of this process's control group and those above it, in whole cores."""
    quotas = []
    for folder in group_folders("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # "max" is no quota
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quotas += [math.ceil(quota / period)] * (quota > 0)
    return min(quotas, default=None)
