"""A reservoir: a frozen bank of random linear recurrences, whose outputs are pooled over time.

Each unit is a Laguerre filter with a time scale of its own. What is pooled follows MiniRocket and
MultiRocket (Dempster et al., 2021; Tan et al., 2022), with recurrences in place of convolutions,
so that the past takes a few numbers however long it is. Only a linear readout is fitted.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.graph.cell import Cell
from greycells.graph.node import Node, lift
from greycells.graph.operations import minimum, relu, sqrt
from greycells.graph.tracing import CellParameters, cell
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters, concat, pool

SCOPE = "reservoir"
FILTERS, POOLED = f"{SCOPE}.filters", f"{SCOPE}.pooled"
READOUT, OUTPUTS = f"{SCOPE}.readout", f"{SCOPE}.outputs"
TAPS = 8
STEEPNESS = 32  # a unit's ramp is so many times narrower than its usual distance from its threshold
# The range of the widths of each local mean, as shares of a typical sequence's length.
WIDTHS = {"share": (1 / 12, 2), "crossings": (1 / 2, 4), "excess": (1 / 12, 1)}

Three = tuple[Node, Node, Node]


def laguerre(
    p: CellParameters,
    x: Node,
    unit: Node,
    z0: Node,
    z1: Node,
    z2: Node,
    z3: Node,
    z4: Node,
    z5: Node,
    z6: Node,
    z7: Node,
    is_first: Node | float = 1.0,
) -> tuple[Node, ...]:
    """A low-pass stage, then a chain of all-pass stages with one pole, mixed (Wahlberg, 1991)."""
    signal, pole = p.linear("channels", x, bias=None, trainable=False), _frozen(p, "pole")
    start = is_first * _frozen(p, "settled") * signal  # as if the first value had always been
    old = [z + start for z in (z0, z1, z2, z3, z4, z5, z6, z7)]
    new = [signal + _frozen(p, "smoothing") * (old[0] - signal)]
    for k in range(1, TAPS):
        new.append(old[k - 1] + pole * (old[k] - new[k - 1]))
    taps = (_frozen(p, f"tap{k}") * z for k, z in enumerate(new))
    return sum(taps, -_frozen(p, "threshold")), *new, relu(lift(is_first) - 1)


def share(p: CellParameters, x: Node, mean: Node, total: Node, time: Node) -> Three:
    """How much of the time a unit is above its threshold."""
    return _local_mean(p, _is_above(p, x), mean, total, time)


def crossings(
    p: CellParameters, x: Node, mean: Node, total: Node, time: Node, was_above: Node
) -> tuple[Node, ...]:
    """How often it crosses its threshold."""
    is_above = _is_above(p, x)
    return *_local_mean(p, abs(is_above - was_above), mean, total, time), is_above


def excess(p: CellParameters, x: Node, mean: Node, total: Node, time: Node) -> Three:
    """How far above its threshold it goes."""
    return _local_mean(p, relu(x), mean, total, time)


def peak(p: CellParameters, x: Node, largest: Node | float = -1e30) -> Node:
    """Its largest value."""
    return x + _frozen(p, "decay") * relu(largest - x)


def _is_above(p: CellParameters, x: Node) -> Node:
    """A steep ramp from 0 to 1. Across a jump, an export's rounding would change the answer."""
    return minimum(relu(0.5 + _frozen(p, "steepness") * x), 1.0)


def _local_mean(p: CellParameters, value: Node, mean: Node, total: Node, time: Node) -> Three:
    """A running mean that favours the steps around `centre`, and forgets by `decay`."""
    distance = (time - _frozen(p, "centre")) * _frozen(p, "sharpness")
    spread = 1 + distance * distance
    weight = 1 / (spread * spread)
    total = _frozen(p, "decay") * total + weight
    return mean + (value - mean) * (weight / total), total, time + 1


def _frozen(p: CellParameters, name: str) -> Node:
    return p.vector(name, trainable=False)


STATISTICS = share, crossings, excess, peak  # in `POOLED`, the filters' last outputs follow


