"""Run a program over a batch: choose how threads split the work, and hand the kernel its arrays."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.matmul import matmul
from greycells.backends.cpu.packing import NARROW
from greycells.backends.cpu.scan_kernel import scan_kernel
from greycells.backends.cpu.scan_plan import MOST_ROWS, ScanPlan, terms
from greycells.backends.cpu.scan_products import scratch_floats
from greycells.backends.cpu.tiles import panel_function
from greycells.backends.protocol import Array, Scan
from greycells.graph.program import Buffer, Program, Rows

CACHED_WEIGHTS = 160 * 1024  # words that stay in a core's L2 beside the rows that stream through
BARRIER = 400  # cycles that each further thread adds to a barrier
_NO_TOKENS = np.empty(0, np.int32)
_plan = cache(ScanPlan)


class Strategy(NamedTuple):
    """Each thread takes one share of the rows, and of those one share of the units."""

    row_parts: int
    unit_parts: int
    hoisted: bool  # whether the input's products are done ahead of the time loop


class _Sized:
    """What follows from a program and its widths, whatever the batch."""

    def __init__(self, program: Program, sizes: tuple[int, ...]) -> None:
        self.plan = plan = _plan(program)
        self.sizes = np.array(sizes, np.int64)
        self.results = [(buffer, buffer.columns(sizes)) for buffer in plan.results]
        self.scratch, self.scratch_per_row = scratch_floats(plan, sizes)
        self.planes = len(plan.temporaries) + 2 * len(program.states)
        widest = max((b.columns(sizes) for b in (*plan.temporaries, *program.states)), default=1)
        self.plane_width = (widest + 15 & -16) | 16  # an odd number of cache lines

        weights = {
            matrix: factor.buffer.columns(sizes)
            * product.detail.slots
            * sizes[product.detail.width]
            for product in plan.products
            for matrix, factor in terms(product)
        }
        self.input_weights = sum(weights[matrix] for matrix in plan.input_matrices)
        self.state_weights = sum(weights.values()) - self.input_weights
        self.operations = sum(len(p.nodes) * (sizes[p.width] + 16) for p in plan.phases)
        self.rows_at_once = MOST_ROWS
        if not self.state_weights:  # rows then share little, and their states compete for the cache
            fitting = CACHED_WEIGHTS // 2 // (self.planes * self.plane_width + 1)
            self.rows_at_once = max(1, min(MOST_ROWS, fitting))
        self.product_width = max((sizes[p.detail.width] for p in plan.products), default=0)


_sized = lru_cache(maxsize=256)(_Sized)


def scan(cpu: Launcher, job: Scan) -> dict[Buffer, Array]:
    sized, sequences = _sized(job.program, job.sizes), job.sequences
    plan, batch = sized.plan, sequences.batch
    row_parts, unit_parts, hoisted = strategy(cpu, sized, job)
    parts = row_parts * unit_parts

    matrices = []
    for matrix in plan.matrices:
        if matrix in job.tables:
            matrices.append(job.tables[matrix])
        elif hoisted and matrix in plan.input_matrices:
            inputs = job.reads[plan.input_matrices[matrix]]
            matrices.append(matmul(cpu, inputs, job.matrices[matrix], None, None))
        else:
            matrices.append(job.matrices[matrix].data)

    rows = {Rows.POSITION: sequences.positions, Rows.STATE: batch, Rows.TOTAL: parts}
    results = {
        buffer: job.writes[buffer] if buffer in job.writes else _spread(cpu, rows[buffer.rows], n)
        for buffer, n in sized.results
    }
    if sequences.has_empty:
        for state in job.program.states:
            results[state][...] = job.reads[state]

    shares, most_rows = sequences.shares(row_parts)
    chunk = -(-most_rows // -(-most_rows // sized.rows_at_once)) if batch else 1
    cpu.launch(
        cpu.function(scan_kernel, plan=plan, format=cpu.format),
        parts,
        *(panel_function(cpu.target, cpu.format), sequences.steps, sequences.stride),
        *(unit_parts, chunk, sized.sizes, sequences.longest_first, shares),
        _NO_TOKENS if job.tokens is None else job.tokens,
        cpu.empty(parts, max(1024, sized.scratch + chunk * sized.scratch_per_row)),
        cpu.empty(sized.planes, batch, sized.plane_width),
        *[job.reads[buffer] for buffer in plan.reads],
        *results.values(),
        *matrices,
        stages=max(1, sequences.steps * len(plan.phases)) if unit_parts > 1 else 1,
    )
    return results


def _spread(cpu: Launcher, rows: int, columns: int) -> Array:
    """Rows a power of two apart would all fall into the same few sets of the cache."""
    return cpu.empty(rows, columns) if columns % 128 else cpu.empty(rows, columns + 16)[:, :columns]


def strategy(cpu: Launcher, sized: _Sized, job: Scan) -> Strategy:
    batch, positions = job.sequences.batch, job.sequences.positions
    state_weights = sized.state_weights // cpu.format.per_word
    weights = state_weights + (0 if job.tables else sized.input_weights // cpu.format.per_word)
    products = weights if batch == 1 else weights / 2  # one row is bound by loading the weights
    parts = cpu.parts(positions * (products + 2 * sized.operations) / cpu.lanes)

    # Owning units costs a barrier after every phase, and rows that cross between cores. It pays
    # when there are too few rows to go round, or to repay each thread for reading every weight.
    blocks = -(-sized.product_width // cpu.panel) if sized.product_width > NARROW else 1
    by_units = (
        min(parts, blocks) > 1
        and batch < parts * _rows_to_repay(state_weights)
        and batch * state_weights >= 48 * 1024
    )

    def cycles(split: tuple[int, int]) -> float:
        """Of a step. Fetching a block of weights costs about as much as two rows."""
        own_rows, own_blocks = -(-batch // split[0]), -(-blocks // split[1])
        own_weights = state_weights * own_blocks // blocks
        work = own_weights * (max(own_rows, _rows_to_repay(own_weights)) + 2) / (2 * cpu.lanes)
        barriers = len(sized.plan.phases) * (split[1] > 1)
        return work + barriers * BARRIER * (split[0] * split[1] - 2)

    row_parts, unit_parts = min(parts, batch or 1), 1
    if by_units:
        counts = range(min(parts, blocks), 1, -1)
        splits = [(rows, n) for n in counts for rows in range(min(batch, parts // n), 0, -1)]
        row_parts, unit_parts = min(splits + [(row_parts, 1)] * (parts > 2), key=cycles)

    # The input's products join the time loop, and so never go to memory, on the same terms.
    own_rows, own_weights = batch // row_parts, weights // unit_parts
    hoisted = (
        own_rows < max(4, _rows_to_repay(own_weights))
        and positions > batch
        and positions * sized.input_weights > 256 * 1024  # or it is not worth a call
    )
    return Strategy(row_parts, unit_parts, hoisted)


def _rows_to_repay(weights: int) -> int:
    """How many rows hide the time that so many weights take to come from L2, L3 or memory."""
    return 1 if weights <= CACHED_WEIGHTS else 12 if weights <= 16 * CACHED_WEIGHTS else 48
