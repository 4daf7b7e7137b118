"""Lay a product's factors out in their format, and in the order that tiles read them."""

from collections.abc import Iterator
from operator import add
from typing import NamedTuple

from greycells.backends import protocol
from greycells.backends.cpu.code import Code, Kernel
from greycells.backends.cpu.formats import (
    BFLOAT16,
    INT8,
    SCALE,
    START,
    Format,
    Quantiser,
    magnitude,
    paired,
)
from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.values import FLOAT, Array, Int, Lanes, Pointer, Value

# Up to so many units, a scan takes a whole row at once, so slots need no panels of their own.
NARROW = 64
ROW_WORDS = 112  # room for a row's block and its header, in an odd number of cache lines


class Panels(NamedTuple):
    """`data` is (panels, words of depth, columns of a panel), with room to spare in the last two.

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


def pack(cpu: Launcher, matrix: protocol.Array, slots: int = 1) -> Panels:
    """A right factor, of the shape (depth, columns)."""
    depth, columns = matrix.shape
    groups, format = slots if columns > slots * NARROW else 1, cpu.format
    room = format.words(depth + -depth % (cpu.lanes * format.per_word))
    data = cpu.empty(groups * -(-columns // groups // cpu.panel), room, cpu.panel)
    kernel = cpu.function(_pack if matrix.strides[1] == 4 else _pack_transposed, format=format)
    cpu.launch(kernel, cpu.parts(matrix.size / 2), matrix, data, groups)
    return Panels(data, columns, groups)


def _pack(code: Kernel, matrix: Array, out: Array, groups: Int, *, format: Format) -> None:
    """A few rows at a time, across all the panels, so that memory is read in order."""
    width, height = code.target.panel, format.block if format.header else 16
    for task in code.range(*code.share(out.rows * matrix.rows.ceil_div(height))):
        panel, top = task % out.rows, task // out.rows * height
        first, columns = panel_span(panel, width, matrix.columns, groups)
        block = Block(matrix[top] + first, matrix.row_stride, (matrix.rows - top).at_most(height))
        pack_columns(code, format, block, columns, out[panel] + format.words(top) * width, width)


def _pack_transposed(
    code: Kernel, matrix: Array, out: Array, groups: Int, *, format: Format
) -> None:
    """The depth is contiguous: pack a vector's worth of columns, and then transpose the words."""
    lanes, width = code.target.lanes, code.target.panel
    rows = code.local(FLOAT, lanes * ROW_WORDS)
    for task in code.range(*code.share(out.rows * (width // lanes))):
        panel, left = task // (width // lanes), task % (width // lanes) * lanes
        first, columns = panel_span(panel, width, matrix.columns, groups)
        for top in code.range(0, (left < columns).select(matrix.rows, 0), format.block):
            depth = (matrix.rows - top).at_most(format.block)
            corner = out[panel] + (format.words(top) * width + left)
            for i in code.range(0, lanes):
                column = first + (left + i).at_most(columns - 1)
                source = matrix[top] + column * matrix.column_stride
                pack_row(code, format, source, depth, rows + i * ROW_WORDS, is_left=False)
                for place in range(format.header):
                    corner[i + place * width] = rows[i * ROW_WORDS + place]
            for word in code.range(format.header, format.words(depth), lanes):
                square = [rows[Lanes(word + i * ROW_WORDS, lanes)] for i in range(lanes)]
                for below, vector in enumerate(_transpose(square)):
                    corner[Lanes((word + below) * width, lanes)] = vector


def pack_row(
    code: Code, format: Format, source: Pointer, depth: Value, out: Pointer, is_left: bool = True
) -> None:
    """Up to a block of contiguous floats. It writes whole vectors of words."""
    lanes, words = code.target.lanes, out + format.header
    count = lanes * format.per_word

    def vectors() -> Iterator[tuple[Lanes, Value]]:
        whole = depth - depth % count
        for start in code.range(0, whole, count):
            yield Lanes(start // format.per_word, lanes), source[Lanes(start, count)]
        for start in code.range(whole, depth, count):
            yield Lanes(start // format.per_word, lanes), source[code.first(start, depth, count)]

    if format is not INT8:
        for place, values in vectors():
            if format is BFLOAT16:
                values = paired(code, *(values.shuffle(list(range(i, count, 2))) for i in (0, 1)))
            words[place] = values
        return

    largest = code.variable(code.number(0, count).bits())
    for _, values in vectors():
        largest.value = largest.value.at_least(magnitude(values))
    quantiser = Quantiser(code, largest.value.fold(Value.at_least), is_left)
    excess = code.variable(code.number(0, lanes).bits())
    for place, values in vectors():
        words[place] = packed = quantiser.words(values)
        excess.value = quantiser.excess(excess.value, packed)
    out[SCALE], out[START] = quantiser.scale, (0 - excess.value.fold(add)).bits()


class Block(NamedTuple):
    """Up to a block of depth, whose steps lie `stride` floats apart."""

    corner: Pointer
    stride: Value
    depth: Value


def pack_columns(
    code: Code,
    format: Format,
    block: Block,
    columns: Value,
    out: Pointer,
    width: int,
    is_left: bool = False,
) -> None:
    """Neighbouring columns of a block, into `width` words for each word of depth."""
    lanes, per_word = code.target.lanes, format.per_word
    starts, words = range(0, width, lanes), out + format.header * width

    def elements() -> Iterator[tuple[Pointer, list[list[Value]]]]:
        """Where each row of words goes, and for each of its vectors, the floats that it holds."""
        whole = (columns >= width).select(block.depth // per_word, 0)
        for word in code.range(0, whole):
            rows = [block.corner + (word * per_word + i) * block.stride for i in range(per_word)]
            yield words + word * width, [[row[Lanes(s, lanes)] for row in rows] for s in starts]
        for word in code.range(whole, block.depth.ceil_div(per_word)):
            steps = [word * per_word + i for i in range(per_word)]
            yield words + word * width, [[masked(k, s) for k in steps] for s in starts]

    def masked(k: Value, start: int) -> Value:
        real = code.first(start, (k < block.depth).select(columns, 0))
        floats: Value = (block.corner + k * block.stride)[real]
        return floats

    if format is not INT8:
        for row, vectors in elements():
            for start, floats in zip(starts, vectors, strict=True):
                row[Lanes(start, lanes)] = (
                    paired(code, *floats) if format is BFLOAT16 else floats[0]
                )
        return

    zero = code.number(0, lanes).bits()
    largests, excesses = ([code.variable(zero) for _ in starts] for _ in range(2))
    for _, vectors in elements():
        for largest, floats in zip(largests, vectors, strict=True):
            for values in floats:
                largest.value = largest.value.at_least(magnitude(values))
    quantisers = [Quantiser(code, largest.value, is_left) for largest in largests]
    for row, vectors in elements():
        for start, floats, quantiser, excess in zip(
            starts, vectors, quantisers, excesses, strict=True
        ):
            row[Lanes(start, lanes)] = packed = quantiser.word(floats)
            excess.value = quantiser.excess(excess.value, packed)
    for start, quantiser, excess in zip(starts, quantisers, excesses, strict=True):
        out[Lanes(SCALE * width + start, lanes)] = quantiser.scale
        out[Lanes(START * width + start, lanes)] = (0 - excess.value).bits()


def _transpose(square: list[Value]) -> list[Value]:
    """Interleaving the top half of the rows with the bottom half, log2(n) times, transposes."""
    n = len(square)
    picks = [lane + side for lane in range(n) for side in (0, n)]
    for _ in range(n.bit_length() - 1):
        pairs = zip(square[: n // 2], square[n // 2 :], strict=True)
        square = [a.shuffle(half, b) for a, b in pairs for half in (picks[:n], picks[n:])]
    return square
