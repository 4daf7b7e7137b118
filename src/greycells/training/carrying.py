"""The state that one rank's rows of a batch carry from step to step."""

from collections.abc import Mapping

import numpy as np

from greycells.backends.protocol import Array
from greycells.training.ranks import Ranks


class OwnRows:
    """Checkpoints hold the whole batch's state, so any number of ranks can resume from them."""

    def __init__(self, ranks: Ranks, batch_size: int) -> None:
        self.ranks, self.batch_size = ranks, batch_size
        self.share = ranks.share(np.ones(batch_size))
        self.count = self.share.rows.stop - self.share.rows.start
        self.weight = self.share.weight(np.ones(batch_size))

    def whole(self, own: Mapping[str, Array]) -> dict[str, Array]:
        """Each (layers, own rows, width) array as (layers, batch, width)."""
        arrays = {}
        for name, part in own.items():
            whole = np.zeros((part.shape[0], self.batch_size, part.shape[2]), np.float32)
            if self.share.counts:
                whole[:, self.share.rows] = part
            arrays[name] = self.ranks.summed(whole)
        return arrays

    def fill(self, own: Mapping[str, Array], whole: Mapping[str, Array]) -> None:
        for name, part in own.items():
            part[...] = whole[name][:, self.share.rows]
