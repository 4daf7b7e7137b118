"""Lay a matrix out in panels, in the order that tiles read it."""

from typing import NamedTuple

from greycells.backends import protocol
from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.tiles import paired
from greycells.backends.cpu.values import Array, Int, Lanes, Value

# Up to so many units, a scan takes a whole row at once, so slots need no panels of their own.
NARROW = 64


class Panels(NamedTuple):
    """`data` is (panels, depth, columns of a panel), with room to spare on the last two axes.

    The matrix's columns fall into `groups`, which take turns: first a panel of each group, then
    the next of each. So all the gates of the same few units come together.
    """

    data: protocol.Array
    columns: int
    groups: int


def panel_span(
    panel: Value, width: Value | int, columns: Value, groups: Value
) -> tuple[Value, Value]:
    """The first of the matrix's columns that a panel holds, and how many."""
    within, group_width = panel // groups * width, columns // groups
    return panel % groups * group_width + within, (group_width - within).at_most(width)


def pack(cpu: Launcher, matrix: protocol.Array, slots: int = 1, width: int = 0) -> Panels:
    depth, columns = matrix.shape
    groups = slots if columns > slots * NARROW else 1
    width = width or cpu.panel
    room = -(-depth // cpu.lanes) * cpu.lanes // (2 if cpu.bfloat16 else 1)
    data = cpu.empty(groups * -(-columns // groups // width), room, width)
    kernel = cpu.function(_pack, transposed=matrix.strides[1] != 4, bfloat16=cpu.bfloat16)
    cpu.launch(kernel, cpu.parts(matrix.size / 2), matrix, data, groups)
    return Panels(data, columns, groups)


def _pack(
    code: Kernel, matrix: Array, out: Array, groups: Int, *, transposed: bool, bfloat16: bool
) -> None:
    lanes, width = code.target.lanes, out.columns
    squares = matrix.rows.ceil_div(lanes)
    # Whichever way the matrix lies, it is read along its contiguous axis.
    for task in code.range(*code.share(out.rows * squares)):
        if transposed:
            panel, top = task // squares, task % squares * lanes
        else:
            panel, top = task % out.rows, task // out.rows * lanes
        first, count = panel_span(panel, width, matrix.columns, groups)
        for left in code.range(0, count, lanes):
            corner = matrix[top] + (first + left) * matrix.column_stride
            tall, wide = matrix.rows - top, count - left
            if transposed:
                tall, wide = wide, tall
            stride = matrix.column_stride if transposed else matrix.row_stride
            square = [
                (corner + stride * i)[code.first(0, (tall > i).select(wide, 0))]
                for i in range(lanes)
            ]
            if transposed:
                square = _transpose(square)
            if bfloat16:
                square = list(map(paired, square[::2], square[1::2]))
            for i, vector in enumerate(square):
                out[panel][Lanes((top // (1 + bfloat16) + i) * width + left, lanes)] = vector


def _transpose(square: list[Value]) -> list[Value]:
    """Interleaving the top half of the rows with the bottom half, log2(n) times, transposes."""
    n = len(square)
    picks = [lane + side for lane in range(n) for side in (0, n)]
    for _ in range(n.bit_length() - 1):
        pairs = zip(square[: n // 2], square[n // 2 :], strict=True)
        square = [a.shuffle(half, b) for a, b in pairs for half in (picks[:n], picks[n:])]
    return square
