"""The backend's operations, each as a kernel or a few calls of PyTorch."""

from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from greycells.backends.cuda import elementwise, kernels
from greycells.backends.cuda.device_array import DeviceArray, upload
from greycells.backends.cuda.kernels import TILE, tile_for
from greycells.backends.cuda.launcher import Launcher, launch
from greycells.backends.cuda.products import matmul
from greycells.backends.cuda.rounding import tiles_in
from greycells.backends.cuda.scan import scan
from greycells.backends.protocol import (
    Array,
    HeadScan,
    Indices,
    Packed,
    RuntimeScalar,
    Sampling,
    Scan,
)
from greycells.errors import InputError
from greycells.graph.formula import Formula
from greycells.graph.program import Buffer


class CudaBackend(Launcher):
    dtype: type[np.floating] = np.float32
    threads = 1

    def empty(self, *shape: int) -> Array:
        return _array(self.new(*shape))

    def full(self, value: float, *shape: int) -> Array:
        return _array(self.filled(value, *shape))

    def asarray(self, values: Array) -> Array:
        if isinstance(values, np.ndarray):
            return _array(upload(values, self.device, np.float32))
        return values

    def pack(self, matrix: Array, slots: int = 1) -> Packed:
        """Each column is contiguous, which is how tensor cores read it."""
        return _array(self.copied(self.tensor(matrix).t()).t())

    def matmul(
        self, left: Array, right: Array | Packed, add: Array | None = None, out: Array | None = None
    ) -> Array:
        result = matmul(self, left, right, add, out)
        return _array(result) if out is None else out

    def scan(self, job: Scan) -> dict[Buffer, Array]:
        results = {buffer: _array(tensor) for buffer, tensor in scan(self, job).items()}
        return results | dict(job.writes)

    def scan_heads(self, job: HeadScan, saving: bool = False) -> NoReturn:
        raise InputError(
            "A GPU cannot yet run a cell with heads, matrices, slices, concat, p.conv, sums or "
            "values of size 1 among wider ones. Use device='cpu'."
        )

    def apply(self, formula: Formula, *arguments: Any, rows: Indices | None = None) -> None:
        elementwise.apply(self, formula, arguments, rows)

    def take_rows(self, source: Array, rows: Indices) -> Array:
        table, out = self.rows(source), self.new(len(rows), source.shape[1])
        self._over(out, kernels.take_rows, table, table.stride(0), self.rows(rows), out)
        return _array(out)

    def add_rows(self, out: Array, source: Array, rows: Indices | None = None) -> None:
        if rows is not None:
            return self._add_runs(out, rows, source, None, None)
        sums, values = self.tensor(out), self.tensor(source)
        self.run(lambda: sums[0].add_(values.sum(0)))
        return self.write_back(out, sums)

    def add_scaled_rows(
        self, out: Array, rows: Indices, source: Array, source_rows: Indices, scales: Array
    ) -> None:
        self._add_runs(out, rows, source, self.rows(source_rows), self.rows(scales))

    def _add_runs(
        self,
        out: Array,
        rows: Indices,
        source: Array,
        source_rows: Tensor | None,
        scales: Tensor | None,
    ) -> None:
        """Sorted, because atomic additions would round differently from one run to the next."""
        sums, values, unsorted = self.rows(out), self.rows(source), self.rows(rows)
        count, columns = len(rows), out.shape[1]
        across = tile_for(columns, 128)[1]

        def add() -> None:
            targets, order = unsorted.sort(stable=True)
            starts = None
            if len(sums) <= count:
                every = torch.arange(len(sums), dtype=targets.dtype, device=self.device)
                starts = torch.searchsorted(targets, every)
            launch(
                kernels.add_runs,
                min(len(sums), count) * tiles_in(columns, across),
                *(sums, sums.stride(0), values, values.stride(0), targets, order, starts),
                *(source_rows, scales, count, columns, 32, across),
            )

        self.run(add)
        self.write_back(out, sums)

    def dot_rows(self, left: Array, left_rows: Indices, right: Array, right_rows: Indices) -> Array:
        a, b, out = self.rows(left), self.rows(right), self.new(len(left_rows))
        down, across = tile_for(a.shape[1])
        self.run(
            launch,
            kernels.dot_rows,
            tiles_in(len(out), down),
            *(a, a.stride(0), self.rows(left_rows), b, b.stride(0), self.rows(right_rows)),
            *(out, len(out), a.shape[1], down, across),
        )
        return _array(out)

    def sum_of_squares(self, values: Array) -> float:
        return float(torch.linalg.vector_norm(self.tensor(values))) ** 2

    def dropout(
        self, values: Array, rate: float, seed: RuntimeScalar, salt: int, first_row: int = 0
    ) -> Array:
        source, out, number = self.rows(values), self.new(*values.shape), self.number(seed)
        scale = 1 / (1 - float(rate)) if rate < 1 else 0.0
        randomness = float(rate), scale, number, isinstance(number, Tensor), salt, int(first_row)
        self._over(out, kernels.dropout, source, source.stride(0), out, *randomness)
        return _array(out)

    def softmax(self, logits: Array, logarithms: bool) -> None:
        values, function = self.tensor(logits), torch.log_softmax if logarithms else torch.softmax
        self.run(lambda: values.copy_(function(values, 1)))
        self.write_back(logits, values)

    def cross_entropy(
        self, logits: Array, targets: Indices, scale: float | None = None, smoothing: float = 0.0
    ) -> Array:
        values, losses = self.rows(logits), self.new(len(targets))
        down, across = tile_for(values.shape[1], TILE)
        self.run(
            launch,
            kernels.cross_entropy,
            tiles_in(len(values), down),
            *(values, values.stride(0), self.rows(targets), losses),
            *(
                None if scale is None else float(scale),
                float(smoothing),
                *values.shape,
                down,
                across,
            ),
        )
        if scale is not None:
            self.write_back(logits, values)
        return _array(losses)

    def draw(self, logits: Array, sampling: Sampling, seeds: Indices, out: Indices) -> None:
        counters, tokens, noise = self.rows(seeds), self.rows(out), self.new(*logits.shape)
        self._over(noise, kernels.uniform, counters, noise)
        self.run(_draw, self.tensor(logits), noise, sampling, counters, tokens)
        self.write_back(seeds, counters)
        self.write_back(out, tokens)

    def _over(self, matrix: Tensor, kernel: Any, *arguments: Any) -> None:
        """Run a kernel with a block for each tile of a matrix."""
        rows, columns = matrix.shape
        down, across = tile_for(columns)
        blocks = tiles_in(rows, down) * tiles_in(columns, across)
        self.run(launch, kernel, blocks, *arguments, rows, columns, down, across)


def _array(tensor: Tensor) -> Any:
    """Typed as anything, because it stands in for a NumPy array."""
    return DeviceArray(tensor)


def _draw(logits: Tensor, noise: Tensor, sampling: Sampling, seeds: Tensor, out: Tensor) -> None:
    if sampling.temperature > 0:
        weights = ((logits - logits.amax(1, keepdim=True)) / max(sampling.temperature, 1e-30)).exp()
        ranked = weights.sort(descending=True).values[:, : sampling.top_k or None]
        mass = ranked.double().cumsum(1)
        least = ranked.gather(1, (mass < sampling.top_p * mass[:, -1:]).sum(1, keepdim=True))
        logits = weights.masked_fill(weights < least, 0) / -noise.log()
    out[0] = logits.argmax(1)
    out.scatter_(0, (1 + seeds % (len(out) - 1)).long()[None], out[:1].clone())
    seeds += 1
