"""Run a program over a batch: choose the kernel, gather its arrays, and launch it."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from triton import OutOfResources

from greycells.backends.cuda.kernels import TILE, round_to_tf32
from greycells.backends.cuda.launcher import Launcher, launch
from greycells.backends.cuda.parallel_scan import MOST_STEPS, UNITS, is_linear, parallel_kernel
from greycells.backends.cuda.products import matmul, multiply
from greycells.backends.cuda.register_scan import register_kernel
from greycells.backends.cuda.rounding import tiles_in
from greycells.backends.cuda.scan_kernel import (
    AFTER_STEPS,
    BEFORE_STEPS,
    COUNTER_GAP,
    RING,
    stepping_kernel,
)
from greycells.backends.cuda.scan_source import (
    Argument,
    Matrices,
    ScanKernel,
    loop_matrices,
    phases_of,
    widest,
)
from greycells.backends.cuda.tiling import FEWEST_ROWS, Chip, Tiling, tilings
from greycells.backends.protocol import Scan
from greycells.errors import InputError
from greycells.graph.program import Buffer, Program, Rows

FEWEST_PARALLEL_STEPS = 8
_SIDES = ("operand", "product")  # of a product that cuBLAS takes

_refused: set[tuple[Any, ...]] = set()  # each a device, a kernel, and its number of blocks


def scan(gpu: Launcher, job: Scan) -> dict[Buffer, Tensor]:
    """Returns what was written, and the states after the last step."""
    call = _Call(gpu, job)
    gpu.run(call.run)
    for buffer, array in job.writes.items():
        gpu.write_back(array, call.arrays[Argument("result", buffer)])
    written = (*job.program.written, *job.program.states)
    return {buffer: call.arrays[Argument("result", buffer)] for buffer in written}


def _choices(gpu: Launcher, job: Scan) -> Iterator[tuple[Tiling, ScanKernel]]:
    program, sizes, has_tokens = job.program, job.sizes, job.tokens is not None
    if job.sequences.steps >= FEWEST_PARALLEL_STEPS and is_linear(program):
        steps = 16 if job.sequences.steps <= 32 else MOST_STEPS
        yield Tiling(1, UNITS, warps=4), parallel_kernel(program, sizes, has_tokens, steps)
        return
    for tiling in _tilings(gpu.chip, gpu.precision, job.sequences.batch, program, sizes):
        if tiling.in_registers:
            yield tiling, register_kernel(program, sizes, has_tokens, tiling)
        else:
            yield tiling, stepping_kernel(program, sizes, has_tokens, gpu.precision, tiling)


@lru_cache(maxsize=1024)
def _tilings(
    chip: Chip, precision: str, batch: int, program: Program, sizes: tuple[int, ...]
) -> list[Tiling]:
    matrices = loop_matrices(program, sizes)
    has_sums = any(phase.sums for phase in phases_of(program))
    return list(tilings(chip, precision, batch, widest(program, sizes), matrices, has_sums))


class _Call:
    """Every array that a scan reads or returns, by its role; and the launches."""

    def __init__(self, gpu: Launcher, job: Scan) -> None:
        self.gpu, self.job = gpu, job
        program, sequences = job.program, job.sequences
        self.order = gpu.longest_first(sequences)
        self.tokens = None if job.tokens is None else gpu.rows(job.tokens)
        tiling, kernel = next(_choices(gpu, job))
        self.weights = {weights.matrix: weights for weights in loop_matrices(program, job.sizes)}
        wanted = [argument for argument in kernel.arguments if argument.role in ("given", "table")]
        wanted += [Argument("weights", matrix) for matrix in self.weights]
        self.arrays = {argument: self._read(argument) for argument in wanted}
        for buffer in (*program.written, *program.states):
            columns = buffer.columns(job.sizes)
            if buffer in job.writes:
                result = gpu.rows(job.writes[buffer])
            elif buffer.rows is Rows.TOTAL:
                fewest = min(tiling.rows, FEWEST_ROWS)  # under any tiling that may be tried
                groups = tiles_in(sequences.batch, fewest)
                result = gpu.filled(0.0, groups, columns)
            else:
                rows = sequences.batch if buffer.rows is Rows.STATE else sequences.positions
                result = gpu.new(rows, columns)
            self.arrays[Argument("result", buffer)] = result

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

    def run(self) -> None:
        """Try each tiling, the best first.

        Only the compiler knows how much shared memory a kernel needs, and only the driver how many
        blocks can run at once, since it may grant just a part of the GPU.
        """
        for tiling, kernel in _choices(self.gpu, self.job):
            groups = tiles_in(self.job.sequences.batch, tiling.rows)
            attempt = self.gpu.device, kernel.function, groups if kernel.has_barriers else 0
            if attempt in _refused:
                continue
            try:
                return self._launch(tiling, kernel, groups)
            except (OutOfResources, RuntimeError) as error:
                if not (isinstance(error, OutOfResources) or "cooperative launch" in str(error)):
                    raise
                _refused.add(attempt)
        raise InputError("This cell is too large for the GPU's kernels. Use the cpu.")

    def _launch(self, tiling: Tiling, kernel: ScanKernel, groups: int) -> None:
        gpu, sequences = self.gpu, self.job.sequences
        arrivals = None
        if kernel.has_barriers:
            arrivals = torch.zeros(groups * COUNTER_GAP, dtype=torch.int64, device=gpu.device)
        tensors = {argument: self._tensor(argument, tiling) for argument in kernel.arguments}
        arrays: list[Any] = [self.order, self.tokens, arrivals]
        arrays += [part for tensor in tensors.values() for part in (tensor, tensor.stride(0))]
        start = partial(
            launch, kernel.function, groups * kernel.tiles, sequences.batch, sequences.stride
        )
        options = {
            "num_warps": tiling.warps,
            "num_stages": 1,
            "launch_cooperative_grid": kernel.has_barriers,
        }
        if tiling.whole:
            return start(0, 0, *arrays, **options)

        weights = {m: self._stacked(m) for products in kernel.launches for m in products}

        def every_step() -> None:
            start(0, BEFORE_STEPS, *arrays, **options)
            for step in self.job.program.in_order(sequences.steps):
                for stage, products in enumerate(kernel.launches):
                    start(step, stage, *arrays, **options)
                    for matrices in products:
                        operand, out = (tensors[Argument(role, matrices)] for role in _SIDES)
                        multiply(operand, weights[matrices], None, out, gpu.precision)
            start(0, AFTER_STEPS, *arrays, **options)

        # PyTorch hands out the same addresses from one batch to the next, so graphs are used again.
        addresses = [
            a.data_ptr() if isinstance(a, Tensor) else a for a in (*arrays, *weights.values())
        ]
        shape = sequences.batch, sequences.stride, sequences.steps
        return gpu.graphs.run((kernel.function, *shape, *addresses), every_step)

    def _tensor(self, argument: Argument, tiling: Tiling) -> Tensor:
        gpu, batch, (role, of) = self.gpu, self.job.sequences.batch, argument
        if role == "ring":
            # Triton loads several floats at once only from rows that are a multiple of 16 apart.
            return gpu.new(RING * batch, 16 * tiles_in(of.columns(self.job.sizes), 16))
        if role == "operand":
            return gpu.new(batch, self.weights[of[0]].depth)
        if role == "product":
            return gpu.new(batch, sum(self.weights[m].slots * self.weights[m].width for m in of))
        if role == "weights" and not (tiling.resident or tiling.in_registers):
            return self._rounded(self.arrays[argument])
        return self.arrays[argument]

    def _stacked(self, matrices: Matrices) -> Tensor:
        parts = [self.arrays[Argument("weights", matrix)] for matrix in matrices]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).t()

    def _rounded(self, weights: Tensor) -> Tensor:
        """Weights that are read at every step are rounded once, beforehand."""
        if self.gpu.precision != "tf32":
            return weights.bfloat16() if self.gpu.precision == "bfloat16" else weights
        rounded, count = torch.empty_like(weights), weights.numel()
        launch(round_to_tf32, tiles_in(count, TILE), weights, rounded, count, TILE)
        return rounded
