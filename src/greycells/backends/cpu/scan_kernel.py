"""The time loop: one kernel, written from a program's phases, for every size of batch and cell.

    for each chunk of rows
        for each step
            for each phase
                for each block of units
                    multiply the block's panels into a scratch tile
                    for each row still running: evaluate the equations, and store the results

Threads that own whole rows never wait for each other. They can also share those rows' units, so
that each keeps its share of the weights in its own cache, and then meet after every phase.
"""

from operator import add

from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.formats import Format
from greycells.backends.cpu.scan_arrays import Row, ScanArrays
from greycells.backends.cpu.scan_plan import ScanPlan
from greycells.backends.cpu.scan_products import Products, block_of
from greycells.backends.cpu.values import FLOAT, Pointer, Value
from greycells.backends.cpu.vector_math import compute
from greycells.graph.node import Node, ordered
from greycells.graph.program import Rows, width_classes
from greycells.graph.scheduling import Phase


def scan_kernel(code: Kernel, *, plan: ScanPlan, format: Format) -> None:
    arrays = ScanArrays(code, plan)
    by_units, phases = arrays.unit_parts > 1, plan.phases
    with code.when(code.stage == 0):
        for buffer, totals in arrays.results.items():
            if buffer.rows is Rows.TOTAL:
                for lanes in code.vectors(0, totals.columns):
                    totals[code.part][lanes] = 0.0

    # Threads that own units run one phase of one step in each stage; those that own rows, all.
    first_tick = by_units.select(code.stage // len(phases), 0)
    last_tick = by_units.select((first_tick + 1).at_most(arrays.steps), arrays.steps)
    first_rank, last_rank = (arrays.shares[code.part // arrays.unit_parts + i] for i in (0, 1))
    for top in code.range(first_rank, last_rank, arrays.chunk):
        for tick in code.range(first_tick, last_tick):
            step = arrays.steps - 1 - tick if plan.program.backward else tick
            rows = _running(arrays, top, (last_rank - top).at_most(arrays.chunk), step)
            for index, phase in enumerate(phases):
                with code.when((rows > 0) & (~by_units | (code.stage % len(phases) == index))):
                    _phase(arrays, phase, step, top, rows, format)


def _running(arrays: ScanArrays, top: Value, most: Value, step: Value) -> Value:
    """How many of a chunk's sequences reach this step. They are sorted, so those come first."""
    rows = arrays.code.variable(most)

    def last_has_ended() -> Value:
        return (rows.value > 0) & (arrays.length(top + rows.value.at_least(1) - 1) <= step)

    with arrays.code.while_(last_has_ended):
        rows.value -= 1
    return rows.value


def _phase(
    arrays: ScanArrays, phase: Phase, step: Value, top: Value, rows: Value, format: Format
) -> None:
    code, width = arrays.code, arrays.width(phase.width)
    if phase.sums:  # a sum needs a whole row, so here threads share out the rows in any case
        for i in code.range(*code.share(rows, among=arrays.unit_parts)):
            _sum_row(arrays, phase, arrays.row(top + i, step), width)
        return

    block = block_of(code, width)
    left, right = code.share(width, block, among=arrays.unit_parts)
    if not phase.products:
        for i in code.range(0, rows):
            _evaluate_row(arrays, phase, arrays.row(top + i, step), left, right, {})
        return

    products = Products(arrays, phase, step, top, rows, format)
    last = left + ((right - left - 1) & -code.target.panel).at_least(0)
    last = (block == width).select(left, last)
    for onward in code.range(left, right, block):
        # Walking back and forth starts each step on the weights that were used last.
        start = ((step & 1) == 0).select(onward, last - (onward - left))
        stop = (start + block).at_most(right)
        products.multiply(start, stop)
        for i in code.range(0, rows):
            slots = {n: products.result(n, i, start) for n in phase.nodes if n.op == "slot"}
            _evaluate_row(arrays, phase, arrays.row(top + i, step), start, stop, slots)


def _evaluate_row(
    arrays: ScanArrays,
    phase: Phase,
    row: Row,
    start: Value,
    stop: Value,
    slots: dict[Node, Pointer],
) -> None:
    shared, sources = _prepare_row(arrays, phase, row)
    outs = [arrays.address(slot, row, writing=True) for slot, _ in phase.stores]
    nodes = [node for node in phase.nodes if node.op != "product"]
    for lanes in arrays.code.vectors(start, stop, together=2):
        loaded = {node: source[lanes] for node, source in (sources | slots).items()}
        values = compute(arrays.code, nodes, shared | loaded)
        for out, (slot, node) in zip(outs, phase.stores, strict=True):
            is_total = slot.buffer.rows is Rows.TOTAL
            out[lanes] = out[lanes] + values[node] if is_total else values[node]


def _sum_row(arrays: ScanArrays, phase: Phase, row: Row, width: Value) -> None:
    code = arrays.code
    shared, sources = _prepare_row(arrays, phase, row)
    terms = [node.args[0] for _, node in phase.stores]
    totals = [code.variable(code.number(0, code.target.lanes)) for _ in terms]
    for lanes in code.vectors(0, width):
        loaded = {node: source[lanes] for node, source in sources.items()}
        values = compute(code, ordered(terms), shared | loaded)
        for total, term in zip(totals, terms, strict=True):
            total.value += lanes.only(values[term], 0.0)
    for total, (slot, _) in zip(totals, phase.stores, strict=True):
        arrays.address(slot, row, writing=True)[0] = total.value.fold(add)


def _prepare_row(
    arrays: ScanArrays, phase: Phase, row: Row
) -> tuple[dict[Node, Value], dict[Node, Pointer]]:
    """The values that all of a row's units share, and where to load the others from."""
    widths = width_classes(ordered(node for _, node in phase.stores))
    shared = [node for node in phase.nodes if widths[node] is None and node.op != "sum"]
    sources = {node: arrays.address(node.detail, row) for node in phase.nodes if node.op == "load"}
    known = {node: sources.pop(node)[0] for node in shared if node.op == "load"}
    known |= {node: arrays.width(node.detail).to(FLOAT) for node in shared if node.op == "units"}
    return compute(arrays.code, shared, known), sources
