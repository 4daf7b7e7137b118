"""A causal network as a row of programs, each reading what earlier ones gave at the same step.

Behind a stride, results change only now and then. Such a stage has a source `due`, the last that
it reads. Where that is zero nobody reads the stage's result, so it may skip the step.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from greycells.backends.frames import FrameStage
from greycells.graph.heads.program import HeadBuffer, HeadProgram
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
    due: int | None = None

    @property
    def output(self) -> Buffer:
        return self.program.stores[0][0].buffer

    @property
    def output_size(self) -> int:
        return self.output.columns(self.sizes)

    @property
    def reads(self) -> list[int]:
        return _given(*self.sources.values(), self.due)

    @property
    def state_widths(self) -> list[int]:
        return [state.columns(self.sizes) for state in self.program.states]


@dataclass(frozen=True, eq=False)
class HeadStage:
    """A head's program, for each head. Its first store is the stage's output."""

    program: HeadProgram
    heads: int
    sources: Mapping[HeadBuffer, tuple[int, int]]  # a source, and the feature to start from
    weights: Mapping[HeadBuffer, NDArray[Any]]  # (1, columns); they stay in float32
    due: int | None = None

    @property
    def output(self) -> HeadBuffer:
        return self.program.stores[0][0]

    @property
    def output_size(self) -> int:
        return self.output.columns(self.heads)

    @property
    def reads(self) -> list[int]:
        return _given(*(source for source, _ in self.sources.values()), self.due)

    @property
    def state_widths(self) -> list[int]:
        return [state.columns(self.heads) for state in self.program.states]


class Piece(NamedTuple):
    """Some of a source's features, each so many `times` in a row."""

    source: int
    start: int
    stop: int
    times: int = 1


@dataclass(frozen=True)
class Gather:
    """A stage that lays pieces side by side."""

    pieces: tuple[Piece, ...]
    due: int | None = None

    @property
    def reads(self) -> list[int]:
        return _given(*(piece.source for piece in self.pieces), self.due)

    @property
    def output_size(self) -> int:
        return sum((piece.stop - piece.start) * piece.times for piece in self.pieces)

    @property
    def state_widths(self) -> list[int]:
        return []


@dataclass(frozen=True)
class Window:
    """A stage that keeps its source's last `depth` rows in a ring buffer.

    It gives `taps` of them side by side, the earliest first and `dilation` apart, the last as many
    rows before the latest as the source `lag` says; or else it pools those that it has been given.
    Where the source `tick` is zero, it takes no new row; `due` says only when it gives any.

    Its states are the ring, the place in it of the earliest row, and for pooling the rows' count.
    """

    source: int
    width: int
    depth: int
    taps: int = 1
    dilation: int = 1
    pooling: Literal["mean", "max"] | None = None
    tick: int | None = None
    lag: int | None = None
    due: int | None = None

    @property
    def reads(self) -> list[int]:
        return _given(self.source, self.tick, self.lag, self.due)

    @property
    def output_size(self) -> int:
        return self.taps * self.width

    @property
    def state_widths(self) -> list[int]:
        return [self.depth * self.width, 1, *[1] * bool(self.pooling)]


@dataclass(frozen=True)
class Fourier:
    """A stage that takes the radix-2 FFT of a row of `size`, by decimation in frequency.

    It gives the real parts and then the imaginary ones, each in bit-reversed order. The source
    `twiddles` has those two parts of exp(-2 pi i k / size), for each k below size / 2.
    """

    source: int
    twiddles: int
    size: int
    due: int | None = None

    @property
    def reads(self) -> list[int]:
        return _given(self.source, self.twiddles, self.due)

    @property
    def output_size(self) -> int:
        return 2 * self.size

    @property
    def state_widths(self) -> list[int]:
        return []


def _given(*sources: int | None) -> list[int]:
    return [source for source in sources if source is not None]


AnyStage = Stage | HeadStage | FrameStage | Gather | Window | Fourier


class Stages(NamedTuple):
    """With a `table`, the input is a token, and source 0 is its row."""

    stages: Sequence[AnyStage]
    input_size: int
    table: NDArray[Any] | None

    @property
    def weight_count(self) -> int:
        programs = (stage for stage in self.stages if isinstance(stage, Stage))
        return sum(matrix.size for stage in programs for matrix in stage.matrices.values())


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
