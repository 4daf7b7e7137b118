"""The training loop: steps, validation, the best weights, early stopping and checkpoints."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.errors import TrainingError
from greycells.layers.parameters import Parameter, Parameters
from greycells.training.optimiser import LONGEST_GRADIENT, AdamW
from greycells.training.progress import Callback, Progress
from greycells.training.schedule import Schedule

HISTORY = 100  # entries for a whole run
PATIENCE = 3  # validations without a better loss, after which the run winds down early
WIND_DOWN = 0.15  # of the run so far, over which the learning rate then falls to nothing
BAD_STEPS = 25  # in a row, after which training has diverged for good
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 3.0, 0.02  # as often as both allow

logger = logging.getLogger("greycells")


class Lesson(NamedTuple):
    """What came of one batch."""

    loss: float
    items: int
    rows: Mapping[Parameter, Indices] = {}  # of large tables, the only rows with a gradient


class Objective(Protocol):
    """A task's side of training."""

    parameters: Parameters
    steps_per_epoch: float

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> Lesson:
        """Add the gradients of the batch that belongs to this step."""

    def validate(self) -> float:
        """The loss by which the best weights are chosen."""

    def carried(self) -> dict[str, Array]:
        """Views of what one step leaves for the next, for checkpoints."""

    def forget(self) -> None:
        """Drop what was carried, since it may not be finite."""


@dataclass
class Tally:
    """Every number that a run must remember."""

    step: int = 0
    seconds: float = 0.0
    done: float = 0.0
    skipped: int = 0
    bad_steps: int = 0  # in a row
    first_loss: float | None = None
    best_loss: float | None = None
    best_step: int = 0
    validations: int = 0  # how many of the schedule's are behind us
    stale: int = 0  # validations since the best
    winding_down: float | None = None  # how much was done when that began
    since_entry: dict[str, float] = field(default_factory=dict)  # sums for the next entry
    history: list[dict[str, Any]] = field(default_factory=list)


