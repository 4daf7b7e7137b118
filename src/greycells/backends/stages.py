"""A causal network as a row of programs, each reading what earlier ones gave at the same step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from greycells.graph.program import Buffer, Matrix, Program

WEIGHT_FORMATS = ("float32", "bfloat16", "int8")


@dataclass(frozen=True, eq=False)
class Stage:
    """The program's first store is the stage's output. Source 0 is the input, and n stage n's."""

    program: Program
    sizes: tuple[int, ...]
    sources: Mapping[Buffer, int]
    vectors: Mapping[Buffer, NDArray[Any]] = field(default_factory=dict)  # (1, columns)
    matrices: Mapping[Matrix, NDArray[Any]] = field(default_factory=dict)  # (depth, columns)
    softmax: Literal["probabilities", "logarithms"] | None = None  # what the output then becomes

    @property
    def output(self) -> Buffer:
        return self.program.stores[0][0].buffer

    @property
    def output_size(self) -> int:
        return self.output.columns(self.sizes)


class Stages(NamedTuple):
    """With a `table`, the input is a token, and source 0 is its row."""

    stages: Sequence[Stage]
    input_size: int
    table: NDArray[Any] | None


class Rounded(NamedTuple):
    """A matrix in one of the `WEIGHT_FORMATS`; bfloat16 is held as its bits."""

    stored: NDArray[Any]
    scales: NDArray[np.float32] | None = None  # for int8, one for each column

    @classmethod
    def of(cls, matrix: NDArray[Any], weights: str) -> Rounded:
        matrix = np.asarray(matrix, np.float32)
        if weights == "bfloat16":
            bits = matrix.view(np.uint32)
            is_odd = (bits >> 16) & 1  # a tie goes to the even neighbour
            return cls(((bits + 0x7FFF + is_odd) >> 16).astype(np.uint16))
        if weights == "int8":
            scales = np.abs(matrix).max(axis=0, keepdims=True) / 127
            return cls(np.rint(matrix / np.where(scales > 0, scales, 1)).astype(np.int8), scales)
        return cls(matrix)

    def restored(self) -> NDArray[np.float32]:
        if self.stored.dtype == np.uint16:
            return (self.stored.astype(np.uint32) << 16).view(np.float32)
        return self.stored if self.scales is None else self.stored * self.scales
