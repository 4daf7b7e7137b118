"""The randomness of one training pass."""

from collections.abc import Callable
from itertools import count

import numpy as np

from greycells.backends.protocol import Array, Backend, Changing
from greycells.backends.randomness import new_seed


class Noise:
    """`dropout` acts between layers. No mask is stored: the way back draws the same one again."""

    def __init__(
        self,
        rng: np.random.Generator,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        zoneout: float = 0.0,
        first_row: int = 0,
    ) -> None:
        self.dropout, self.recurrent_dropout, self.zoneout = dropout, recurrent_dropout, zoneout
        self.seed, self._salts = Changing(new_seed(rng)), count()
        self.first_row = first_row  # among the rows of all ranks

    def mask(self, backend: Backend, rate: float) -> Callable[[Array], Array]:
        """A function that drops the same places each time, and other places than any other does."""
        salt = next(self._salts)
        if not rate:
            return lambda values: values
        return lambda values: backend.dropout(values, rate, self.seed, salt, self.first_row)
