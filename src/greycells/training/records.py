"""What is saved of a run: its record in every model file, and its state in a checkpoint."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from greycells.storage.structs import Count, Finite, Share, Struct, to_plain
from greycells.training.progress import Progress
from greycells.training.schedule import Schedule
from greycells.training.validation import Comparison

Steps = Annotated[int, Meta(ge=0, le=2**40)]


class TrainingRecord(Struct, frozen=True, kw_only=True):
    """How training went. `valid_loss` and `comparison` are those of the weights that were kept."""

    steps: Steps
    epochs: Finite
    seconds: Finite
    skipped: Steps
    best_step: Steps
    valid_loss: Finite | None
    comparison: Comparison | None = None
    is_held_out: bool | None = None  # whether validation read unseen data, if that is known
    finished: bool
    precision: Literal["float32", "bfloat16", "int8"]
    schedule: Schedule
    history: list[Progress]

    def facts(self) -> dict[str, Any]:
        """For a model's `info`, as one flat dict."""
        training = dict(to_plain(self))
        schedule, comparison = training.pop("schedule"), training.pop("comparison")
        validated_on = {True: "held-out data", False: "training data", None: None}
        return {
            "learning_rate": schedule["learning_rate"],
            "validated_on": validated_on[training.pop("is_held_out")],
            **(comparison or {}),
            **training,
        }


class RunningSums(msgspec.Struct, forbid_unknown_fields=True):
    """Over the steps since the last entry in the history."""

    steps: Steps = 0
    items: Count = 0
    loss: Finite = 0.0
    norm: Finite = 0.0
    clipped: Steps = 0


class TrainerState(msgspec.Struct, forbid_unknown_fields=True):
    """Every number that a run must remember."""

    step: Steps = 0
    seconds: Finite = 0.0
    done: Share = 0.0
    skipped: Steps = 0
    bad_steps: Steps = 0  # in a row
    first_loss: Finite | None = None
    best_loss: Finite | None = None
    best_own_loss: Finite | None = None  # see `Validation`
    best_step: Steps = 0
    comparison: Comparison | None = None  # at the best step
    is_held_out: bool | None = None
    validations: Count = 0  # how many of the schedule's are behind us
    stale: Count = 0  # validations since the best
    # How much was done when early stopping began to lower the learning rate.
    winding_down: Annotated[float, Meta(ge=0.01, le=1)] | None = None
    since_entry: RunningSums = msgspec.field(default_factory=RunningSums)
    history: list[Progress] = msgspec.field(default_factory=list)


class Snapshot(Struct, frozen=True):
    """All that a trainer needs, beside its arrays, to go on bit for bit."""

    state: TrainerState
    rng: dict[str, Any]  # NumPy checks it
    optimiser_steps: Count
