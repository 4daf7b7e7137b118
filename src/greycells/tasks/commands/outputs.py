"""The files that a run writes: checked before it starts, and kept however it ends."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from os.path import realpath
from pathlib import Path
from typing import Any

from greycells.errors import InputError, TrainingError
from greycells.migration import open_model
from greycells.storage.atomic import check_output, remove_drafts
from greycells.storage.lock import locked
from greycells.tasks.task import Task
from greycells.terminal.output import say
from greycells.training.records import TrainingRecord


def checkpoint_of(output: Path) -> Path:
    return Path(f"{output}.checkpoint")


@contextmanager
def claimed(output: Path) -> Iterator[None]:
    """Keep other runs off this output, and clear away what killed ones left."""
    check_output(output, force=True)
    with locked(output):
        for path in (output, checkpoint_of(output), _free_name(output)):
            remove_drafts(path)
        yield


def is_checkpoint_of(model: Task, checkpoint: Path) -> bool:
    """Whether a run with just these settings wrote it."""
    return _description(checkpoint).get("settings") == model.plain_settings()


class Outputs:
    def __init__(self, model: Path, log: Path | None, force: bool, resume: bool) -> None:
        self.model, self.checkpoint, self.log = model, checkpoint_of(model), log
        self.force, self.resume = force, resume
        # An output that is not this run's own gives way only to a finished model.
        self._is_ours = not model.exists() or (resume and self._was_saved_by_this_run())

    def check(self, inputs: Sequence[Path]) -> None:
        if self.checkpoint.exists() and not (self.resume or self.force):
            raise InputError(
                f"{self.checkpoint} holds an unfinished run. Pass --resume to go on, "
                "or --force to start again."
            )
        if self.log and realpath(self.log) in map(realpath, (self.model, self.checkpoint)):
            raise InputError(
                f"The log and the model would both be {self.log}. Choose another name."
            )
        check_output(self.model, inputs=inputs, force=self.force or self._is_ours)
        for path in filter(None, (self.checkpoint, self.log)):
            check_output(path, inputs=inputs, force=self.force or self.resume)

    def save_best(self, model: Task) -> None:
        """Save the best model that the run found, whether or not it finished."""
        training = model.record_
        if training.finished:
            self._save_finished(model)
            self.checkpoint.unlink(missing_ok=True)
            say(f"Saved {self.model}: {_summary(training)}.")
            return
        place = self.model if self._is_ours else _free_name(self.model)
        try:
            model.save(place)
        except InputError as error:
            raise self._failure(error, _rescued(model)) from None
        say(f"Stopped. The best model so far is in {place}: {_summary(training)}.")

    def _save_finished(self, model: Task) -> None:
        """On a full disk, the checkpoint makes room: it is several times the model's size."""
        try:
            model.save(self.model)
        except InputError as error:
            rescued = _rescued(model)
            is_full = getattr(error.__context__, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            if not (is_full and self.checkpoint.exists()):
                raise self._failure(error, rescued) from None
            self.checkpoint.unlink()
            try:
                model.save(self.model)
            except InputError:
                raise self._failure(error, rescued or _rescued(model)) from None
            if rescued:
                shutil.rmtree(rescued.parent)

    def _failure(self, error: InputError, rescued: Path | None) -> TrainingError:
        if rescued:
            return TrainingError(f"{error} The model is in {rescued} instead: copy it from there.")
        if self.checkpoint.exists():
            return TrainingError(f"{error} Then --resume goes on from {self.checkpoint}.")
        return TrainingError(f"{error} The temporary folder would not take the model either.")

    def _was_saved_by_this_run(self) -> bool:
        """When it was stopped; or when it ended, if a kill then spared the checkpoint."""
        saved = _description(self.model).get("training", {})
        if not saved.get("finished", True):
            return True
        history = _description(self.checkpoint).get("training", {}).get("history")
        return bool(history) and saved.get("history", [])[: len(history)] == history


def _rescued(model: Task) -> Path | None:
    """Save in the temporary folder, which may be on another disk."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="greycells-"))
    except OSError:
        return None
    with suppress(InputError):
        model.save(folder / "model.safetensors")
        return folder / "model.safetensors"
    folder.rmdir()
    return None


def _free_name(output: Path) -> Path:
    names = (Path(f"{output}.best{number or ''}") for number in count())
    return next(name for name in names if not os.path.lexists(name))


def _description(path: Path) -> dict[str, Any]:
    try:
        return open_model(path).description
    except InputError:
        return {}


def _summary(training: TrainingRecord) -> str:
    loss, steps = training.valid_loss, f"{training.best_step:,} of {training.steps:,}"
    name = "training loss" if training.is_held_out is False else "loss"
    shown = "no finite loss" if loss is None else f"{name} {loss:#.4g}"
    return f"{shown} at step {steps}, in {training.seconds:.0f} s"
