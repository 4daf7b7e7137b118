"""A run's checkpoint: a model file of the best weights so far, with the rest of the run added."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from greycells.errors import InputError, spelled
from greycells.migration import open_model
from greycells.storage.atomic import check_output
from greycells.storage.model_file import ModelFile, write_model
from greycells.storage.structs import Struct, from_plain, to_plain
from greycells.training.loop import Trainer
from greycells.training.ranks import current_ranks
from greycells.training.records import Snapshot

MAY_CHANGE = ("steps", "epochs", "max_time")

logger = logging.getLogger("greycells")


class Checkpoint(Struct, frozen=True):
    """What a checkpoint's description has beyond a model's."""

    data_digest: str | None  # None where it cannot be computed again
    trainer: Snapshot


class Checkpoints:
    """`resumed` is the file to go on from, if the run was asked to.

    Only the first rank reads and writes the file, so the machines need share no disk.
    """

    def __init__(self, path: str | Path | None, resume: bool, kind: str) -> None:
        self.path, self.ranks = None if path is None else Path(path), current_ranks.get()
        self.resumed: ModelFile | None = None
        self.settings: dict[str, Any] = {}
        self._digest, self._is_failing = "", False
        self.ranks.insist_on_same(
            {"task": kind, "resume": bool(resume), "checkpoints": path is not None}
        )
        if self.path and self.ranks.leads:
            check_output(self.path, force=True)
        if resume:
            self.resumed = self._open(kind)
            self._saved = from_plain(self.resumed.description["checkpoint"], Checkpoint)
            self.settings = from_plain(self.resumed.description.get("settings"), dict[str, Any])

    @property
    def needs_digest(self) -> bool:
        return bool(self.path or self.ranks.link)

    def _open(self, kind: str) -> ModelFile:
        if not self.ranks.leads:
            with tempfile.TemporaryDirectory() as folder:
                data = self.ranks.leaders_array(np.empty(self.ranks.leaders(None), np.uint8))
                data.tofile(copy := Path(folder, "checkpoint"))
                return open_model(copy)
        if not (self.path and self.path.exists()):
            where = f" at {self.path}" if self.path else ""
            raise InputError(f"There is no checkpoint{where} to resume. Start without {_resume()}.")
        file = open_model(self.path)
        if file.kind != kind or not file.description.get("checkpoint"):
            raise InputError(f"{self.path} is not a checkpoint of a {kind} model.")
        if self.ranks.link:
            data = np.fromfile(self.path, np.uint8)
            self.ranks.leaders(len(data))
            self.ranks.leaders_array(data)
        return file

    def insist_on(self, settings: dict[str, Any], used: dict[str, Any]) -> None:
        """Refuse a setting that the run did not begin with. One that is left out stays the same."""
        for name, value in settings.items():
            before = used.get(name, self.settings.get(name))
            if name not in MAY_CHANGE and value not in (before, self.settings.get(name)):
                raise InputError(
                    f"The run in {self.path} began with {name}={before!r}, not {value!r}. "
                    f"Leave the setting out, or start again without {_resume()}."
                )

    def has_new_limits(self, settings: dict[str, Any]) -> bool:
        return any(
            settings[name] != self.settings.get(name) for name in settings.keys() & MAY_CHANGE
        )

    def insist_on_data(self, digest: str) -> None:
        self._digest = digest
        self.ranks.insist_on_same({"their data, by its checksum": digest})
        if self.resumed and self._saved.data_digest not in (digest, None):
            raise self.changed_data()

    @property
    def lacks_digest(self) -> bool:
        return bool(self.resumed) and self._saved.data_digest is None

    def changed_data(self, evidence: str = "") -> InputError:
        return InputError(
            f"The data has changed since {self.path} was written. Give the same files, "
            f"or train on the new ones with {spelled('init', str(self.path))}. {evidence}".rstrip()
        )

    def restore(self, trainer: Trainer) -> None:
        if not self.resumed:
            return
        try:
            trainer.restore(self._saved.trainer, self.resumed.tensors)
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.path} does not fit the run that it describes ({error!r:.80}). "
                f"Start again without {_resume()}, or from its weights with {spelled('init')}."
            ) from error
        if self.lacks_digest:
            logger.warning(
                f"{self.path} is from an earlier greycells, whose checksum of the data cannot be "
                "computed again. The data fits the checkpoint's schema, and is taken as the same."
            )
        self.resumed = None
        logger.info("Resuming after step %s.", f"{trainer.state.step:,}")

    def write(self, model: ModelFile, trainer: Trainer) -> None:
        """A checkpoint that cannot be written never ends a run: there may be room for the next."""
        assert self.path
        snapshot, arrays = trainer.snapshot()
        if not self.ranks.leads:
            return
        added = {"checkpoint": to_plain(Checkpoint(self._digest, snapshot))}
        try:
            write_model(self.path, model.kind, model.description | added, model.tensors | arrays)
            self._is_failing = False
        except InputError as error:
            if not self._is_failing:
                logger.warning("%s Training goes on, and will try again.", error)
            self._is_failing = True


def _resume() -> str:
    return spelled("resume", True)
