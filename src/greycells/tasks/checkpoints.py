"""A run's checkpoint: a model file of the best weights so far, with the rest of the run added."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from greycells.errors import InputError
from greycells.migration import open_model
from greycells.storage.atomic import check_output
from greycells.storage.model_file import ModelFile, write_model
from greycells.training.loop import Run
from greycells.training.ranks import current_ranks

MAY_CHANGE = ("steps", "epochs", "max_time")

logger = logging.getLogger("greycells")


class Checkpoints:
    """`resumed` is the checkpoint to go on from, if the run was asked to.

    Only the first rank reads and writes the file, so the machines need share no disk.
    """

    def __init__(self, path: str | Path | None, resume: bool, kind: str) -> None:
        self.path, self.ranks = None if path is None else Path(path), current_ranks.get()
        self.resumed: ModelFile | None = None
        self.settings: dict[str, Any] = {}
        self._data, self._is_failing = "", False
        self.ranks.insist_on_same(
            {"task": kind, "resume": bool(resume), "checkpoints": path is not None}
        )
        if self.path and self.ranks.leads:
            check_output(self.path, force=True)
        if resume:
            file = self._read(kind) if self.ranks.leads else ModelFile(kind, {}, {})
            self.resumed = self._leaders(file) if self.ranks.link else file
            self.settings = self.resumed.description["settings"]

    def _read(self, kind: str) -> ModelFile:
        if not (self.path and self.path.exists()):
            where = f" at {self.path}" if self.path else ""
            raise InputError(f"There is no checkpoint{where} to resume. Start without --resume.")
        file = open_model(self.path)
        if file.kind != kind or "run" not in file.description:
            raise InputError(f"{self.path} is not a checkpoint of a {kind} model.")
        return file

    def _leaders(self, file: ModelFile) -> ModelFile:
        packed = np.frombuffer(bytearray(safetensors.numpy.save(file.tensors)), np.uint8)
        description, size = self.ranks.leaders((file.description, len(packed)))
        packed = self.ranks.leaders_array(packed if self.ranks.leads else np.empty(size, np.uint8))
        return ModelFile(file.kind, description, safetensors.numpy.load(packed.tobytes()))

    def insist_on(self, settings: dict[str, Any], used: dict[str, Any]) -> None:
        """Refuse a setting that the run did not begin with. One that is left out stays the same."""
        for name, value in settings.items():
            before = used.get(name, self.settings.get(name))
            if name not in MAY_CHANGE and value not in (before, self.settings.get(name)):
                raise InputError(
                    f"The run in {self.path} began with {name}={before!r}, not {value!r}. "
                    "Leave the setting out, or start again without --resume."
                )

    def has_new_limits(self, settings: dict[str, Any]) -> bool:
        return any(
            settings[name] != self.settings.get(name) for name in settings.keys() & MAY_CHANGE
        )

    def insist_on_data(self, digest: str) -> None:
        self._data = digest
        self.ranks.insist_on_same({"their data, by its checksum": digest})
        if self.resumed and self.resumed.description["data"] != digest:
            raise InputError(
                f"The data has changed since {self.path} was written. Give the same files, "
                "or train on the new ones from that checkpoint with --init."
            )

    def restore(self, run: Run) -> None:
        if self.resumed:
            try:
                run.restore(self.resumed.description["run"], self.resumed.tensors)
            except (KeyError, OverflowError, TypeError, ValueError) as error:
                raise InputError(
                    f"{self.path} does not fit the run that it describes ({error!r:.80}). "
                    "Start again without --resume, or from its best weights with --init."
                ) from error
            self.resumed = None
            logger.info("Resuming after step %s.", f"{run.tally.step:,}")

    def write(self, model: ModelFile, run: Run) -> None:
        """A checkpoint that cannot be written never ends a run: there may be room for the next."""
        assert self.path
        numbers, arrays = run.snapshot()
        if not self.ranks.leads:
            return
        description = model.description | {"run": numbers, "data": self._data}
        try:
            write_model(self.path, model.kind, description, model.tensors | arrays)
            self._is_failing = False
        except InputError as error:
            if not self._is_failing:
                logger.warning("%s Training goes on, and will try again.", error)
            self._is_failing = True
