"""The randomness of one training pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count

from greycells.backends.protocol import Array, Backend, RuntimeScalar


@dataclass(frozen=True)
class Noise:
    """`dropout` acts between layers. No mask is stored: the backward pass draws it again."""

    seed: RuntimeScalar
    dropout: float = 0.0
    recurrent_dropout: float = 0.0
    zoneout: float = 0.0
    first_row: int = 0  # among the positions of all ranks
    first_sequence: int = 0
    salts: Iterator[int] = field(default_factory=count)

    def mask(
        self, backend: Backend, rate: float, per_sequence: bool = False
    ) -> Callable[[Array], Array]:
        """A function that drops the same places each time, and other places than any other does."""
        salt, first = next(self.salts), self.first_sequence if per_sequence else self.first_row
        if not rate:
            return lambda values: values
        return lambda values: backend.dropout(values, rate, self.seed, salt, first)
