"""Run a program over a batch: choose how threads split the work, and hand the kernel its arrays."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.matmul import matmul
from greycells.backends.cpu.packing import NARROW
from greycells.backends.cpu.scan_kernel import MOST_ROWS, Plan, scan_kernel
from greycells.backends.cpu.tiles import panel_function
from greycells.backends.protocol import Array, Scan
from greycells.graph.program import Buffer, Program, Rows

TUNE = {"units": None, "hoist": None, "chunk": None, "far": None, "slab": None}
CACHED_WEIGHTS = 160 * 1024  # floats that stay in a core's L2 beside the rows that stream through
_NO_TOKENS = np.empty(0, np.int32)


@dataclass(frozen=True)
class _Sizes:
    """What follows from a program and its widths, whatever the batch."""

    plan: Plan
    widths: Array
    columns: list[int]  # of each result
    input_weights: int
    state_weights: int
    elementwise: int  # operations for one position
    product_width: int  # of the narrowest product
    scratch_per_row: int
    plane_width: int


@cache
def _plan(program: Program) -> Plan:
    return Plan(program)


@lru_cache(maxsize=256)
def _sizes(program: Program, widths: tuple[int, ...]) -> _Sizes:
    plan = _plan(program)
    depths, weights = {}, {}
    for product in plan.products:
        for matrix, arg in zip(product.detail.matrices, product.args, strict=True):
            depths[matrix] = arg.detail.buffer.columns(widths)
            weights[matrix] = depths[matrix] * product.detail.slots * widths[product.detail.width]
    input_weights = sum(weights[matrix] for matrix in plan.input_matrices)
    tile = NARROW * sum(product.detail.slots for product in plan.products)
    planes = (*plan.temporaries, *program.states)
    return _Sizes(
        plan=plan,
        widths=np.array(widths, np.int64),
        columns=[buffer.columns(widths) for buffer in plan.results],
        input_weights=input_weights,
        state_weights=sum(weights.values()) - input_weights,
        elementwise=sum(len(phase.nodes) * (widths[phase.width] + 16) for phase in plan.phases),
        product_width=min((widths[p.detail.width] for p in plan.products), default=0),
        scratch_per_row=tile + 32 + sum(depth // 2 + 16 for depth in depths.values()),
        plane_width=-(-max(buffer.columns(widths) for buffer in planes) // 16) * 16 | 16,
    )


def scan(cpu: Launcher, job: Scan) -> dict[Buffer, Array]:
    sizes, sequences = _sizes(job.program, job.sizes), job.sequences
    plan, batch = sizes.plan, sequences.batch
    parts, by_units, hoist = _strategy(cpu, sizes, job)

    matrices = [job.tables.get(matrix) for matrix in plan.matrices]
    for place, matrix in enumerate(plan.matrices):
        if matrices[place] is None:
            panels = job.matrices[matrix]
            if hoist and matrix in plan.input_matrices:
                inputs = job.reads[plan.input_matrices[matrix]]
                matrices[place] = matmul(cpu, inputs, panels, None, None)
            else:
                matrices[place] = panels.data

    rows = {Rows.POSITION: sequences.positions, Rows.STATE: batch, Rows.TOTAL: parts}
    results = {
        buffer: job.writes[buffer] if buffer in job.writes else _matrix(cpu, rows[buffer.rows], columns)
        for buffer, columns in zip(plan.results, sizes.columns, strict=True)
    }
    if sequences.has_empty:
        for state in job.program.states:
            results[state][...] = job.reads[state]
    if not batch:
        return {buffer: np.zeros_like(array) for buffer, array in results.items()}

    own_rows = batch if by_units else -(-batch // parts)
    chunk = -(-own_rows // -(-own_rows // MOST_ROWS))
    if sequences.positions < batch * sequences.steps:
        chunk = min(batch, MOST_ROWS)  # a thread with short rows has more of them
    lists = 2 * MOST_ROWS * (1 + len(matrices))
    cpu.launch(
        cpu.function(scan_kernel, plan=plan, bfloat16=cpu.bfloat16),
        parts,
        *(panel_function(cpu.target, cpu.bfloat16), sequences.steps, sequences.stride),
        *(by_units, chunk, sizes.widths, sequences.longest_first, sequences.shares(parts)),
        _NO_TOKENS if job.tokens is None else job.tokens,
        cpu.empty(parts, lists + chunk * sizes.scratch_per_row + 15 & -16),
        cpu.empty(parts, 4 * MOST_ROWS * (len(plan.nodes) + len(job.program.stores))),
        cpu.empty(len(plan.temporaries) + 2 * len(job.program.states), batch, sizes.plane_width),
        *[job.reads[buffer] for buffer in plan.reads],
        *results.values(),
        *matrices,
        stages=max(1, sequences.steps * len(plan.phases)) if by_units else 1,
    )
    return results


def _matrix(cpu: Launcher, rows: int, columns: int) -> Array:
    """Rows a power of two apart would all fall into the same few sets of the cache."""
    return cpu.empty(rows, columns) if columns % 128 else cpu.empty(rows, columns + 16)[:, :columns]


def _strategy(cpu: Launcher, sizes: _Sizes, job: Scan) -> tuple[int, bool, bool]:
    """How many threads; whether they own units and not rows; whether to multiply the input first."""
    batch, positions = job.sequences.batch, job.sequences.positions
    weights = sizes.state_weights + (0 if job.tables else sizes.input_weights)
    parts = cpu.parts(
        positions * (weights / (1 if batch < 4 else 2) + 2 * sizes.elementwise) / cpu.lanes
    )
    blocks = -(-sizes.product_width // cpu.panel) if sizes.product_width > NARROW else 1
    by_units = (
        parts > 1
        and blocks > 1
        and (
            sizes.state_weights > CACHED_WEIGHTS
            and batch < 64 * parts
            or batch < parts
            and sizes.state_weights * batch >= 48 * 1024
        )
    )
    if TUNE["units"] is not None:
        by_units = TUNE["units"]
    parts = min(parts, blocks if by_units else max(batch, 1))
    own_rows = batch if by_units else batch // parts
    own_weights = weights // parts if by_units else weights
    hoist = positions > batch and own_rows < (4 if own_weights <= CACHED_WEIGHTS else 32)
    if TUNE["hoist"] is not None:
        hoist = TUNE["hoist"]
    return parts, by_units, hoist
