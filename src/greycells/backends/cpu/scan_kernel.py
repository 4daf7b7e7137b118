"""The time loop: one kernel, written from a program's phases, for every size of batch and cell.

    for each step
        for each phase
            for each chunk of rows that are still running
                for each block of units
                    multiply the block's panels into a scratch tile, which stays in L1
                    for each row and vector: evaluate the equations, and store the results

Threads either own rows, and never wait for each other; or own units, so that each keeps its
share of the weights in its own cache, and meet after every phase.
"""

from dataclasses import dataclass
from operator import add

from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.packing import NARROW
from greycells.backends.cpu.tiles import PanelProduct, paired
from greycells.backends.cpu.values import (
    FLOAT,
    INT64,
    POINTER,
    Array,
    Int,
    Int32Array,
    Int64Array,
    Lanes,
    Pointer,
    Value,
)
from greycells.backends.cpu.vector_math import compute
from greycells.backends.cpu.wishes import WishList
from greycells.graph.node import Node, ordered, outline
from greycells.graph.program import Buffer, Matrix, Program, Rows, Slot, width_classes
from greycells.graph.scheduling import Phase, schedule

MOST_ROWS = 64  # in a chunk
SLAB = 128  # the depth of a panel to use at a time, so that it stays in L1 for all the chunk's rows


