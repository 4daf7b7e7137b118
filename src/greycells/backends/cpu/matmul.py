"""The big matrix products outside the time loop, blocked so that tiles find their data in cache.

A *slab* of the depth times a *span* of panels stays in L2, while strips of rows stream past. A
strip is packed just before it is used, so the left factor is read from memory only once.
"""

from greycells.backends import protocol
from greycells.backends.cpu.code import Kernel, share_of
from greycells.backends.cpu.formats import FLOAT32, Format
from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.packing import (
    ROW_WORDS,
    Block,
    Panels,
    pack,
    pack_columns,
    pack_row,
    panel_span,
)
from greycells.backends.cpu.prefetching import PrefetchQueue
from greycells.backends.cpu.tiles import STRIP, PanelProduct, panel_function
from greycells.backends.cpu.values import POINTER, Array, Int, Pointer, Value

UNPACKED_SLAB = 256  # the depth of a slab where the left factor is read as it lies
CACHED = 128 * 1024  # words of the right factor that stay in L2
# Floats for a strip, and then a prefetch queue. That is longest with the narrowest panels: about
# 31,000 entries, of two floats each.
SCRATCH = 96 * 1024


def matmul(
    cpu: Launcher,
    left: protocol.Array,
    right: protocol.Array | Panels,
    add: protocol.Array | None,
    out: protocol.Array | None,
) -> protocol.Array:
    rows, depth = left.shape
    transposed, format = left.strides[1] != 4, cpu.format if depth else FLOAT32
    if isinstance(right, Panels):
        data, columns, groups = right
        panels, panel_stride, panel_step = len(data), data.strides[0] // 4, cpu.panel
    elif (
        transposed
        and format is FLOAT32
        and right.strides[1] == 4
        and right.shape[1] % cpu.lanes == 0
    ):
        data, columns, groups = right, right.shape[1], 1  # tiles can read it where it lies
        panels = -(-columns // cpu.panel)
        panel_stride = cpu.panel
        panel_step = right.strides[0] // 4
    else:
        return matmul(cpu, left, pack(cpu, right), add, out)

    if out is None:
        out = cpu.empty(rows, columns)
    parts = cpu.parts((rows + 8) * (depth + 8) * columns / (2 * cpu.lanes))
    by_rows = rows > 12 * parts and (rows >= min(columns, 2 * STRIP * parts) or panels % parts != 0)
    column_parts = 1 if by_rows else max(1, min(parts, panels))
    parts = column_parts * max(1, min(parts // column_parts, rows // 6))
    slab = UNPACKED_SLAB if format is FLOAT32 and not transposed else format.block
    if depth and not format.header:  # equally deep slabs
        slab = -(-depth // -(-depth // slab)) + 7 & -8
    cpu.launch(
        cpu.function(_matmul, format=format, transposed=transposed),
        parts,
        panel_function(cpu.target, format, transposed),
        *(left, data, out if add is None else add, out, cpu.empty(parts, SCRATCH)),
        *(add is not None, panels, groups, panel_stride, panel_step),
        *(slab, CACHED // (max(format.words(min(slab, depth)), 64) * cpu.panel)),
        column_parts,
    )
    return out


def _matmul(
    code: Kernel,
    multiply: Int,
    left: Array,
    right: Array,
    add: Array,
    out: Array,
    scratch: Array,
    adds: Int,
    panels: Int,
    groups: Int,
    panel_stride: Int,
    panel_step: Int,
    slab: Int,
    panels_at_once: Int,
    column_parts: Int,  # how many neighbouring parts share the same rows
    *,
    format: Format,
    transposed: bool,
) -> None:
    row_parts = code.parts // column_parts
    multiple = (out.rows >= 64 * row_parts).select(16, 1)
    first_row, last_row = share_of(out.rows, multiple, code.part // column_parts, row_parts)
    first_panel, last_panel = code.share(panels, among=column_parts)
    lefts, addends, outs = (code.local(POINTER, STRIP) for _ in range(3))
    strip = scratch[code.part]
    queue = PrefetchQueue(strip + STRIP * ROW_WORDS, format)
    add_stride = ((add.ndim == 1) | (add.rows == 1)).select(0, add.row_stride)

    def weights(panel: Value, word: Value) -> Pointer:
        return right.data + panel * panel_stride + word * panel_step

    def pack_strip(row: Value, top: Value, rows: Value, depth: Value) -> None:
        if transposed:  # where it lies, each step of the depth would be on another page
            block = Block(left[row] + top * left.column_stride, left.column_stride, depth)
            pack_columns(code, format, block, rows, strip, STRIP, is_left=True)
        for i in code.range(0, rows):
            outs[i] = out[row + i]
            addends[i] = outs[i].unless(top == 0, add.data + (row + i) * add_stride)
            if format is FLOAT32:
                lefts[i] = left[row + i] + top
            elif not transposed:
                lefts[i] = strip + i * ROW_WORDS
                pack_row(code, format, left[row + i] + top, depth, lefts[i])

    def queue_next(
        row: Value, top: Value, rows: Value, depth: Value, span: tuple[Value, Value]
    ) -> None:
        """The next strip of the left factor; and in a deep product, a share of the next slab."""
        wraps, words = row + STRIP >= last_row, format.words(depth)
        corner = left[wraps.select(first_row, row + STRIP)]
        corner += wraps.select(top + slab, top) * left.column_stride
        lines, length = (depth, STRIP) if transposed else (STRIP, depth)
        stride = left.column_stride if transposed else left.row_stride
        with queue.filling(code, rows, words * (span[1] - span[0])) as enqueue:
            for line in code.range(0, code.integer(lines) * (rows > 2).select(1, 0)):
                for piece in code.range(0, length, code.target.panel):
                    enqueue(corner + line * stride + piece)
            with code.when((rows > 2) & (out.rows * out.columns > CACHED)):
                for line in code.range(row + STRIP, (row + 2 * STRIP).at_most(last_row)):
                    for panel in code.range(*span):
                        enqueue(out[line] + panel * code.target.panel, writing=True)
            if transposed:
                share = words.ceil_div((last_row - first_row).ceil_div(STRIP))
                first = format.words(top + slab) + (row - first_row) // STRIP * share
                for word in code.range(first, (first + share).at_most(format.words(left.columns))):
                    for panel in code.range(*span):
                        enqueue(weights(panel, word))

    for start in code.range(first_panel, last_panel, panels_at_once):
        span = start, (start + panels_at_once).at_most(last_panel)
        for top in code.range(0, left.columns.at_least(1), slab):
            depth, word = (left.columns - top).at_most(slab), format.words(top)
            for row in code.range(first_row, last_row, STRIP):
                rows = (last_row - row).at_most(STRIP)
                pack_strip(row, top, rows, depth)
                queue_next(row, top, rows, depth, span)
                for panel in code.range(*span):
                    first, columns = panel_span(panel, code.target.panel, out.columns, groups)
                    PanelProduct(
                        left=strip if transposed else lefts,
                        left_offset=0,
                        rows=rows,
                        depth=format.words(depth),
                        panel=weights(panel, word),
                        panel_step=panel_step,
                        columns=columns,
                        out=outs,
                        out_offset=first,
                        adds=(top > 0).select(1, adds),
                        addend=addends,
                        addend_offset=first,
                        ahead=weights(panel + (row == first_row).select(1, 0), word),
                        queue=queue.memory,
                    ).run(code, multiply)
