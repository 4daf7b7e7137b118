"""Sequences of unequal length, end to end in one array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from greycells.backends.sequences import Sequences


@dataclass(frozen=True)
class Ragged:
    values: NDArray[Any]  # (positions, ...)
    sequences: Sequences

    @classmethod
    def of(cls, items: Sequence[NDArray[Any]]) -> Ragged:
        return cls(np.concatenate(items), Sequences.end_to_end([len(item) for item in items]))

    def __len__(self) -> int:
        return self.sequences.batch

    def take(self, which: NDArray[Any]) -> Ragged:
        taken = Sequences.end_to_end(self.sequences.lengths[which])
        return Ragged(self.values[taken.gathered(self.sequences.starts[which])], taken)

    def split(self) -> list[NDArray[Any]]:
        return np.split(self.values, self.sequences.starts[1:])
