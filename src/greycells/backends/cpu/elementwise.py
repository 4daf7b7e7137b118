"""Kernels that treat each element of an array on its own, or each row."""

from operator import add

from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.values import (
    FLOAT,
    INT32,
    Array,
    Float,
    Int,
    Int32Array,
    Lanes,
    Value,
)
from greycells.backends.cpu.vector_math import compute
from greycells.backends.randomness import random_bits
from greycells.graph.formula import Formula
from greycells.graph.node import Node, ordered


def apply_formula(code: Kernel, rows: Int32Array, *, formula: Formula, chosen: bool) -> None:
    arguments = [code.argument(Float if is_number else Array) for is_number in formula.numbers]
    shape = arguments[0]
    count = rows.rows if chosen else (shape.ndim == 1).select(1, shape.rows)
    left, right = code.share(shape.columns, code.target.lanes, when=count == 1)
    for i in code.range(*code.share(count, when=count != 1)):
        row = rows.data[i] if chosen else i
        for lanes in code.vectors(left, right, together=2):
            known = {
                Node("load", detail=place): a[row][lanes] if isinstance(a, Array) else a
                for place, a in enumerate(arguments)
            }
            values = compute(code, ordered(formula.results), known)
            for out, result in zip(arguments, formula.results, strict=False):
                out[row][lanes] = values[result]


def take_rows(code: Kernel, source: Array, rows: Int32Array, out: Array) -> None:
    for i in code.range(*code.share(out.rows)):
        row = rows.data[i]
        for is_real in code.cases((row >= 0).select(1, 0), range(2)):
            for lanes in code.vectors(0, out.columns):
                out[i][lanes] = source[row][lanes] if is_real else 0.0


def add_rows(code: Kernel, out: Array, source: Array, rows: Int32Array) -> None:
    """Threads own columns, so that a row named twice is added to in order."""
    left, right = code.share(out.columns, code.target.lanes)
    for i in code.range(0, source.rows):
        row = code.variable(code.integer(0).to(INT32))
        with code.when(rows.rows > 0):
            row.value = rows.data[i]
        total = out[row.value]
        for lanes in code.vectors(left, right):
            (source[i + 4] + lanes.start).prefetch()
            total[lanes] += source[i][lanes]


def add_scaled_rows(
    code: Kernel,
    out: Array,
    rows: Int32Array,
    source: Array,
    source_rows: Int32Array,
    scales: Array,
) -> None:
    left, right = code.share(out.columns, code.target.lanes)
    for i in code.range(0, rows.rows):
        total, row, scale = out[rows.data[i]], source[source_rows.data[i]], scales.data[i]
        soon = (i + 8).at_most(rows.rows - 1)  # rows of a large table, which no cache holds
        wanted = out[rows.data[soon]], source[source_rows.data[soon]]
        for lanes in code.vectors(left, right):
            for pointer in wanted:
                (pointer + lanes.start).prefetch()
            total[lanes] += scale * row[lanes]


def dot_rows(
    code: Kernel,
    left: Array,
    left_rows: Int32Array,
    right: Array,
    right_rows: Int32Array,
    out: Array,
) -> None:
    for i in code.range(*code.share(out.rows)):
        a, b = left[left_rows.data[i]], right[right_rows.data[i]]
        total = code.variable(code.number(0, code.target.lanes))
        for lanes in code.vectors(0, left.columns):
            total.value += a[lanes] * b[lanes]
        out.data[i] = total.value.fold(add)


def sum_of_squares(code: Kernel, values: Array, out: Array) -> None:
    total = code.variable(code.number(0, code.target.lanes))
    for lanes in code.vectors(*code.share(values.columns, code.target.lanes)):
        value = values.data[lanes]  # the lanes past the end load as zero
        total.value += value * value
    out.data[code.part] = total.value.fold(add)


def dropout(
    code: Kernel, values: Array, out: Array, rate: Float, seed: Int, salt: Int, first_row: Int
) -> None:
    scale = 1 / (1 - rate)
    for row in code.range(*code.share(out.rows)):
        for lanes in code.vectors(0, out.columns):
            kept = uniform(code, seed + salt, first_row + row, lanes) >= rate
            out[row][lanes] = kept.select(values[row][lanes] * scale, 0.0)


def uniform(code: Kernel, seed: Value, row: Value, lanes: Lanes) -> Value:
    """Random numbers strictly between 0 and 1."""
    columns = code.lane_numbers(lanes.count) + code.integer(lanes.start).to(INT32)
    bits: Value = random_bits(seed.to(INT32), row.to(INT32), columns)
    return (bits | 1).to(FLOAT) * 2.0**-24
