"""How many threads this process may use."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from greycells.cgroups import group_folders

MOST_THREADS = 1_024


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
    return max(1, usable_cores() // processes)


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
