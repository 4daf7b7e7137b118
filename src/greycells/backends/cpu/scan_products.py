"""A phase's matrix products, a block of units at a time, into a scratch tile."""

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.formats import BFLOAT16, FLOAT32, INT8, Count, Format
from greycells.backends.cpu.packing import NARROW, pack_row
from greycells.backends.cpu.prefetching import LINE, PrefetchQueue
from greycells.backends.cpu.scan_arrays import ScanArrays
from greycells.backends.cpu.scan_plan import MOST_ROWS, ScanPlan, terms
from greycells.backends.cpu.tiles import PanelProduct
from greycells.backends.cpu.values import POINTER, Pointer, Value
from greycells.graph.node import Node
from greycells.graph.scheduling import Phase

# Words of a panel's depth to use at a time, so that they stay in L1 for all the rows. The CPUs on
# which bfloat16 pays feed a tile from L2 just as fast. In int8, a block has its own scales.
SLABS = {FLOAT32: 128, BFLOAT16: 256, INT8: INT8.words(INT8.block)}


def block_of(code: Code, width: Value) -> Value:
    """How many units to take at a time."""
    return (width <= NARROW).select(width, code.target.panel)


def _header(plan: ScanPlan) -> tuple[int, int]:
    """Where the prefetch queue starts in the scratch memory, after the lists of rows, and ends."""
    slots = max((len(now) + len(later) for now, later in plan.upcoming.values()), default=0)
    start = 2 * MOST_ROWS * (1 + len(plan.matrices))
    return start, start + 2 * MOST_ROWS * slots + LINE


def scratch_floats(plan: ScanPlan, sizes: tuple[int, ...]) -> tuple[int, int]:
    """The scratch memory that a thread needs: a fixed part, and a part for each row of a chunk."""
    tile = NARROW * sum(product.detail.slots for product in plan.products) + 2 * LINE
    depths = [factor.buffer.columns(sizes) for p in plan.products for _, factor in terms(p)]
    return _header(plan)[1], tile + sum(map(_room, depths))


def _room(depth: Count) -> Count:
    """Floats for a packed row in any format, in an odd number of cache lines."""
    return BFLOAT16.words(depth) + 2 * LINE & -LINE | LINE


