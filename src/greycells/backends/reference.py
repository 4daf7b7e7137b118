"""Every backend operation in plain float64 NumPy: what the kernels must agree with."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from greycells.backends.protocol import (
    Array,
    HeadScan,
    Indices,
    Packed,
    RuntimeScalar,
    Sampling,
    Scan,
)
from greycells.backends.randomness import random_bits
from greycells.graph.evaluation import evaluate
from greycells.graph.formula import Formula
from greycells.graph.heads import program as heads
from greycells.graph.node import ordered
from greycells.graph.program import Buffer, Rows, Slot


class ReferenceBackend:
    dtype: type[np.floating] = np.float64
    precision = "float64"
    threads = 1

    def empty(self, *shape: int) -> Array:
        return np.full(shape, np.nan)

    def full(self, value: float, *shape: int) -> Array:
        return np.full(shape, float(value))

    def asarray(self, values: Array) -> Array:
        return np.asarray(values)

    def pack(self, matrix: Array, slots: int = 1) -> Packed:
        return matrix.copy()

    def matmul(
        self, left: Array, right: Array, add: Array | None = None, out: Array | None = None
    ) -> Array:
        return np.add(left @ right, 0.0 if add is None else add, out=out)

    def scan(self, scan: Scan) -> dict[Buffer, Array]:
        program, sequences = scan.program, scan.sequences
        results = {state: scan.reads[state].copy() for state in program.states}
        for buffer in program.written:
            rows = 1 if buffer.rows is Rows.TOTAL else sequences.positions
            results[buffer] = np.zeros((rows, buffer.columns(scan.sizes)))
        arrays = {**scan.reads, **results}

        def place(slot: Slot, running: Array, positions: Array) -> tuple[Array, slice]:
            inputs = positions if scan.tokens is None else scan.tokens[positions]
            rows = {
                Rows.INPUT: inputs,
                Rows.POSITION: positions,
                Rows.SEQUENCE: running,
                Rows.STATE: running,
            }.get(slot.buffer.rows, np.zeros_like(running))
            width = slot.buffer.columns(scan.sizes) // slot.buffer.slots
            return rows, slice(slot.place * width, (slot.place + 1) * width)

        for step in program.in_order(sequences.steps):
            running = np.flatnonzero(sequences.lengths > step)
            positions = sequences.starts[running] + step * sequences.stride
            at = partial(place, running=running, positions=positions)
            values = evaluate(
                program.nodes,
                lambda slot, at=at: arrays[slot.buffer][at(slot)],  # type: ignore[misc]
                scan.sizes,
                scan.matrices,
            )
            for slot, node in program.stores:
                if slot.buffer.rows is Rows.TOTAL:
                    np.add.at(arrays[slot.buffer], at(slot), values[node])  # type: ignore[arg-type]
                else:
                    arrays[slot.buffer][at(slot)] = values[node]

        for buffer, out in scan.writes.items():
            out[...] = results[buffer]
        return results | dict(scan.writes)

    def scan_heads(self, scan: HeadScan, saving: bool = False) -> list[dict[Any, Array]]:
        """What it saves is the states before each step."""
        program, sequences = scan.program, scan.sequences
        states = {state: scan.reads[state].copy() for state in program.states}
        saved = []
        for step in range(sequences.steps)[:: -1 if program.forward else 1]:
            saved += [{state: array.copy() for state, array in states.items()}] if saving else []
            running = np.flatnonzero(sequences.lengths > step)
            rows = dict.fromkeys(Rows, running) | {
                Rows.POSITION: sequences.starts[running] + step * sequences.stride,
                Rows.SHARED: np.zeros(1, int),
            }
            arrays = {**scan.reads, **states, **(scan.saved[step] if scan.saved else {})}
            loads = {
                b: array[rows[b.rows]].reshape(len(rows[b.rows]), -1, *b.shape)
                for b, array in arrays.items()
            }
            with np.errstate(all="ignore"):
                values = heads.evaluate(program.nodes, loads.__getitem__)
            for buffer, node in program.stores:
                shape = len(running), scan.heads, *buffer.shape
                value = np.broadcast_to(values[node], shape)
                value = (value.sum(axis=1) if buffer.shared else value).reshape(len(running), -1)
                if buffer.rows is Rows.TOTAL:
                    scan.writes[buffer][0] += value.sum(axis=0)
                elif buffer.shared:
                    scan.writes[buffer][rows[buffer.rows]] += value
                else:
                    states.get(buffer, scan.writes[buffer])[rows[buffer.rows]] = value
        for state, array in states.items():
            scan.writes[state][...] = array
        return saved

    def apply(self, formula: Formula, *arguments: Any, rows: Indices | None = None) -> None:
        which = slice(None) if rows is None else rows
        loads = [
            a[which].copy() if isinstance(a, np.ndarray) else getattr(a, "value", a)
            for a in arguments
        ]
        values = evaluate(ordered(formula.results), loads.__getitem__)
        for out, result in zip(arguments, formula.results, strict=False):
            out[which] = values[result]

    def take_rows(self, source: Array, rows: Indices) -> Array:
        return np.vstack([source, np.zeros(source.shape[1])])[rows]

    def add_rows(self, out: Array, source: Array, rows: Indices | None = None) -> None:
        np.add.at(out, np.zeros(len(source), int) if rows is None else rows, source)

    def add_scaled_rows(
        self, out: Array, rows: Indices, source: Array, source_rows: Indices, scales: Array
    ) -> None:
        np.add.at(out, rows, scales[:, None] * source[source_rows])

    def dot_rows(self, left: Array, left_rows: Indices, right: Array, right_rows: Indices) -> Array:
        return np.sum(left[left_rows] * right[right_rows], axis=1)

    def sum_of_squares(self, values: Array) -> float:
        return float(values @ values)

    def dropout(
        self, values: Array, rate: float, seed: RuntimeScalar, salt: int, first_row: int = 0
    ) -> Array:
        kept = _uniform(np.full(len(values), seed.value + salt), values.shape[1], first_row) >= rate
        return np.where(kept, values / (1 - rate), 0.0)

    def softmax(self, logits: Array, logarithms: bool) -> None:
        logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
        if not logarithms:
            np.exp(logits, out=logits)

    def cross_entropy(
        self, logits: Array, targets: Indices, scale: float | None = None, smoothing: float = 0.0
    ) -> Array:
        surprise: Array = np.logaddexp.reduce(logits, axis=1, keepdims=True) - logits
        hits = np.arange(len(targets)), targets
        if scale is not None:
            logits[...] = scale * (np.exp(-surprise) - smoothing / logits.shape[1])
            logits[hits] -= scale * (1 - smoothing)
        return surprise[hits]

    def draw(self, logits: Array, sampling: Sampling, seeds: Indices, out: Indices) -> None:
        if sampling.temperature > 0:
            weights = np.exp((logits - logits.max(axis=1, keepdims=True)) / sampling.temperature)
            ranked = -np.sort(-weights, axis=1)[:, : sampling.top_k or None]
            mass = np.cumsum(ranked, axis=1)
            last = (mass < sampling.top_p * mass[:, -1:]).sum(axis=1, keepdims=True)
            weights[weights < np.take_along_axis(ranked, last, axis=1)] = 0
            # The first of independent exponential clocks rings in proportion to its rate.
            logits = weights / -np.log(_uniform(seeds, logits.shape[1]))
        places_in_ring = 1 + seeds % (len(out) - 1)
        out[0] = out[places_in_ring, np.arange(len(seeds))] = logits.argmax(axis=1)
        seeds += 1

    def repeatable(self, work: Callable[[], object]) -> Callable[[int], None]:
        def repeat(times: int) -> None:
            for _ in range(times):
                work()

        return repeat


def _uniform(seeds: Array, columns: int, first_row: int = 0) -> Array:
    row, column = np.indices((len(seeds), columns), np.uint32, sparse=True)
    bits: Array = random_bits(seeds.astype(np.uint32)[:, None], row + first_row, column)
    return (bits | 1) / 2**24  # never 0, which has no logarithm