def reservoir(p: NetworkParameters, x: Node, units: int, outputs: int, causal: bool) -> Node:
    """From the steps of x to one row of outputs. Unless `causal`, half the units read backward."""
    p, size = p.scope(SCOPE), units if causal else -(-units // 2)
    lean: dict[str, Any] = {"recompute_every": 64}  # for the gradient that a report shows
    filtered = p.recurrent("filters", x, cell(laguerre), size, bidirectional=not causal, **lean)

    def pooled(statistic: Cell) -> Node:
        last = pool(
            p.recurrent(statistic.name, filtered, statistic, p.width(filtered), **lean), "last"
        )
        return sqrt(last + 1e-5) if statistic.name == "excess" else last

    last = applied(ops.Last(0 if causal else size), filtered)
    features = p.name("pooled", concat(*(pooled(cell(step)) for step in STATISTICS), last))
    readout = ops.Linear(p.key("readout"), outputs, gain=0, trainable=False)
    return p.name("outputs", p.layer(readout, features))


def draw_filters(weights: dict[str, Array], length: int, rng: np.random.Generator) -> None:
    """Set the filters among a network's weights, for sequences of about this length."""
    for layer in _filter_layers(weights):
        units, channels = weights[f"{layer}.channels.weight"].shape
        scale = _log_uniform(rng, 1, max(length / 8, 1.5), units)
        weights[f"{layer}.pole"][...] = pole = (scale - 1) / (scale + 1)
        weights[f"{layer}.smoothing"][...] = pole * (rng.random(units) < 0.5)
        weights[f"{layer}.settled"][...] = rng.random(units) < 0.5

        is_read = rng.random((units, channels)) < _log_uniform(rng, 0.5 / channels, 1, (units, 1))
        is_read[range(units), rng.integers(channels, size=units)] = True
        blend = rng.normal(size=is_read.shape) * is_read
        weights[f"{layer}.channels.weight"][...] = blend / np.linalg.norm(blend, axis=1)[:, None]

        taps = rng.normal(size=(TAPS, units))
        taps -= taps.mean(axis=0) * (rng.random(units) < 0.9)  # most ignore a constant offset
        for k, tap in enumerate(taps):
            weights[f"{layer}.tap{k}"][...] = tap


def draw_thresholds(
    weights: dict[str, Array], filtered: Iterable[Array], count: int, rng: np.random.Generator
) -> None:
    """Each unit's is a value that it took in one of these `count` (time, units) sequences."""
    layers = _filter_layers(weights)
    chosen = rng.integers(count, size=len(weights[f"{SCOPE}.share.l0.steepness"]))
    thresholds, spreads = np.empty((2, len(chosen)))
    for index, steps in enumerate(filtered):
        own = np.flatnonzero(chosen == index)
        thresholds[own] = steps[rng.integers(len(steps), size=len(own)), own]
        some = steps[:: len(steps) // 4_096 + 1, own]
        spreads[own] = np.median(np.abs(some - thresholds[own]), axis=0)
    for layer, part in zip(layers, np.split(thresholds, len(layers)), strict=True):
        weights[f"{layer}.threshold"][...] = part
    spreads[spreads < 1e-5] = 1  # where a unit stood still, rounding would decide its side
    for name in ("share", "crossings"):
        weights[f"{SCOPE}.{name}.l0.steepness"][...] = STEEPNESS / (spreads + 1e-4)


def draw_pooling(
    weights: dict[str, Array], length: int, causal: bool, rng: np.random.Generator
) -> None:
    """A stream has no start to count from, so there the statistics forget the past instead."""
    for name in (step.__name__ for step in STATISTICS):
        layer = f"{SCOPE}.{name}.l0"
        decay = weights[f"{layer}.decay"]
        decay[...] = np.exp(-1 / _log_uniform(rng, length / 8, length, len(decay))) if causal else 1
        if name in WIDTHS and not causal:
            low, high = WIDTHS[name]
            widths = length * _log_uniform(rng, low, high, len(decay))
            weights[f"{layer}.sharpness"][...] = 1 / widths
            weights[f"{layer}.centre"][...] = rng.uniform(0, length, len(decay))


def _filter_layers(weights: dict[str, Array]) -> list[str]:
    layers = f"{FILTERS}.l0", f"{FILTERS}.l0_reverse"
    return [layer for layer in layers if f"{layer}.pole" in weights]


def _log_uniform(
    rng: np.random.Generator, low: float, high: float, shape: int | tuple[int, int]
) -> Array:
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))
