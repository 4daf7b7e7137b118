"""The big matrix products outside the time loop, blocked so that tiles find their data in cache.

A *slab* of the depth times a *block* of panels stays in L2, while strips of rows stream past.
"""

from greycells.backends import protocol
from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.packing import Panels, pack, panel_span
from greycells.backends.cpu.tiles import STRIP, PanelProduct, panel_function
from greycells.backends.cpu.values import POINTER, Array, Int, Lanes, Pointer, Value
from greycells.backends.cpu.wishes import WishList

SLAB, TRANSPOSED_SLAB = 256, 96
BLOCK = 128 * 1024  # floats
# Floats for a strip of a transposed left factor, and then a wish list. The list is longest with
# the narrowest panels: 29,248 pieces, of two floats each.
SCRATCH = 64 * 1024


def matmul(
    cpu: Launcher,
    left: protocol.Array,
    right: protocol.Array | Panels,
    add: protocol.Array | None,
    out: protocol.Array | None,
) -> protocol.Array:
    rows, depth = left.shape
    transposed = left.strides[1] != 4
    if isinstance(right, Panels):
        data, columns, groups = right
        panels, panel_stride, panel_step = len(data), data.strides[0] // 4, cpu.panel
    elif (
        transposed
        and not cpu.bfloat16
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
    if cpu.bfloat16 and left.size:  # one panel as wide as the rows holds the factor, in pairs
        transposed, depth = True, -(-depth // 2)
        left = pack(cpu, left.T, width=-(-rows // cpu.lanes) * cpu.lanes).data[0, :depth, :rows].T
    slabs = -(-depth // (TRANSPOSED_SLAB if transposed else SLAB))
    slab = -(-depth // slabs) + 7 & -8 if depth else 1
    cpu.launch(
        cpu.function(_matmul, transposed=transposed),
        parts,
        panel_function(cpu.target, cpu.bfloat16, transposed),
        *(left, data, out if add is None else add, out, cpu.empty(parts, SCRATCH)),
        *(add is not None, panels, groups, panel_stride, panel_step),
        *(slab, BLOCK // (max(slab, 64) * cpu.panel)),
        rows > 12 * parts and (rows >= min(columns, 2 * STRIP * parts) or panels % parts != 0),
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
    block: Int,
    by_rows: Int,
    *,
    transposed: bool,
) -> None:
    first_row, last_row = code.share(out.rows, (out.rows >= 128).select(16, 1), when=by_rows != 0)
    first_panel, last_panel = code.share(panels, when=by_rows == 0)
    lefts, addends, outs = (code.local(POINTER, STRIP) for _ in range(3))
    strip = scratch[code.part]
    wishes = WishList(strip + STRIP * TRANSPOSED_SLAB)
    add_stride = ((add.ndim == 1) | (add.rows == 1)).select(0, add.row_stride)

    def weights(panel: Value, k: Value) -> Pointer:
        return right.data + panel * panel_stride + k * panel_step

    def wish_for_next(
        row: Value, top: Value, rows: Value, depth: Value, span: tuple[Value, Value]
    ) -> None:
        """The next strip of the left factor; and in a deep product, a share of the next slab."""
        wraps = row + STRIP >= last_row
        corner = left[wraps.select(first_row, row + STRIP)]
        corner += wraps.select(top + slab, top) * left.column_stride
        lines, length = (depth, STRIP) if transposed else (STRIP, depth)
        stride = left.column_stride if transposed else left.row_stride
        with wishes.writing(code, rows, depth * (span[1] - span[0])) as wish:
            for line in code.range(0, code.integer(lines) * (rows > 2).select(1, 0)):
                for piece in code.range(0, length, code.target.panel):
                    wish(corner + line * stride + piece)
            with code.when((rows > 2) & (out.rows * out.columns > BLOCK)):
                for line in code.range(row + STRIP, (row + 2 * STRIP).at_most(last_row)):
                    for panel in code.range(*span):
                        wish(out[line] + panel * code.target.panel)
            if transposed:
                share = depth.ceil_div((last_row - first_row).ceil_div(STRIP))
                first = top + slab + (row - first_row) // STRIP * share
                for k in code.range(first, (first + share).at_most(left.columns)):
                    for panel in code.range(*span):
                        wish(weights(panel, k))

    for start in code.range(first_panel, last_panel, block):
        span = start, (start + block).at_most(last_panel)
        for top in code.range(0, left.columns.at_least(1), slab):
            depth = (left.columns - top).at_most(slab)
            for row in code.range(first_row, last_row, STRIP):
                rows = (last_row - row).at_most(STRIP)
                for i in code.range(0, rows):
                    lefts[i], outs[i] = left[row + i], out[row + i]
                    addends[i] = outs[i].unless(top == 0, add.data + (row + i) * add_stride)
                if transposed:
                    _gather_strip(
                        code,
                        left[row] + top * left.column_stride,
                        left.column_stride,
                        rows,
                        depth,
                        strip,
                    )
                wish_for_next(row, top, rows, depth, span)
                for panel in code.range(*span):
                    first, columns = panel_span(panel, code.target.panel, out.columns, groups)
                    PanelProduct(
                        left=strip if transposed else lefts,
                        left_offset=top,
                        rows=rows,
                        depth=depth,
                        panel=weights(panel, top),
                        panel_step=panel_step,
                        columns=columns,
                        out=outs,
                        out_offset=first,
                        adds=(top > 0).select(1, adds),
                        addend=addends,
                        addend_offset=first,
                        ahead=weights(panel + (row == first_row).select(1, 0), top),
                        wishes=wishes.memory,
                    ).run(code, multiply)


def _gather_strip(
    code: Kernel, corner: Pointer, stride: Value, rows: Value, depth: Value, strip: Pointer
) -> None:
    """Where it lies, each step of the depth would be on another page."""
    lanes = code.target.lanes
    for k in code.range(0, depth):
        for i in range(0, STRIP, lanes):
            (strip + k * STRIP)[Lanes(i, lanes)] = (corner + k * stride)[code.first(i, rows)]