class Run:
    """One run of training. However it ends, `best` holds the best weights that it saw."""

    def __init__(self, objective: Objective, schedule: Schedule, seed: int) -> None:
        self.objective, self.schedule, self.parameters = objective, schedule, objective.parameters
        self.optimiser = AdamW(self.parameters, schedule.weight_decay, schedule.rotate_up_to)
        self.rng = np.random.default_rng([seed, 1])
        self.tally = Tally()
        self.best = self.parameters.values.copy()
        self.finished = False
        self._origin = 0.0
        self._reserve = 0.0  # seconds, for the last validation

    def train(self, callback: Callback, checkpoint: Callable[[], None]) -> None:
        """Run until the schedule ends, the callback pauses it, or Ctrl-C, which is raised again."""
        self._origin += self._clock() - self.tally.seconds
        if self.tally.best_loss is None:
            self._validate()
        next_checkpoint = self._clock() + CHECKPOINT_SECONDS
        with _interrupts_deferred() as interrupted:
            while not self.finished:
                paused = callback(self._step()) or interrupted.is_set()
                if not self.finished and (paused or self._clock() > next_checkpoint):
                    start = self._clock()
                    checkpoint()
                    took = self._clock() - start
                    next_checkpoint = start + max(CHECKPOINT_SECONDS, took / CHECKPOINT_SHARE)
                if paused and not self.finished:
                    self._validate()  # after the checkpoint, so that resuming is as if unpaused
                    break
        if interrupted.is_set() and not self.finished:
            raise KeyboardInterrupt

    def _clock(self) -> float:
        """Seconds of training so far, which leaves out compiling."""
        return time.perf_counter() - self.parameters.backend.seconds_compiling() - self._origin

    def _step(self) -> Progress:
        tally, schedule, start = self.tally, self.schedule, self._clock()
        rate = self._rate(schedule.done(tally.step + 0.5, start))
        lesson = self.objective.learn(tally.step, self.rng, self.optimiser.gradients)
        if math.isfinite(lesson.loss):
            norm = self.optimiser.step(rate, lesson.rows)
        else:
            norm = math.nan
            self.optimiser.discard()
        tally.step += 1
        self._count(lesson, norm)

        now, before = self._clock(), tally.done
        tally.done = min(1.0, schedule.done(tally.step, now + self._reserve + (now - start)))
        self.finished = tally.done >= min(1.0, (tally.winding_down or 1) * (1 + WIND_DOWN))
        if tally.bad_steps >= (min(5, tally.step) if self.finished else BAD_STEPS):
            self.finished = False
            raise TrainingError(
                f"Training diverged at step {tally.step - tally.bad_steps + 1}: from there on the "
                f"loss was huge or not finite. The best weights, from step {tally.best_step}, are "
                f"kept. Try a learning rate below {schedule.learning_rate:g}."
            )

        valid_loss = None
        if self.finished or int(tally.done * schedule.validations) > tally.validations:
            tally.validations = int(tally.done * schedule.validations)
            valid_loss = self._validate()
        tally.seconds = self._clock()
        progress = self._progress(rate, valid_loss)
        if valid_loss is not None or int(tally.done * HISTORY) > int(before * HISTORY):
            tally.history.append(progress.record())
            tally.since_entry = {}
        return progress

    def _rate(self, done: float) -> float:
        began = self.tally.winding_down
        left = 1.0 if began is None else 1 - (done - began) / (began * WIND_DOWN)
        return self.schedule.rate(done) * min(1.0, max(0.0, left))

    def _count(self, lesson: Lesson, norm: float) -> None:
        tally, sums = self.tally, self.tally.since_entry
        if not math.isfinite(norm):
            tally.skipped += 1
            tally.bad_steps += 1
            self.objective.forget()
            return
        if tally.first_loss is None:
            tally.first_loss = lesson.loss
        tally.bad_steps = tally.bad_steps + 1 if lesson.loss > 10 * tally.first_loss + 10 else 0
        clipped = norm > LONGEST_GRADIENT
        new = {
            "steps": 1,
            "items": lesson.items,
            "loss": lesson.loss,
            "norm": norm,
            "clipped": clipped,
        }
        for name, value in new.items():
            sums[name] = sums.get(name, 0) + value

    def _progress(self, rate: float, valid_loss: float | None) -> Progress:
        tally, sums = self.tally, self.tally.since_entry
        steps = sums.get("steps", 0)
        seconds = tally.seconds - (tally.history[-1]["seconds"] if tally.history else 0.0)
        return Progress(
            step=tally.step,
            epoch=tally.step / self.objective.steps_per_epoch,
            done=1.0 if self.finished else tally.done,
            seconds=tally.seconds,
            items_per_second=sums.get("items", 0) / max(seconds, 1e-9),
            learning_rate=rate,
            train_loss=sums["loss"] / steps if steps else None,
            gradient_norm=sums["norm"] / steps if steps else None,
            clipped=sums["clipped"] / steps if steps else 0.0,
            skipped=tally.skipped,
            valid_loss=valid_loss,
        )

    def _validate(self) -> float | None:
        tally, start = self.tally, self._clock()
        loss = self.objective.validate()
        self._reserve = self._clock() - start
        tally.stale += 1
        if math.isfinite(loss) and (tally.best_loss is None or loss < tally.best_loss):
            tally.best_loss, tally.best_step, tally.stale = loss, tally.step, 0
            self.best[...] = self.parameters.values
        if tally.stale >= PATIENCE and tally.winding_down is None and tally.done > 0.2:
            tally.winding_down = tally.done
        return loss if math.isfinite(loss) else None

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """All that `restore` needs, beside the best weights, to go on bit for bit."""
        numbers = {
            "tally": asdict(self.tally),
            "rng": self.rng.bit_generator.state,
            "updates": self.optimiser.steps,
        }
        return numbers, self._arrays()

    def restore(self, numbers: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Go on from a snapshot. The run must have been made with that snapshot's best weights."""
        self.tally = Tally(**numbers["tally"])
        self.rng.bit_generator.state = numbers["rng"]
        for name, view in self._arrays().items():
            view[...] = arrays[name].reshape(view.shape)
        self.optimiser.restored(numbers["updates"])
        self.parameters.assign(self.parameters.values)

    def _arrays(self) -> dict[str, Array]:
        groups = {
            "latest": self.parameters.named(self.parameters.values),
            "optimiser": self.optimiser.arrays(),
            "carried": self.objective.carried(),
        }
        return {
            f"{group}/{name}": a for group, arrays in groups.items() for name, a in arrays.items()
        }


@contextmanager
def _interrupts_deferred() -> Iterator[threading.Event]:
    """Turn a first Ctrl-C into a flag, so that it never lands in the middle of an update."""
    interrupted = threading.Event()

    def note(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours:
        signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
