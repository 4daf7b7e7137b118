"""The big matrix products outside the time loop, blocked so that tiles find their data in cache."""

from greycells.backends import protocol
from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.packing import Panels, pack, panel_span
from greycells.backends.cpu.tiles import PanelProduct, panel_function
from greycells.backends.cpu.values import POINTER, Array, Int

ROWS = 48  # of the left factor at a time
TUNE = {"depth": 256, "tdepth": 128, "block": 128 * 1024}


def matmul(
    cpu: Launcher,
    left: protocol.Array,
    right: protocol.Array | Panels,
    add: protocol.Array | None,
    out: protocol.Array | None,
) -> protocol.Array:
    if isinstance(right, Panels):
        data, columns, groups = right
        panels, panel_stride, step = len(data), data.strides[0] // 4, cpu.panel
    elif right.strides[1] == 4 and right.shape[1] % cpu.lanes == 0 and not cpu.bfloat16:
        data, columns, groups = right, right.shape[1], 1  # tiles can read it where it lies
        panels, panel_stride, step = -(-columns // cpu.panel), cpu.panel, right.strides[0] // 4
    else:
        return matmul(cpu, left, pack(cpu, right), add, out)

    rows, depth = left.shape
    if out is None:
        out = cpu.empty(rows, columns)
    if cpu.bfloat16 and left.size:
        one_panel = -(-rows // cpu.lanes) * cpu.lanes
        left = pack(cpu, left.T, width=one_panel).data[0, : -(-depth // 2), :rows].T
    depth = left.shape[1]
    most = TUNE["depth" if left.strides[1] == 4 else "tdepth"]
    slab = -(-depth // -(-depth // most)) if depth else 1
    block = max(1, TUNE["block"] // (slab * cpu.panel))
    parts = cpu.parts((rows + 8) * (depth + 8) * columns / (2 * cpu.lanes))
    by_rows = rows > 12 * parts and (rows >= columns or panels % parts != 0)
    cpu.launch(
        cpu.function(_matmul),
        parts,
        panel_function(cpu.target, cpu.bfloat16),
        *(left, data, out if add is None else add, out, add is not None),
        *(panels, groups, panel_stride, step, slab, block, by_rows),
    )
    return out


def _matmul(
    code: Kernel,
    multiply: Int,
    left: Array,
    right: Array,
    add: Array,
    out: Array,
    adds: Int,
    panels: Int,
    groups: Int,
    panel_stride: Int,
    panel_step: Int,
    slab: Int,
    block: Int,
    by_rows: Int,
) -> None:
    """A `slab` of the depth times a `block` of panels stays in L2, while the rows stream past."""
    first_row, last_row = code.share(out.rows)
    first_row, last_row = (
        (by_rows != 0).select(first_row, 0),
        (by_rows != 0).select(last_row, out.rows),
    )
    first_panel, last_panel = code.share(panels)
    first_panel = (by_rows != 0).select(0, first_panel)
    last_panel = (by_rows != 0).select(panels, last_panel)
    lefts, addends, outs = (code.local(POINTER, ROWS) for _ in range(3))
    add_stride = ((add.ndim == 1) | (add.rows == 1)).select(0, add.row_stride)
    tile_rows = code.target.tile[0]

    for start in code.range(first_panel, last_panel, block):
        for top in code.range(0, left.columns.at_least(1), slab):
            depth = (left.columns - top).at_most(slab)
            for row in code.range(first_row, last_row, ROWS):
                rows = (last_row - row).at_most(ROWS)
                for i in code.range(0, rows):
                    lefts[i] = left[row + i] + top * left.column_stride
                    outs[i] = out[row + i]
                    addends[i] = outs[i].unless(top == 0, add.data + (row + i) * add_stride)
                # The rows that come next: the following ones, or the first of the next slab.
                wraps = row + ROWS >= last_row
                following = left[wraps.select(first_row, row + ROWS)]
                following += wraps.select(top + slab, top) * left.column_stride
                for panel in code.range(start, (start + block).at_most(last_panel)):
                    first, columns = panel_span(panel, code.target.panel, out.columns, groups)
                    PanelProduct(
                        left=lefts,
                        left_step=left.column_stride,
                        rows=rows,
                        depth=depth,
                        panel=right.data + panel * panel_stride + top * panel_step,
                        panel_step=panel_step,
                        columns=columns,
                        out=outs,
                        out_offset=first,
                        adds=(top > 0).select(1, adds),
                        addend=addends,
                        addend_offset=first,
                        ahead=following + (panel - start) % tile_rows * left.row_stride,
                        ahead_step=left.column_stride,
                        ahead_per_tile=left.row_stride * tile_rows,
                    ).run(code, multiply)
