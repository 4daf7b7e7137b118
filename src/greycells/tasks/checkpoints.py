"""A run's checkpoint: a model file of the best weights so far, with the rest of the run added."""

import logging
from pathlib import Path
from typing import Any

from greycells.errors import InputError
from greycells.storage.atomic import check_output
from greycells.storage.model_file import ModelFile, read_model, write_model
from greycells.training.loop import Run

MAY_CHANGE = ("steps", "epochs", "max_time")

logger = logging.getLogger("greycells")


class Checkpoints:
    """`resumed` is the checkpoint to go on from, if the run was asked to."""

    def __init__(self, path: str | Path | None, resume: bool, kind: str) -> None:
        self.path = None if path is None else Path(path)
        self.resumed: ModelFile | None = None
        self.settings: dict[str, Any] = {}
        self._data = ""
        if self.path:
            check_output(self.path, force=True)
        if not resume:
            return
        if not (self.path and self.path.exists()):
            where = f" at {self.path}" if self.path else ""
            raise InputError(f"There is no checkpoint{where} to resume. Start without --resume.")
        self.resumed = read_model(self.path)
        if self.resumed.kind != kind or "run" not in self.resumed.description:
            raise InputError(f"{self.path} is not a checkpoint of a {kind} model.")
        self.settings = self.resumed.description["settings"]

    def insist_on(self, settings: dict[str, Any], used: dict[str, Any]) -> None:
        """Refuse a setting that the run did not begin with. One that is left out stays the same."""
        for name, value in settings.items():
            before = used.get(name, self.settings.get(name))
            if (
                self.resumed
                and name not in MAY_CHANGE
                and value not in (before, self.settings.get(name))
            ):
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
        if self.resumed and self.resumed.description["data"] != digest:
            raise InputError(
                f"The data has changed since {self.path} was written. Give the same files, "
                "or train on the new ones from that checkpoint with --init."
            )

    def restore(self, run: Run) -> None:
        if self.resumed:
            run.restore(self.resumed.description["run"], self.resumed.tensors)
            self.resumed = None
            logger.info("Resuming after step %s.", f"{run.tally.step:,}")

    def write(self, model: ModelFile, run: Run) -> None:
        assert self.path
        numbers, arrays = run.snapshot()
        description = model.description | {"run": numbers, "data": self._data}
        write_model(self.path, model.kind, description, model.tensors | arrays)
