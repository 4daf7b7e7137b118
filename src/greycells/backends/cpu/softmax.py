"""Kernels over rows of logits: the loss with its gradient, and the choice of a token."""

import math
from collections.abc import Callable
from operator import add

from greycells.backends.cpu.code import Code, Kernel
from greycells.backends.cpu.elementwise import uniform
from greycells.backends.cpu.values import (
    FLOAT,
    INT32,
    INT64,
    Array,
    Float,
    Int,
    Int32Array,
    Lanes,
    Pointer,
    Value,
)
from greycells.backends.cpu.vector_math import exp, log


def cross_entropy(
    code: Kernel,
    logits: Array,
    targets: Int32Array,
    losses: Array,
    scale: Float,
    smoothing: Float,
    *,
    gradient: bool,
) -> None:
    size = logits.columns
    for i in code.range(*code.share(logits.rows)):
        row, target = logits[i], targets.data[i]
        largest = _largest(code, row, size)
        gap = largest - row[target]

        def weight(lanes: Lanes, row: Pointer = row, largest: Value = largest) -> Value:
            value = exp(row[lanes] - largest)
            if gradient:
                row[lanes] = value
            return value

        total = _sum(code, size, weight)
        losses.data[i] = log(total) + gap
        if gradient:
            row[target] -= total * (1 - smoothing)
            factor, share = scale / total, scale * smoothing / size.to(FLOAT)
            for lanes in code.vectors(0, size):
                row[lanes] = row[lanes] * factor - share


def normalise(code: Code, row: Pointer, size: Value, logarithms: bool) -> None:
    """Turn a row of logits into probabilities, or into their logarithms."""
    largest = _largest(code, row, size)
    total = _sum(code, size, lambda lanes: exp(row[lanes] - largest))
    log_total, scale = log(total), 1 / total
    for lanes in code.vectors(0, size):
        shifted = row[lanes] - largest
        row[lanes] = shifted - log_total if logarithms else exp(shifted) * scale


def softmax(code: Kernel, logits: Array, *, logarithms: bool) -> None:
    for i in code.range(*code.share(logits.rows)):
        normalise(code, logits[i], logits.columns, logarithms)


def draw(
    code: Kernel,
    logits: Array,
    seeds: Int32Array,
    out: Int32Array,
    inverse_temperature: Float,  # or 0 to take the likeliest token
    top_k: Int,
    top_p: Float,
) -> None:
    size = logits.columns
    for i in code.range(*code.share(logits.rows)):
        row, seed = logits[i], seeds.data[i]
        with code.when(inverse_temperature > 0):
            largest = _largest(code, row, size)
            for lanes in code.vectors(0, size):
                row[lanes] = exp((row[lanes] - largest) * inverse_temperature)
            with code.when(top_k > 0):
                _keep_largest(code, row, size, top_k.to(FLOAT), lambda weight: code.number(1))
            with code.when(top_p < 1):
                mass = _sum(code, size, row.__getitem__)
                _keep_largest(code, row, size, top_p * mass, lambda weight: weight)
            # The first of independent exponential clocks rings in proportion to its rate.
            for lanes in code.vectors(0, size):
                row[lanes] /= 0 - log(uniform(code, seed, i, lanes))
        token = _first_of(code, row, size, _largest(code, row, size))
        out[0][i] = out[seed.to(INT64) % (out.rows - 1) + 1][i] = token
        seeds.data[i] = seed + 1


def _keep_largest(
    code: Kernel, row: Pointer, size: Value, needed: Value, worth: Callable[[Value], Value]
) -> None:
    """Zero all but the fewest of the largest weights whose worth reaches what is needed.

    Positive floats sort as their bits do, so the threshold is found a bit at a time, unsorted.
    """
    threshold = code.variable(code.integer(0).to(INT32))
    for bit in code.range(0, 30):
        trial = threshold.value | (code.integer(1 << 29) >> bit).to(INT32)

        def counted(lanes: Lanes, trial: Value = trial) -> Value:
            return (row[lanes] >= trial.bits()).select(worth(row[lanes]), 0.0)

        threshold.value = (_sum(code, size, counted) >= needed).select(trial, threshold.value)
    for lanes in code.vectors(0, size):
        row[lanes] = (row[lanes] >= threshold.value.bits()).select(row[lanes], 0.0)


def _sum(code: Code, size: Value, term: Callable[[Lanes], Value]) -> Value:
    total = code.variable(code.number(0, code.target.lanes))
    for lanes in code.vectors(0, size):
        total.value += lanes.only(term(lanes), 0.0)
    return total.value.fold(add)


def _largest(code: Code, row: Pointer, size: Value) -> Value:
    best = code.variable(code.number(-math.inf, code.target.lanes))
    for lanes in code.vectors(0, size):
        best.value = best.value.at_least(lanes.only(row[lanes], -math.inf))
    return best.value.fold(Value.at_least)


def _first_of(code: Kernel, row: Pointer, size: Value, wanted: Value) -> Value:
    """Where a value first occurs. If NaN hides it, the last place, which is at least in range."""
    found = code.variable((size - 1).to(INT32).spread(code.target.lanes))
    for lanes in code.vectors(0, size):
        places = code.lane_numbers(lanes.count) + code.integer(lanes.start).to(INT32)
        found.value = (row[lanes] == wanted).select(found.value.at_most(places), found.value)
    return found.value.fold(Value.at_most)