class Products:
    """The products of one phase at one step, for the `rows` sequences from the rank `top` on."""

    def __init__(
        self, arrays: ScanArrays, phase: Phase, step: Value, top: Value, rows: Value, format: Format
    ) -> None:
        self.code, self.arrays, self.phase, self.format = arrays.code, arrays, phase, format
        self.step, self.top, self.rows = step, top, rows
        self.width = arrays.width(phase.width)
        self.narrow = self.width <= NARROW
        self.block = block_of(self.code, self.width)
        self.factors = dict(term for product in phase.products for term in terms(product))

        queue, free = _header(arrays.plan)
        self.queue = PrefetchQueue(arrays.scratch + queue, format)
        self.tile = arrays.scratch.of(POINTER)
        self.lefts = {m: self.tile + (1 + i) * MOST_ROWS for i, m in enumerate(self.factors)}
        self.offsets: dict[Node, Value] = {}
        tile_width = self.code.integer(0)
        for product in phase.products:
            self.offsets[product] = tile_width
            tile_width += product.detail.slots * self.block
        self._list_rows(free, (tile_width + LINE - 1 & -LINE) | LINE)  # an odd number of lines

    def result(self, slot: Node, row: Value, start: Value) -> Pointer:
        """Where a `slot` node's unit 0 would be, for the block that begins with unit `start`."""
        product = slot.args[0]
        in_tile = self.tile[row] + (self.offsets[product] + self.block * slot.detail - start)
        in_table = self.lefts[terms(product)[0][0]][row] + self.width * slot.detail
        return in_tile.unless(self._is_looked_up(product), in_table)

    def _is_looked_up(self, product: Node) -> Value:
        """Whether a table holds the whole product."""
        (matrix, _), *others = terms(product)
        return self.arrays.is_table(matrix) & (not others)

    def multiply(self, start: Value, stop: Value) -> None:
        with self.code.when(self.rows > 2):
            self._queue_upcoming(start)
        for product in self.phase.products:
            columns, panel = self.width * product.detail.slots, self.code.target.panel
            panels = self.narrow.select(columns.ceil_div(panel), product.detail.slots)
            for j in self.code.range(0, self._is_looked_up(product).select(0, panels)):
                here = self.narrow.select((columns - j * panel).at_most(panel), stop - start)
                self._multiply_panel(product, start, j, here)

    def _list_rows(self, first_free: int, tile_width: Value) -> None:
        code, arrays = self.code, self.arrays
        free = code.variable(first_free)
        for i in code.range(0, self.rows):
            self.tile[i] = arrays.scratch + free.value
            free.value += tile_width
            row = arrays.row(self.top + i, self.step)
            for matrix, factor in self.factors.items():
                self.lefts[matrix][i] = source = arrays.address(factor, row)
                with code.when(arrays.is_table(matrix)):
                    self.lefts[matrix][i] = arrays.matrices[matrix][row.source]
                if self.format is not FLOAT32:
                    with code.when(~arrays.is_table(matrix)):
                        self.lefts[matrix][i] = packed = arrays.scratch + free.value
                        self._pack(source, arrays.depth(factor), packed)
                        free.value += _room(arrays.depth(factor))

    def _pack(self, source: Pointer, depth: Value, out: Pointer) -> None:
        format = self.format
        for top in self.code.range(0, depth, format.block):
            count = (depth - top).at_most(format.block)
            pack_row(self.code, format, source + top, count, out + format.words(top))

    def _multiply_panel(self, product: Node, start: Value, j: Value, columns: Value) -> None:
        """Sum the product's terms for the block's j-th panel."""
        code, arrays, width = self.code, self.arrays, self.code.target.panel
        slots, summands = product.detail.slots, terms(product)
        index, place = start // width * slots + j, self.offsets[product] + j * width
        # On odd steps the blocks go from last to first.
        next_index = index + (((self.step & 1) == 0) | (j + 1 < slots)).select(1, 1 - 2 * slots)
        is_one_tile = (self.rows <= code.target.tile[0]) & (self.format is not INT8)
        slab = is_one_tile.select(1 << 20, SLABS[self.format])
        # A table stands in for the first term: it is the addend of the second.
        table, has_table = self.lefts[summands[0][0]], arrays.is_table(summands[0][0])
        in_table = self.narrow.select(j * width, j * self.width + start)

        for order, (matrix, factor) in enumerate(summands):
            panels, is_table = arrays.matrices[matrix], arrays.is_table(matrix)
            depth = is_table.select(0, self.format.words(arrays.depth(factor)))
            adds_table = has_table & (order == 1)
            for top in code.range(0, depth, slab):
                weights, from_table = panels[index] + top * width, adds_table & (top == 0)
                PanelProduct(
                    left=self.lefts[matrix],
                    left_offset=top,
                    rows=self.rows,
                    depth=(depth - top).at_most(slab),
                    panel=weights,
                    panel_step=width,
                    columns=columns,
                    out=self.tile,
                    out_offset=place,
                    adds=(from_table | (top > 0)).select(1, int(order > 0)),
                    addend=self.tile.unless(from_table, table),
                    addend_offset=from_table.select(in_table, place),
                    ahead=panels[next_index].unless(top + slab < depth, weights + slab * width),
                    queue=self.queue.memory,
                ).run(code, arrays.multiply)

    def _queue_upcoming(self, start: Value) -> None:
        """Queue what this block of these rows will touch between this product and the next."""
        code, arrays = self.code, self.arrays
        now, later = arrays.plan.upcoming[self.phase]
        steps = code.integer(0)
        for product in self.phase.products:
            for matrix, factor in terms(product):
                words = self.format.words(arrays.depth(factor)) * product.detail.slots
                steps += arrays.is_table(matrix).select(0, words)
        with self.queue.filling(code, self.rows, steps) as enqueue:
            for rank in code.range(self.top, self.top + self.rows):
                row = arrays.row(rank, self.step)
                for slot in now:
                    enqueue(arrays.address(slot, row) + start, slot.buffer in arrays.results)
                with code.when(~row.is_last):
                    row = arrays.row(rank, self.step + (-1 if arrays.plan.program.backward else 1))
                    for slot in later:
                        enqueue(arrays.address(slot, row) + start, slot.buffer in arrays.results)