class Plan:
    """A program's phases, and the order in which its kernel takes its arrays."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.phases = schedule(program)
        self.nodes = ordered(node for phase in self.phases for _, node in phase.stores)
        used = [slot.buffer for phase in self.phases for slot, _ in phase.stores]
        used += [node.detail.buffer for node in self.nodes if node.op == "load"]
        buffers = list(dict.fromkeys(used))
        self.results = [*program.written, *program.states]
        self.temporaries = [b for b in buffers if b.rows is Rows.TEMPORARY]
        self.reads = [b for b in buffers if b not in (*program.written, *self.temporaries)]
        self.matrices = list(dict.fromkeys(program.matrices))
        self.products = [product for phase in self.phases for product in phase.products]
        self.input_matrices = {
            matrix: product.args[place].detail.buffer
            for product in self.products
            if (place := input_argument(product)) is not None
            for matrix in [product.detail.matrices[place]]
        }

    def touched_after(self, phase: Phase) -> tuple[list[Slot], list[Slot]]:
        """The positions' slots used from this phase to the next product: now, and in the next step."""
        count, first = len(self.phases), self.phases.index(phase)
        touched: tuple[dict[Slot, None], ...] = ({}, {})
        for later in range(first, first + count + 1):
            other = self.phases[later % count]
            if later > first and other.products:
                loads = [arg for product in other.products for arg in product.args]
                slots = [node.detail for node in loads if node.detail.buffer.rows is Rows.INPUT]
                touched[later // count].update(dict.fromkeys(slots))
                break
            slots = [node.detail for node in other.nodes if node.op == "load"]
            slots += [slot for slot, _ in other.stores]
            far = [slot for slot in slots if slot.buffer.rows in (Rows.POSITION, Rows.INPUT)]
            touched[later // count].update(dict.fromkeys(far))
        return list(touched[0]), list(touched[1])

    def __repr__(self) -> str:
        slots, nodes = zip(*self.program.stores, strict=True)
        return f"Plan({slots}, {outline(nodes)}, {self.program.backward})"


def input_argument(product: Node) -> int | None:
    """Which of a product's arguments is the input, whose part may have been multiplied already."""
    rows = [arg.detail.buffer.rows for arg in product.args]
    return rows.index(Rows.INPUT) if Rows.INPUT in rows else None


def scan_kernel(code: Kernel, *, plan: Plan, bfloat16: bool) -> None:
    _Writer(code, plan, bfloat16).time_loop()


@dataclass(frozen=True)
class _Row:
    """One sequence at one step."""

    rank: Value  # among the sequences, longest first
    sequence: Value
    position: Value
    source: Value  # its row of the input
    is_first: Value  # of the steps in the order that they are run
    is_last: Value
    parity: Value


class _Writer:
    def __init__(self, code: Kernel, plan: Plan, bfloat16: bool) -> None:
        self.code, self.plan, self.bfloat16 = code, plan, bfloat16
        self.multiply, self.steps, self.stride, by_units, self.chunk = (
            code.argument(Int) for _ in range(5)
        )
        self.by_units: Value = by_units != 0
        self.sizes, self.sequences, self.shares = (code.argument(Int64Array) for _ in range(3))
        self.tokens: Array = code.argument(Int32Array)  # empty if the input has a row per position
        self.scratch: Pointer = code.argument(Array)[code.part]
        self.wishes = WishList(code.argument(Array)[code.part])
        self.planes: Array = code.argument(Array)  # (temporaries + 2 for each state, batch, units)
        self.reads: dict[Buffer, Array] = {b: code.argument(Array) for b in plan.reads}
        self.results: dict[Buffer, Array] = {b: code.argument(Array) for b in plan.results}
        # Panels; or, with two dimensions, a table of the input times the matrix.
        self.matrices: dict[Matrix, Array] = {m: code.argument(Array) for m in plan.matrices}

    def width(self, width_class: int | None) -> Value:
        return self.code.integer(1) if width_class is None else self.sizes.data[width_class]

    def time_loop(self) -> None:
        code, phases = self.code, self.plan.phases
        for buffer, totals in self.results.items():
            if buffer.rows is Rows.TOTAL:
                with code.when(code.stage == 0):
                    for lanes in code.vectors(0, totals.columns):
                        totals[code.part][lanes] = 0.0

        # Threads that own units run one phase of one step per stage; those that own rows, all.
        first = self.by_units.select(code.stage // len(phases), 0)
        last = self.by_units.select(first + 1, self.steps)
        end = self.by_units.select(self.sequences.rows, self.shares.data[code.part + 1])
        for top in code.range(self.by_units.select(0, self.shares.data[code.part]), end, self.chunk):
            for tick in code.range(first, last):
                step = self.steps - 1 - tick if self.plan.program.backward else tick
                bottom = code.variable((top + self.chunk).at_most(end))
                with code.while_(lambda: self.has_ended(bottom.value, top, step)):  # noqa: B023
                    bottom.value -= 1
                for index, phase in enumerate(phases):
                    is_due = ~self.by_units | (code.stage % len(phases) == index)
                    with code.when(is_due & (bottom.value > top)):
                        self.phase(phase, step, top, bottom.value)

    def has_ended(self, bottom: Value, top: Value, step: Value) -> Value:
        return (bottom > top) & (self.sequences[(bottom - 1).at_least(0)][2] <= step)

    def phase(self, phase: Phase, step: Value, top: Value, bottom: Value) -> None:
        code, width = self.code, self.width(phase.width)
        narrow = width <= NARROW
        block = narrow.select(width, code.target.panel)
        if phase.sums:  # a sum needs a whole row, so here threads share out the rows in any case
            for i in code.range(*code.share(bottom - top, when=self.by_units)):
                self.sum_row(phase, self.row(top + i, step), width)
            return

        left, right = code.share(width, block, when=self.by_units)
        if not phase.products:
            for rank in code.range(top, bottom):
                self.evaluate_row(phase, self.row(rank, step), left, right, {}, block)
            return

        blocks = narrow.select(
            (right - left).at_most(1), (right - left).ceil_div(code.target.panel)
        )
        tile_width = block * sum(product.detail.slots for product in phase.products)
        rows = bottom - top
        tile, operands = self.point_at_rows(phase, step, top, rows, tile_width)
        for turn in code.range(0, blocks):
            # Walking back and forth starts each step on the weights that were used last.
            start = left + ((step & 1) == 0).select(turn, blocks - 1 - turn) * block
            stop = (start + block).at_most(right)
            self.wish(phase, step, top, rows, start)
            offsets, offset = {}, code.integer(0)
            for product in phase.products:
                self.product(product, operands, tile, offset, rows, start, stop, step)
                offsets[product] = offset
                offset += product.detail.slots * block
            for i in code.range(0, rows):
                sums = {product: tile[i] + (at - start) for product, at in offsets.items()}
                self.evaluate_row(phase, self.row(top + i, step), start, stop, sums, block)

    def point_at_rows(
        self, phase: Phase, step: Value, chunk: Value, rows: Value, tile_width: Value
    ) -> tuple[Pointer, dict[Matrix, Pointer]]:
        """Lists of the chunk's rows: in the scratch tile, and in each matrix's left factor."""
        code = self.code
        factors = {
            matrix: arg
            for product in phase.products
            for matrix, arg in zip(product.detail.matrices, product.args, strict=True)
        }
        tile = self.scratch.of(POINTER)
        lists = {matrix: tile + (1 + i) * MOST_ROWS for i, matrix in enumerate(factors)}
        free = code.variable(2 * MOST_ROWS * (1 + len(factors)))
        for i in code.range(0, rows):
            tile[i] = self.scratch + free.value
            free.value += (tile_width + 15 & -16) | 16  # an odd number of cache lines
            row = self.row(chunk + i, step)
            for matrix, factor in factors.items():
                lists[matrix][i] = source = self.address(factor.detail, row)
                is_table = self.matrices[matrix].ndim == 2
                if self.bfloat16:
                    with code.when(~is_table):
                        lists[matrix][i] = pairs = self.scratch + free.value
                        depth = self.depth(factor)
                        self.pair_up(source, pairs, depth)
                        free.value += depth + 31 >> 5 << 4
                if matrix in self.plan.input_matrices:
                    with code.when(is_table):
                        lists[matrix][i] = self.matrices[matrix][row.source]
        return tile, lists

    def depth(self, factor: Node) -> Value:
        return self.width(factor.detail.buffer.width) * factor.detail.buffer.slots

    def pair_up(self, source: Pointer, out: Pointer, count: Value) -> None:
        lanes = self.code.target.lanes
        for start in self.code.range(0, count, 2 * lanes):
            both = source[self.code.first(start, count, 2 * lanes)]
            even, odd = (both.shuffle(list(range(i, 2 * lanes, 2))) for i in (0, 1))
            out[Lanes(start >> 1, lanes)] = paired(even, odd)

    def product(
        self,
        product: Node,
        operands: dict[Matrix, Pointer],
        tile: Pointer,
        offset: Value,
        rows: Value,
        start: Value,
        stop: Value,
        step: Value,
    ) -> None:
        """Fill the tile with the units from `start` to `stop` of each of the product's slots."""
        code, panel_width = self.code, self.code.target.panel
        slots, width = product.detail.slots, self.width(product.detail.width)
        narrow = width <= NARROW
        terms = list(zip(product.detail.matrices, product.args, strict=True))
        terms.sort(key=lambda term: term[0] not in self.plan.input_matrices)
        first_matrix = terms[0][0]
        slab = (rows > code.target.tile[0]).select(SLAB, 1 << 20)
        tabled = self.matrices[first_matrix].ndim == 2

        for j in code.range(0, narrow.select((width * slots).ceil_div(panel_width), slots)):
            index = start // panel_width * slots + j
            columns = narrow.select(width * slots - j * panel_width, stop - start)
            place = offset + j * panel_width
            in_table = narrow.select(j * panel_width, j * width + start)
            for order, (matrix, factor) in enumerate(terms):
                panels, depth = self.matrices[matrix], self.depth(factor)
                # A table stands in for the first term: it is the addend of the second, if any.
                from_table = tabled & (order == min(1, len(terms) - 1))
                skipped = tabled & (order == 0)
                onward = (((step & 1) == 0) | (j + 1 < slots)).select(1, 1 - 2 * slots)
                depth = skipped.select(0, depth.ceil_div(2) if self.bfloat16 else depth)
                for top in code.range(0, (from_table | ~skipped).select(depth.at_least(1), 0), slab):
                    weights, from_table = panels[index] + top * panel_width, from_table & (top == 0)
                    PanelProduct(
                        left=operands[matrix],
                        left_offset=top,
                        rows=rows,
                        depth=(depth - top).at_most(slab),
                        panel=weights,
                        panel_step=panel_width,
                        columns=columns.at_most(panel_width),
                        out=tile,
                        out_offset=place,
                        adds=(from_table | (top > 0)).select(1, int(order > 0)),
                        addend=tile.unless(from_table, operands[first_matrix]),
                        addend_offset=from_table.select(in_table, place),
                        ahead=panels[index + onward].unless(top + slab < depth, weights + slab * panel_width),
                        wishes=self.wishes.memory,
                    ).run(code, self.multiply)

    def wish(self, phase: Phase, step: Value, chunk: Value, rows: Value, start: Value) -> None:
        """List what these rows and units will touch between this product and the next."""
        now, next_step = self.plan.touched_after(phase)
        steps = sum(
            (self.matrices[matrix].ndim == 2).select(0, self.depth(factor) * product.detail.slots)
            for product in phase.products
            for matrix, factor in zip(product.detail.matrices, product.args, strict=True)
        )
        with self.wishes.writing(self.code, rows, steps) as wish:
            for rank in self.code.range(chunk, chunk + (rows > 2).select(rows, 0)):
                row = self.row(rank, step)
                for slot in now:
                    wish(self.address(slot, row) + start)
                with self.code.when(~row.is_last):
                    row = self.row(rank, step + (-1 if self.plan.program.backward else 1))
                    for slot in next_step:
                        wish(self.address(slot, row) + start)

    def evaluate_row(
        self,
        phase: Phase,
        row: _Row,
        start: Value,
        stop: Value,
        sums: dict[Node, Pointer],
        slot_stride: Value,
    ) -> None:
        shared, sources = self.prepare_row(phase, row)
        for node in phase.nodes:
            if node.op == "slot":
                sources[node] = sums[node.args[0]] + slot_stride * node.detail
        outs = [self.address(slot, row, writing=True) for slot, _ in phase.stores]
        nodes = [node for node in phase.nodes if node.op != "product"]
        for lanes in self.code.vectors(start, stop, together=2):
            values = compute(self.code, nodes, shared, lambda node: sources[node][lanes])  # noqa: B023
            for out, (slot, node) in zip(outs, phase.stores, strict=True):
                is_total = slot.buffer.rows is Rows.TOTAL
                out[lanes] = out[lanes] + values[node] if is_total else values[node]

    def sum_row(self, phase: Phase, row: _Row, width: Value) -> None:
        code = self.code
        shared, sources = self.prepare_row(phase, row)
        terms = [node.args[0] for _, node in phase.stores]
        totals = [code.variable(code.number(0, code.target.lanes)) for _ in terms]
        for lanes in code.vectors(0, width):
            values = compute(code, ordered(terms), shared, lambda node: sources[node][lanes])  # noqa: B023
            for total, term in zip(totals, terms, strict=True):
                total.value += lanes.only(values[term], 0.0)
        for total, (slot, _) in zip(totals, phase.stores, strict=True):
            self.address(slot, row, writing=True)[0] = total.value.fold(add)

    def prepare_row(self, phase: Phase, row: _Row) -> tuple[dict[Node, Value], dict[Node, Pointer]]:
        """The values that all of a row's units share, and where to load the others from."""
        widths = width_classes(ordered(node for _, node in phase.stores))
        sources = {n: self.address(n.detail, row) for n in phase.nodes if n.op == "load"}

        def scalar(node: Node) -> Value:
            return self.width(node.detail).to(FLOAT) if node.op == "units" else sources[node][0]

        shared = [node for node in phase.nodes if widths[node] is None and node.op != "sum"]
        return compute(self.code, shared, {}, scalar), sources

    def row(self, rank: Value, step: Value) -> _Row:
        sequence, start, length = (self.sequences[rank][i] for i in range(3))
        position = start + step * self.stride
        source = self.code.variable(position)
        with self.code.when(self.tokens.rows > 0):
            source.value = self.tokens.data[position].to(INT64)
        ends = [step == 0, step == length - 1]
        is_first, is_last = ends[::-1] if self.plan.program.backward else ends
        return _Row(rank, sequence, position, source.value, is_first, is_last, step & 1)

    def address(self, slot: Slot, row: _Row, writing: bool = False) -> Pointer:
        buffer = slot.buffer
        if buffer.rows is Rows.TEMPORARY:
            return self.plane(self.plan.temporaries.index(buffer), row)
        if buffer.rows is Rows.STATE:
            # Steps take turns with two planes, since the old state is read until the step is over.
            planes = len(self.plan.temporaries) + 2 * self.plan.program.states.index(buffer)
            between = self.plane((row.parity ^ int(writing)) + planes, row)
            if writing:
                return between.unless(row.is_last, self.results[buffer][row.sequence])
            return between.unless(row.is_first, self.reads[buffer][row.sequence])
        index = {
            Rows.INPUT: row.source,
            Rows.POSITION: row.position,
            Rows.SEQUENCE: row.sequence,
            Rows.SHARED: 0,
            Rows.TOTAL: self.code.part,
        }[buffer.rows]
        array = self.results[buffer] if buffer in self.results else self.reads[buffer]
        return array[index] + self.width(buffer.width) * slot.place

    def plane(self, index: Value | int, row: _Row) -> Pointer:
        return self.planes[index] + row.rank * self.planes.columns
