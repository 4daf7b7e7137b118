"""Refuse a run that cannot fit in memory, before the system kills it."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from greycells.cgroups import group_folders
from greycells.errors import InputError
from greycells.layers.parameters import Parameters


def check_memory(parameters: Parameters, positions: int) -> None:
    """`positions` is the number in a batch. The estimate is a floor: what fits is never refused."""
    # The weights, their gradients, Adam's two means, the best weights, and two packed copies.
    weights = 7 * parameters.size
    # Every row of a recurrent matrix has its result and its gradient saved at every position.
    rows = sum(p.shape[0] for p in parameters.declared if not (p.by_token or p.is_vector))
    needed = 4 * (weights + 2 * rows * positions)
    gpu_bytes = getattr(parameters.backend, "gpu_bytes", None)
    limits = [(gpu_bytes, "the GPU")] if gpu_bytes else memory_limits()
    limit, holder = min(limits, default=(math.inf, ""))
    if needed > limit:
        raise InputError(
            f"Training would need at least {needed / 1e9:,.1f} GB of memory, and {holder} has "
            f"{limit / 1e9:,.1f}. Choose a smaller hidden_size, batch_size or window."
        )


def memory_limits(root: Path = Path("/")) -> Iterator[tuple[int, str]]:
    """Each bound on this process's memory, in bytes, and whose it is."""
    if sys.platform == "win32":
        return
    import resource

    yield os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), "this machine"
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit, "this process, by its ulimit,"
    for folder in group_folders("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # "max" is no limit
                yield int((folder / name).read_text()), "this container"
