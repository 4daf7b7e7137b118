"""Refuse a run that cannot fit in memory, before the system kills it."""

import os

from greycells.errors import InputError
from greycells.layers.parameters import Parameters


def check_memory(parameters: Parameters, positions: int) -> None:
    """`positions` is the number in a batch. The estimate is a floor: what fits is never refused."""
    if not hasattr(os, "sysconf"):
        return
    # The weights, their gradients, Adam's two means, the best weights, and two packed copies.
    weights = 7 * parameters.size
    # Every row of a recurrent matrix has its result and its gradient saved at every position.
    rows = sum(p.shape[0] for p in parameters.declared if not (p.by_token or p.is_vector))
    needed = 4 * (weights + 2 * rows * positions)
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > installed:
        raise InputError(
            f"Training would need at least {needed / 1e9:,.0f} GB of memory, and this machine has "
            f"{installed / 1e9:,.0f}. Choose a smaller hidden_size, batch_size or window."
        )
