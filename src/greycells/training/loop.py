"""The training loop: steps, validation, the best weights, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.compile_time import seconds_compiling
from greycells.backends.protocol import Array
from greycells.errors import TrainingError
from greycells.training.objective import Lesson, Objective
from greycells.training.optimiser import LONGEST_GRADIENT, AdamW
from greycells.training.pooling import Pool
from greycells.training.progress import Callback, Progress
from greycells.training.ranks import current_ranks
from greycells.training.schedule import Schedule
from greycells.training.signals import interrupts_deferred

HISTORY = 100  # entries for a whole run
PATIENCE = 3  # validations without a better loss, after which the run winds down early
WIND_DOWN = 0.15  # of the run so far, over which the learning rate then falls to nothing
BAD_STEPS = 25  # in a row, after which training has diverged for good
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 3.0, 0.02  # as often as both allow


class Wishes(NamedTuple):
    """What is wanted between two steps. It holds for all ranks if one wants it."""

    pause: bool = False
    interrupt: bool = False
    checkpoint: bool = False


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
        self.ranks = current_ranks.get()
        self.optimiser = AdamW(self.parameters, schedule.weight_decay, schedule.rotate_up_to)
        self._pool = Pool(self.ranks, self.optimiser)
        self.rng = np.random.default_rng([seed, 1])
        self.tally = Tally()
        self.best = np.array(self.parameters.values)
        self.finished = False
        self._origin = 0.0
        self._reserve = 0.0  # seconds, for the last validation
        self._pace = 0.0  # seconds that the latest step took

    def train(self, callback: Callback, checkpoint: Callable[[], None]) -> None:
        """Run until the schedule ends, the callback pauses it, or Ctrl-C, which is raised again."""
        self._origin += self._clock() - self.tally.seconds
        wanted = agreed = Wishes()
        with interrupts_deferred() as interrupted:
            if self.tally.best_loss is None:
                self._validate()
            if self.ranks.link:  # so that a restart always has something to go on from
                checkpoint()
            next_checkpoint = self._clock() + CHECKPOINT_SECONDS
            while not (agreed.pause or agreed.interrupt):
                progress, heard = self._step(wanted)
                is_due = self.ranks.leads and self._clock() > next_checkpoint
                wanted = Wishes(bool(callback(progress)), interrupted.is_set(), is_due)
                if self.finished:
                    return
                # Wishes travel with the next step's gradients, so ranks heed them one step later.
                agreed = heard if self.ranks.link else wanted
                if any(agreed):
                    start = self._clock()
                    checkpoint()
                    took = self._clock() - start
                    next_checkpoint = start + max(CHECKPOINT_SECONDS, took / CHECKPOINT_SHARE)
                    wanted = wanted._replace(checkpoint=False)
            self._validate()  # after the checkpoint, so that resuming is as if unpaused
        if agreed.interrupt or (interrupted.is_set() and not self.ranks.link):
            raise KeyboardInterrupt

    def _clock(self) -> float:
        """Seconds of training so far, which leaves out compiling."""
        return time.perf_counter() - seconds_compiling() - self._origin

    def _step(self, wanted: Wishes) -> tuple[Progress, Wishes]:
        """Every decision rests on numbers that all ranks share, so they never part ways."""
        tally, schedule, start = self.tally, self.schedule, self._clock()
        lesson = self.objective.learn(tally.step, self.rng, self.optimiser.gradients)
        next_end = start + 2 * max(self._pace, self._clock() - start) + self._reserve
        times = (start, next_end) if self.ranks.leads else (0.0, 0.0)
        lesson, (began, next_end, *wishes) = self._pool.gradients(lesson, (*times, *wanted))
        rate = self._rate(schedule.done(tally.step + 0.5, began))
        if math.isfinite(lesson.loss):
            norm = self.optimiser.step(rate, lesson.rows, lesson.norm)
            self._pool.complete(self.parameters.values)
        else:
            norm = math.nan
            self.optimiser.discard()
        tally.step += 1
        self._count(lesson, norm)

        self._pace, before = self._clock() - start, tally.done
        tally.done = min(1.0, schedule.done(tally.step, next_end))
        end = 1.0 if tally.winding_down is None else tally.winding_down * (1 + WIND_DOWN)
        self.finished = tally.done >= min(1.0, end)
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
        return progress, Wishes(*map(bool, wishes))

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
        is_huge = lesson.loss > 10 * tally.first_loss + 10
        tally.bad_steps = tally.bad_steps + 1 if is_huge else 0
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
        loss = self.ranks.leaders(float(self.objective.validate()))
        self._reserve = self._clock() - start
        tally.stale += 1
        if math.isfinite(loss) and (tally.best_loss is None or loss < tally.best_loss):
            tally.best_loss, tally.best_step, tally.stale = loss, tally.step, 0
            self.best[...] = np.asarray(self.parameters.values)
        if tally.stale >= PATIENCE and tally.winding_down is None and tally.done > 0.2:
            tally.winding_down = tally.done
        return loss if math.isfinite(loss) else None

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """All that `restore` needs, beside the best weights, to go on bit for bit.

        Every rank takes part.
        """
        numbers = {
            "tally": asdict(self.tally),
            "rng": self.rng.bit_generator.state,
            "updates": self.optimiser.steps,
        }
        self._pool.complete(self.optimiser.means)
        self._pool.complete(self.optimiser.squares)
        carried = {f"carried/{name}": array for name, array in self.objective.carried().items()}
        return numbers, {name: np.asarray(a) for name, a in (self._arrays() | carried).items()}

    def restore(self, numbers: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Go on from a snapshot. The run must have been made with that snapshot's best weights."""
        self.tally = Tally(**numbers["tally"])
        self.rng.bit_generator.state = numbers["rng"]
        for name, view in self._arrays().items():
            view[...] = arrays[name].reshape(view.shape)
        carried = (name for name in arrays if name.startswith("carried/"))
        self.objective.carry({name.removeprefix("carried/"): arrays[name] for name in carried})
        self.optimiser.restored(numbers["updates"])
        self.parameters.assign(self.parameters.values)

    def _arrays(self) -> dict[str, Array]:
        groups = {
            "latest": self.parameters.named(self.parameters.values),
            "optimiser": self.optimiser.arrays(),
        }
        return {
            f"{group}/{name}": a for group, arrays in groups.items() for name, a in arrays.items()
        }
