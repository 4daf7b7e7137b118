"""A stage of a stream that computes a frame: a row of small kernels on one memory of floats.

A kernel may read and write up to `LINE` floats past the end of a value, where there is room.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from greycells.graph.node import Node

LINE = 16


class Operand(NamedTuple):
    """Element (row, column) is at `start + row * row_stride + column * column_stride`."""

    start: int
    row_stride: int = 0
    column_stride: int = 1  # or 0
    is_constant: bool = False  # whether it lies among the stage's constants, and not in memory


class Move(NamedTuple):
    """For each (to, from) pair in turn, copy `width` floats. A later one mends what overshoots."""

    pairs: NDArray[np.int32]
    width: int


class Apply(NamedTuple):
    """Arithmetic on (rows, columns) operands. A load's detail is an operand's place.

    With a `reduction`, the result has one number for each row if it is `across`, and else for
    each column.
    """

    out: int
    expression: Node
    rows: int
    columns: int
    operands: Sequence[Operand]
    reduction: Literal["sum", "max"] | None = None
    across: bool = False


class Multiply(NamedTuple):
    """Rows times one of the stage's matrices. They are an operand, or a table of addresses."""

    out: int
    matrix: int
    rows: int
    left: Operand | NDArray[np.int32]


FrameKernel = Move | Apply | Multiply


@dataclass(frozen=True, eq=False)
class FrameStage:
    """Its memory starts as zeros, and has the states first, end to end.

    A step copies the source to `input_start`, runs the kernels, and gives what lies at
    `output_start`.
    """

    source: int
    input_start: int
    input_size: int
    output_start: int
    output_size: int
    state_widths: list[int]
    floats: int
    constants: NDArray[np.float32]
    matrices: Sequence[NDArray[np.float32]]  # each (depth, columns)
    kernels: Sequence[FrameKernel]
    due: int | None = None  # it runs at every step all the same

    @property
    def reads(self) -> list[int]:
        return [self.source]
