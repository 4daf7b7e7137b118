"""The training loop: steps, validation, the best weights, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from greycells.backends.compile_time import seconds_compiling
from greycells.backends.protocol import Array
from greycells.errors import TrainingError
from greycells.training.objective import Objective, StepOutput
from greycells.training.optimiser import MAX_GRADIENT_NORM, Soap
from greycells.training.progress import Callback, Progress
from greycells.training.ranks import current_ranks
from greycells.training.records import RunningSums, Snapshot, TrainerState, TrainingRecord
from greycells.training.reducer import GradientReducer
from greycells.training.schedule import DECAY, Schedule
from greycells.training.signals import interrupts_deferred

HISTORY = 100  # entries for a whole run
WIND_DOWN = 0.15  # of the run so far, over which the learning rate then falls to nothing
EXTENSION = 1.5  # times as many steps, for a run that is still improving when its rate should fall
WORTH_EXTENDING = 0.01, 0.04  # the least gain over the last third: in nats, and as a share
BAD_STEPS = 25  # in a row, after which training has diverged for good
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 3.0, 0.02  # as often as both allow


class Requests(NamedTuple):
    """What is wanted between two steps. It holds for all ranks if one wants it."""

    pause: bool = False
    interrupt: bool = False
    checkpoint: bool = False


class Trainer:
    """One run of training. However it ends, `best` holds the best weights that it saw."""

    def __init__(self, objective: Objective, schedule: Schedule, seed: int) -> None:
        self.objective, self.schedule, self.parameters = objective, schedule, objective.parameters
        self.ranks = current_ranks.get()
        self.optimiser = Soap(
            self.parameters,
            schedule.weight_decay,
            schedule.max_precondition_size,
            schedule.momentum,
            schedule.nesterov,
        )
        self._reducer = GradientReducer(self.ranks, self.optimiser)
        self.rng = np.random.default_rng([seed, 1])
        self.state = TrainerState()
        self.best = np.array(self.parameters.values)
        self.finished = False
        self._origin = 0.0
        self._reserve = 0.0  # seconds, for the last validation
        self._step_seconds = 0.0  # seconds that the latest step took

    def train(self, callback: Callback, checkpoint: Callable[[], None]) -> None:
        """Run until the schedule ends, the callback pauses it, or Ctrl-C, which is raised again."""
        self._origin += self._clock() - self.state.seconds
        wanted = agreed = Requests()
        with interrupts_deferred() as interrupted:
            if self.state.best_loss is None:
                self._validate()
            if self.ranks.link:  # so that a restart always has something to go on from
                checkpoint()
            next_checkpoint = self._clock() + CHECKPOINT_SECONDS
            while not (agreed.pause or agreed.interrupt):
                progress, heard = self._step(wanted)
                is_due = self.ranks.leads and self._clock() > next_checkpoint
                wanted = Requests(bool(callback(progress)), interrupted.is_set(), is_due)
                if self.finished:
                    return
                # Requests travel with the next step's gradients, so ranks heed them one step later.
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

    def _step(self, wanted: Requests) -> tuple[Progress, Requests]:
        """Every decision rests on numbers that all ranks share, so they never part ways."""
        state, schedule, start = self.state, self.schedule, self._clock()
        output = self.objective.learn(state.step, self.rng, self.optimiser.gradients)
        next_end = start + 2 * max(self._step_seconds, self._clock() - start) + self._reserve
        times = (start, next_end) if self.ranks.leads else (0.0, 0.0)
        output, (began, next_end, *requests) = self._reducer.gradients(output, (*times, *wanted))
        rate = self._rate(schedule.done(state.step + 0.5, began))
        if math.isfinite(output.loss):
            norm = self.optimiser.step(rate, output.rows, output.norm)
            self._reducer.complete(self.parameters.values)
        else:
            norm = math.nan
            self.optimiser.discard()
        state.step += 1
        self._count(output, norm)

        self._step_seconds, before = self._clock() - start, state.done
        state.done = min(1.0, schedule.done(state.step, next_end))
        end = 1.0 if state.winding_down is None else state.winding_down * (1 + WIND_DOWN)
        self.finished = state.done >= min(1.0, end)
        if state.bad_steps >= (min(5, state.step) if self.finished else BAD_STEPS):
            self.finished = False
            raise TrainingError(
                f"Training diverged at step {state.step - state.bad_steps + 1}: from there on the "
                f"loss was huge or not finite. The best weights, from step {state.best_step}, are "
                f"kept. Try a learning rate below {schedule.learning_rate:g}."
            )

        valid_loss = None
        if self.finished or int(state.done * schedule.validations) > state.validations:
            state.validations = int(state.done * schedule.validations)
            valid_loss = self._validate()
        state.seconds = self._clock()
        progress = self._progress(rate, valid_loss)
        if valid_loss is not None or int(state.done * HISTORY) > int(before * HISTORY):
            state.history.append(progress)
            state.since_entry = RunningSums()
        if valid_loss is not None and self._is_too_short():
            steps = min(schedule.most_steps, round(EXTENSION * (schedule.steps or 0)))
            self.schedule = replace(schedule, steps=steps)
            state.done = self.schedule.done(state.step, next_end)
            state.validations = int(state.done * schedule.validations)
        return progress, Requests(*map(bool, requests))

    def _is_too_short(self) -> bool:
        """Whether the learning rate is about to decay, though the loss is still falling fast."""
        state, schedule = self.state, self.schedule
        is_at_decay = state.validations == math.ceil((1 - DECAY) * schedule.validations)
        has_room = schedule.most_steps > (schedule.steps or math.inf) and not self.finished
        if not (is_at_decay and has_room and state.is_held_out and state.winding_down is None):
            return False
        losses = [entry.valid_loss for entry in state.history if entry.step < 0.7 * state.step]
        earlier, (nats, share) = min(filter(None, losses), default=0.0), WORTH_EXTENDING
        return earlier - (state.best_loss or 0.0) > max(nats, share * earlier)

    def _rate(self, done: float) -> float:
        began = self.state.winding_down
        left = 1.0 if began is None else 1 - (done - began) / (began * WIND_DOWN)
        return self.schedule.rate(done) * min(1.0, max(0.0, left))

    def _count(self, output: StepOutput, norm: float) -> None:
        state, sums = self.state, self.state.since_entry
        if not math.isfinite(norm):
            state.skipped += 1
            state.bad_steps += 1
            self.objective.forget()
            return
        if state.first_loss is None:
            state.first_loss = float(output.loss)
        is_huge = output.loss > 10 * abs(state.first_loss) + 10
        state.bad_steps = state.bad_steps + 1 if is_huge else 0
        sums.steps += 1
        sums.items += int(output.items)
        sums.loss += float(output.loss)
        sums.norm += norm
        sums.clipped += norm > MAX_GRADIENT_NORM

    def _progress(self, rate: float, valid_loss: float | None) -> Progress:
        state, sums = self.state, self.state.since_entry
        steps = sums.steps
        seconds = state.seconds - (state.history[-1].seconds if state.history else 0.0)
        done = max(state.done, state.history[-1].done if state.history else 0.0)  # if extended
        return Progress(
            step=state.step,
            epoch=state.step / self.objective.steps_per_epoch,
            done=1.0 if self.finished else done,
            seconds=state.seconds,
            items_per_second=sums.items / max(seconds, 1e-9),
            learning_rate=rate,
            train_loss=sums.loss / steps if steps else None,
            gradient_norm=sums.norm / steps if steps else None,
            clipped=sums.clipped / steps if steps else 0.0,
            skipped=state.skipped,
            valid_loss=valid_loss,
        )

    def _validate(self) -> float | None:
        state, start = self.state, self._clock()
        found, comparison, state.is_held_out, own = self.objective.validate()
        loss, own_loss = self.ranks.leaders([float(found), own])
        self._reserve = self._clock() - start
        state.stale += 1
        if math.isfinite(loss) and (state.best_loss is None or loss < state.best_loss):
            state.best_loss, state.best_step, state.stale = loss, state.step, 0
            state.comparison = comparison if comparison and comparison.is_finite else None
            self.best[...] = np.asarray(self.parameters.values)
        # A blend may ignore a network until that has caught up, which is no reason to stop.
        if own_loss is not None and own_loss < 0.99 * (state.best_own_loss or math.inf):
            state.best_own_loss, state.stale = own_loss, 0
        is_stale = state.stale >= self.schedule.patience
        if is_stale and state.winding_down is None and state.done > 0.2:
            state.winding_down = state.done
        return loss if math.isfinite(loss) else None

    def record(self) -> TrainingRecord:
        state, precision = self.state, self.parameters.backend.precision
        return TrainingRecord(
            steps=state.step,
            epochs=state.step / self.objective.steps_per_epoch,
            seconds=state.seconds,
            skipped=state.skipped,
            best_step=state.best_step,
            valid_loss=state.best_loss,
            comparison=state.comparison,
            is_held_out=state.is_held_out,
            finished=self.finished,
            precision=precision if precision in ("bfloat16", "int8") else "float32",  # type: ignore[arg-type]
            schedule=self.schedule,
            history=state.history,
        )

    def snapshot(self) -> tuple[Snapshot, dict[str, Array]]:
        """All that `restore` needs, beside the best weights. Every rank takes part."""
        snapshot = Snapshot(self.state, dict(self.rng.bit_generator.state), self.optimiser.steps)
        self._reducer.complete(self.optimiser.means)
        self._reducer.complete(self.optimiser.squares)
        carried = {f"carried/{name}": array for name, array in self.objective.carried().items()}
        return snapshot, {name: np.asarray(a) for name, a in (self._arrays() | carried).items()}

    def restore(self, snapshot: Snapshot, arrays: Mapping[str, Array]) -> None:
        """Go on from a snapshot. The run must have been made with that snapshot's best weights."""
        self.state = snapshot.state
        if self.state.best_loss is None:
            self._validate()
        self.rng.bit_generator.state = snapshot.rng
        for name, view in self._arrays().items():
            view[...] = arrays[name].reshape(view.shape)
        carried = (name for name in arrays if name.startswith("carried/"))
        self.objective.carry({name.removeprefix("carried/"): arrays[name] for name in carried})
        self.optimiser.restored(snapshot.optimiser_steps)
        self.parameters.assign(self.parameters.values)

    def _arrays(self) -> dict[str, Array]:
        groups = {
            "latest": self.parameters.named(self.parameters.values),
            "optimiser": self.optimiser.arrays(),
        }
        return {
            f"{group}/{name}": a for group, arrays in groups.items() for name, a in arrays.items()
        }
