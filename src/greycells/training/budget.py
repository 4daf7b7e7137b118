"""How long a run on examples lasts by default. Sizes alone decide, so that it can be repeated."""

import math
from collections.abc import Iterable

import numpy as np

from greycells.layers.parameters import Parameter
from greycells.training.bptt import BpttObjective
from greycells.training.ensemble import ExamplesObjective, Learning
from greycells.training.schedule import Schedule, affordable_validations

FLOPS_A_SECOND = 2e11  # about what two cores do; it sizes a run, and never ends one
SECONDS = 40.0  # roughly what a run may take on two cores
FEWEST_STEPS = 300


def step_seconds(weights: Iterable[Parameter], positions: float, other_flops: float = 0) -> float:
    """An estimate for one network. `other_flops` are for each position."""
    count = sum(math.prod(p.shape) for p in weights if not p.by_token)
    return 1.5e-3 + (positions + 500) * (6 * count + other_flops) / FLOPS_A_SECOND


def schedule_for(
    objective: ExamplesObjective | BpttObjective,
    hparams: Learning,
    steps: int | None,
    max_time: float | None,
    affordable: float,
    validated: int,
    extends: bool = False,
) -> Schedule:
    """From the limits that were given, the steps there is time for, and the positions validated.

    If it `extends`, a run of no given length goes on while it improves and there is time.
    """
    most_steps = int(affordable) if extends and steps is None else 0
    if steps is None:
        wanted = max(FEWEST_STEPS, hparams.passes * objective.steps_per_epoch)
        steps = math.ceil(wanted if max_time else min(wanted, max(affordable, FEWEST_STEPS)))
    trained = objective.positions * (min(steps, affordable) if max_time else steps)
    return Schedule(
        steps=steps,
        seconds=max_time and float(max_time),
        learning_rate=hparams.learning_rate,
        weight_decay=hparams.weight_decay,
        max_precondition_size=int(np.clip(objective.positions, 256, 1024)),
        validations=affordable_validations(trained, validated, usual=12, most=12),
        most_steps=most_steps,
    )
