"""The backend's operations, each as a kernel and an estimate of the cycles that it takes."""

from typing import Any

import numpy as np

from greycells.backends.arrays import fill
from greycells.backends.cpu import elementwise, softmax
from greycells.backends.cpu.formats import FORMATS
from greycells.backends.cpu.head_scan import Checkpoints, scan_heads
from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.matmul import matmul
from greycells.backends.cpu.packing import Panels, pack
from greycells.backends.cpu.scan import scan
from greycells.backends.cpu.target import Target
from greycells.backends.protocol import Array, HeadScan, Indices, RuntimeScalar, Sampling, Scan
from greycells.graph.formula import Formula
from greycells.graph.program import Buffer

_NO_ROWS = np.empty(0, np.int32)


class CpuBackend(Launcher):
    dtype: type[np.floating] = np.float32

    def __init__(self, target: Target, precision: str, threads: int | None) -> None:
        super().__init__(target, FORMATS[precision], threads)
        self.precision = precision

    def full(self, value: float, *shape: int) -> Array:
        array = self.empty(*shape)
        if array.size < 16_384 and not self.is_recording:  # quicker than starting a kernel
            array.fill(value)
        else:
            self.apply(fill, array.reshape(-1), value)
        return array

    def asarray(self, values: Array) -> Array:
        return np.asarray(values)

    def pack(self, matrix: Array, slots: int = 1) -> Panels:
        return pack(self, matrix, slots)

    def matmul(
        self, left: Array, right: Array | Panels, add: Array | None = None, out: Array | None = None
    ) -> Array:
        return matmul(self, left, right, add, out)

    def scan(self, job: Scan) -> dict[Buffer, Array]:
        return scan(self, job)

    def scan_heads(self, job: HeadScan, saving: bool = False) -> Checkpoints:
        return scan_heads(self, job, saving)

    def apply(self, formula: Formula, *arguments: Any, rows: Indices | None = None) -> None:
        kernel = self.function(elementwise.apply_formula, formula=formula, chosen=rows is not None)
        values = [
            float(value) if is_number and type(value) is not RuntimeScalar else value
            for value, is_number in zip(arguments, formula.numbers, strict=True)
        ]
        size = arguments[0].size if rows is None else len(rows) * arguments[0].shape[1]
        self.launch(
            kernel, self.parts(size * len(values) / 4), _NO_ROWS if rows is None else rows, *values
        )

    def take_rows(self, source: Array, rows: Indices) -> Array:
        out = self.empty(len(rows), source.shape[1])
        self.launch(
            self.function(elementwise.take_rows), self.parts(out.size / 2), source, rows, out
        )
        return out

    def add_rows(self, out: Array, source: Array, rows: Indices | None = None) -> None:
        kernel, parts = self.function(elementwise.add_rows), self.parts(source.size / 2)
        self.launch(kernel, parts, out, source, _NO_ROWS if rows is None else rows)

    def add_scaled_rows(
        self, out: Array, rows: Indices, source: Array, source_rows: Indices, scales: Array
    ) -> None:
        kernel = self.function(elementwise.add_scaled_rows)
        parts = self.parts(len(rows) * out.shape[1] / 4)
        self.launch(kernel, parts, out, rows, source, source_rows, scales)

    def dot_rows(self, left: Array, left_rows: Indices, right: Array, right_rows: Indices) -> Array:
        out, kernel = self.empty(len(left_rows)), self.function(elementwise.dot_rows)
        self.launch(
            kernel,
            self.parts(len(out) * left.shape[1] / 4),
            left,
            left_rows,
            right,
            right_rows,
            out,
        )
        return out

    def sum_of_squares(self, values: Array) -> float:
        sums = self.empty(self.parts(values.size / 4))
        self.launch(self.function(elementwise.sum_of_squares), len(sums), values, sums)
        return sum(sums.tolist())

    def dropout(
        self, values: Array, rate: float, seed: RuntimeScalar, salt: int, first_row: int = 0
    ) -> Array:
        out, kernel = self.empty(*values.shape), self.function(elementwise.dropout)
        self.launch(kernel, self.parts(out.size), values, out, float(rate), seed, salt, first_row)
        return out

    def cross_entropy(
        self, logits: Array, targets: Indices, scale: float | None = None, smoothing: float = 0.0
    ) -> Array:
        losses = self.empty(len(targets))
        kernel = self.function(softmax.cross_entropy, gradient=scale is not None)
        numbers = float(scale or 0), float(smoothing)
        self.launch(kernel, self.parts(2 * logits.size), logits, targets, losses, *numbers)
        return losses

    def softmax(self, logits: Array, logarithms: bool) -> None:
        kernel = self.function(softmax.softmax, logarithms=logarithms)
        self.launch(kernel, self.parts(2 * logits.size), logits)

    def draw(self, logits: Array, sampling: Sampling, seeds: Indices, out: Indices) -> None:
        temperature = min(max(float(sampling.temperature), 1e-30), 1e30)
        self.launch(
            self.function(softmax.draw),
            min(len(logits), self.parts(4 * logits.size)),
            *(logits, seeds, out, 1 / temperature if sampling.temperature else 0.0),
            *(int(sampling.top_k), float(sampling.top_p)),
        )
