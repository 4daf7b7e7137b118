"""Change one input, run a recurrent layer again, and see how long each unit's state differs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.inspector.activations import norms
from greycells.inspector.budget import evenly_spaced
from greycells.inspector.traces import LayerTrace

WORK = 3e10  # floating-point operations
STATES, MOST_STATES = 4_000_000, 50_000_000  # inputs and states of the reruns: at a time, in all
REACH, MOST_PLACES = 100, 120
FORGOTTEN = 0.1  # of a unit's largest change


def fading(trace: LayerTrace) -> dict[str, Any]:
    """The input at each of `places` is replaced by that at `donors`.

    Where all steps are equal, it is increased by 1 instead.

    For each layer, `effects` is (places, distance): the norm of the change in its output, and
    NaN past the end. `spans` has, for each state, the steps until each unit has forgotten.
    """
    steps, features = trace.x.shape
    width = features + trace.stack.depth * sum(trace.stack.state_widths)
    rerun = min(steps, REACH) if trace.is_causal else steps
    affordable = min(WORK / trace.flops, 40_000, MOST_STATES / width) / rerun
    places = steps - 1 - evenly_spaced(steps, min(affordable, MOST_PLACES))[::-1]
    donors = np.array([_donor(trace.x, place) for place in places])

    size = max(1, STATES // (rerun * width))
    batches = [
        list(_changes(trace, places[first : first + size], donors[first : first + size], rerun))
        for first in range(0, len(places), size)
    ]
    layers = []
    for parts in zip(*batches, strict=True):
        effects = np.concatenate([effects for effects, _ in parts])
        counts = np.maximum(np.sum(~np.isnan(effects), axis=0), 1)[:, None]
        spans = {
            name: _spans(sum(sums[name] for _, sums in parts) / counts) for name in parts[0][1]
        }
        layers.append({"effects": effects, "spans": spans})
    return {"places": places.tolist(), "donors": donors.tolist(), "layers": layers}


def _changes(
    trace: LayerTrace, places: Array, donors: Array, rerun: int
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """For each layer, its `effects`, and each state's (distance, units) sum of absolute changes."""
    x, steps = trace.x, len(trace.x)
    # A causal layer need only go on from its state before the change.
    firsts = places if trace.is_causal else np.zeros_like(places)
    sequences = Sequences.end_to_end(np.minimum(steps - firsts, rerun))
    rows, replaced = x[sequences.gathered(firsts)], sequences.starts + places - firsts
    rows[replaced] = x[donors] + (donors == places)[:, None]
    changed = trace.rerun(rows, sequences, trace.states_before(firsts)).layers

    for before, after in zip(trace.layers, changed, strict=True):
        offsets = np.arange(min(steps, REACH)) * (-1 if before.reverse else 1)
        times = places[:, None] + offsets
        inside, changes = (times >= 0) & (times < steps), {}
        for name in (state.name for state in trace.stack.cell.states):
            change = after.signals[name].take(replaced[:, None] + offsets, axis=0, mode="clip")
            change -= before.signals[name].take(times, axis=0, mode="clip")
            change[~inside] = 0
            changes[name] = np.abs(change, out=change)
        effects = np.where(inside, norms(next(iter(changes.values()))), np.nan)
        yield effects, {name: change.sum(axis=0) for name, change in changes.items()}


def _donor(x: Array, place: int) -> int:
    """The first step whose input differs, looking from half the sequence away."""
    steps = ((place + len(x) // 2 + offset) % len(x) for offset in range(len(x)))
    return next((step for step in steps if (x[step] != x[place]).any()), place)


def _spans(means: Array) -> list[int]:
    """For each unit, the distance from which its mean change stays below a share of its largest."""
    remembered = means > FORGOTTEN * means.max(axis=0)
    return (remembered * np.arange(1, len(means) + 1)[:, None]).max(axis=0).tolist()
