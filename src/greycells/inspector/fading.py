"""Change one input, run a recurrent layer again, and see how long each unit still knows it."""

from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.inspector.activations import norms
from greycells.inspector.budget import evenly_spaced
from greycells.inspector.traces import LayerTrace

WORK = 3e10  # floating-point operations
MOST_STATES = 5e7  # numbers, in all the steps that are run again
REACH, MOST_PLACES = 100, 120
FORGOTTEN = 0.1  # of a unit's largest change


def fading(trace: LayerTrace) -> dict[str, Any]:
    """The input at each of `places` gives way to that at `donors`, or if none differs, gains 1.

    For each layer, `effects` is (places, distance): the norm of the change in its output, and
    NaN past the end. `spans` has, for each state, the steps until each unit has forgotten.
    """
    x, steps = trace.x, len(trace.x)
    reach = min(steps, REACH)
    rerun = reach if trace.is_causal else steps
    width = trace.stack.depth * sum(trace.stack.state_widths)
    affordable = min(WORK / trace.flops, 40_000, MOST_STATES / width) / rerun
    places = steps - 1 - evenly_spaced(steps, min(affordable, MOST_PLACES))[::-1]
    donors = np.array([_donor(x, place) for place in places])

    # A causal layer need only go on from its state before the change.
    firsts = places if trace.is_causal else np.zeros_like(places)
    sequences = Sequences.end_to_end(np.minimum(steps - firsts, rerun))
    rows, changes = x[sequences.gathered(firsts)], sequences.starts + places - firsts
    rows[changes] = x[donors] + (donors == places)[:, None]
    changed = trace.rerun(rows, sequences, trace.states_before(firsts)).layers

    layers = []
    for before, after in zip(trace.layers, changed, strict=True):
        offsets = np.arange(reach) * (-1 if before.reverse else 1)
        times = places[:, None] + offsets
        inside = (times >= 0) & (times < steps)
        differences = {
            state.name: inside[..., None]
            * (
                after.signals[state.name].take(changes[:, None] + offsets, axis=0, mode="clip")
                - before.signals[state.name].take(times, axis=0, mode="clip")
            )
            for state in trace.stack.cell.states
        }
        effects = np.where(inside, norms(next(iter(differences.values()))), np.nan)
        spans = {name: _spans(each, inside) for name, each in differences.items()}
        layers.append({"effects": effects, "spans": spans})
    return {"places": places.tolist(), "donors": donors.tolist(), "layers": layers}


def _donor(x: Array, place: int) -> int:
    """The first step whose input differs, looking from half the sequence away."""
    steps = ((place + len(x) // 2 + offset) % len(x) for offset in range(len(x)))
    return next((step for step in steps if (x[step] != x[place]).any()), place)


def _spans(differences: Array, inside: Array) -> list[int]:
    """For each unit, the distance from which its mean change stays below a share of its largest."""
    means = np.abs(differences).sum(axis=0) / np.maximum(inside.sum(axis=0), 1)[:, None]
    remembered = means > FORGOTTEN * means.max(axis=0)
    return (remembered * np.arange(1, len(means) + 1)[:, None]).max(axis=0).tolist()
