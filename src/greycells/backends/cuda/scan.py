"""Run a program over a batch: choose the kernel, gather its arrays, and launch it."""

from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from triton import OutOfResources

from greycells.backends.cuda.launcher import Launcher, launch
from greycells.backends.cuda.parallel_scan import MOST_STEPS, UNITS, is_linear, parallel_kernel
from greycells.backends.cuda.products import matmul
from greycells.backends.cuda.rounding import tiles_in
from greycells.backends.cuda.scan_kernel import COUNTER_GAP, RING, stepping_kernel
from greycells.backends.cuda.scan_plan import FEWEST_ROWS, Chip, Plan, plans
from greycells.backends.cuda.scan_products import Weights
from greycells.backends.cuda.scan_source import Argument, ScanKernel, in_the_loop, phases_of, widest
from greycells.backends.protocol import Scan
from greycells.errors import InputError
from greycells.graph.program import Buffer, Program, Rows

FEWEST_PARALLEL_STEPS = 8

_too_large: set[Any] = set()  # the kernels that did not fit in a block's shared memory


def scan(gpu: Launcher, job: Scan) -> dict[Buffer, Tensor]:
    """Returns what was written, and the states after the last step."""
    call = _Call(gpu, job)
    if job.sequences.positions:
        gpu.run(call.run)
    for buffer, array in job.writes.items():
        gpu.settle(array, call.arrays[Argument("result", buffer)])
    written = (*job.program.written, *job.program.states)
    return {buffer: call.arrays[Argument("result", buffer)] for buffer in written}


def _choices(gpu: Launcher, job: Scan) -> Iterator[tuple[Plan, ScanKernel]]:
    program, sizes, has_tokens = job.program, job.sizes, job.tokens is not None
    if job.sequences.steps >= FEWEST_PARALLEL_STEPS and is_linear(program):
        steps = 16 if job.sequences.steps <= 32 else MOST_STEPS
        yield Plan(1, UNITS, warps=4), parallel_kernel(program, sizes, has_tokens, steps)
        return
    weights = _weights(program, sizes)
    for plan in _plans(gpu.chip, gpu.precision, job.sequences.batch, program, sizes):
        yield plan, stepping_kernel(program, sizes, has_tokens, weights, gpu.precision, plan)


@cache
def _weights(program: Program, sizes: tuple[int, ...]) -> tuple[Weights, ...]:
    found = {}
    for product in (product for phase in phases_of(program) for product in phase.products):
        for operand, matrix in in_the_loop(product):
            buffer = operand.detail.buffer
            depth = buffer.columns(sizes) // (1 if matrix.transposed else buffer.slots)
            found[matrix] = Weights(
                matrix, depth, product.detail.slots, sizes[product.detail.width]
            )
    return tuple(found.values())


@lru_cache(maxsize=1024)
def _plans(
    chip: Chip, precision: str, batch: int, program: Program, sizes: tuple[int, ...]
) -> list[Plan]:
    matrices = [(weights.depth, weights.slots) for weights in _weights(program, sizes)]
    has_sums = any(phase.sums for phase in phases_of(program))
    return list(plans(chip, precision, batch, widest(program, sizes), matrices, has_sums))


class _Call:
    """Every array that a scan reads or returns, by its role; and the launches."""

    def __init__(self, gpu: Launcher, job: Scan) -> None:
        self.gpu, self.job = gpu, job
        program, sequences = job.program, job.sequences
        self.order = gpu.longest_first(sequences)
        self.tokens = None if job.tokens is None else gpu.rows(job.tokens)
        plan, kernel = next(_choices(gpu, job))
        wanted = [a for a in kernel.arguments if a.role in ("given", "table", "weights")]
        self.arrays = {argument: self._read(argument) for argument in wanted}
        for buffer in (*program.written, *program.states):
            columns = buffer.columns(job.sizes)
            if buffer in job.writes:
                result = gpu.rows(job.writes[buffer])
            elif buffer.rows is Rows.TOTAL:
                groups = tiles_in(sequences.batch, min(plan.rows, FEWEST_ROWS))  # under any plan
                result = gpu.filled(0.0, groups, columns)
            else:
                rows = sequences.batch if buffer.rows is Rows.STATE else sequences.positions
                result = gpu.new(rows, columns)
            self.arrays[Argument("result", buffer)] = result
        for state in program.states:
            self._keep_apart(state)

    def _read(self, argument: Argument) -> Tensor:
        gpu, job, (role, of) = self.gpu, self.job, argument
        if role == "given":
            return gpu.rows(job.reads[of])
        if role == "weights":
            return gpu.rows(job.matrices[of].T)
        if of in job.tables:
            return gpu.rows(job.tables[of])
        inputs = next(array for buffer, array in job.reads.items() if buffer.rows is Rows.INPUT)
        return matmul(gpu, inputs, job.matrices[of])

    def _keep_apart(self, state: Buffer) -> None:
        """A sequence with no steps keeps its state; and none may overwrite one still to be read."""
        gpu, given = self.gpu, Argument("given", state)
        initial, final = self.arrays.get(given), self.arrays[Argument("result", state)]
        if self.job.sequences.has_empty:
            gpu.run(final.copy_, gpu.tensor(self.job.reads[state]))
        if initial is not None and initial.data_ptr() == final.data_ptr():
            self.arrays[given] = gpu.copied(initial)

    def run(self) -> None:
        """Only the compiler knows how much shared memory a kernel needs, so try the best first."""
        for plan, kernel in _choices(self.gpu, self.job):
            if kernel.function in _too_large:
                continue
            try:
                return self._launch(plan, kernel)
            except OutOfResources:
                _too_large.add(kernel.function)
        raise InputError(
            "This cell has more linears than a GPU's shared memory can hold. Use the cpu."
        )

    def _launch(self, plan: Plan, kernel: ScanKernel) -> None:
        gpu, sequences = self.gpu, self.job.sequences
        groups = tiles_in(sequences.batch, plan.rows)
        arrivals = None
        if kernel.meets:
            arrivals = torch.zeros(groups * COUNTER_GAP, dtype=torch.int64, device=gpu.device)
        tensors = [self._tensor(argument, plan) for argument in kernel.arguments]
        arrays: list[Any] = [self.order, self.tokens, arrivals]
        arrays += [part for tensor in tensors for part in (tensor, tensor.stride(0))]
        start = partial(
            launch, kernel.function, groups * kernel.tiles, sequences.batch, sequences.stride
        )
        options = {
            "num_warps": plan.warps,
            "num_stages": 1,
            "launch_cooperative_grid": kernel.meets,
        }
        if plan.whole:
            return start(0, 0, *arrays, **options)

        def every_step() -> None:
            for step in self.job.program.in_order(sequences.steps):
                for stage in range(kernel.stages):
                    start(step, stage, *arrays, **options)

        # PyTorch hands out the same addresses from one batch to the next, so graphs are used again.
        addresses = [a.data_ptr() if isinstance(a, Tensor) else a for a in arrays]
        shape = sequences.batch, sequences.stride, sequences.steps
        return gpu.graphs.run((kernel.function, *shape, *addresses), every_step)

    def _tensor(self, argument: Argument, plan: Plan) -> Tensor:
        if argument.role == "ring":
            return self.gpu.new(
                RING * self.job.sequences.batch, argument.of.columns(self.job.sizes)
            )
        if argument.role == "weights" and self.gpu.precision == "bfloat16" and not plan.resident:
            return self.arrays[argument].bfloat16()  # half as much to read at every step
        return self.arrays[argument]
