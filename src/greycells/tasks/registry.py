"""Every task. They are listed by name, so that using one imports nothing that another needs."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple


class Entry(NamedTuple):
    """A task's folder has the class in `model.py`, and its command line in `commands.py`."""

    kind: str  # the folder's name, and the model file's `kind`
    class_name: str
    command: str  # as in `greycells train COMMAND`

    @property
    def model(self) -> str:
        return f"greycells.tasks.{self.kind}.model:{self.class_name}"

    @property
    def commands(self) -> ModuleType:
        """It has `train`, `predict`, `evaluate` and `read_inspected`."""
        return import_module(f"greycells.tasks.{self.kind}.commands")

    def optional(self, name: str) -> ModuleType | None:
        """A module that the folder may lack.

        `exporting` has `exportable` and `feed`, and `report` has `TaskSubject`.
        """
        module = f"greycells.tasks.{self.kind}.{name}"
        return import_module(module) if find_spec(module) else None


TASKS = {
    entry.kind: entry
    for entry in (
        Entry("language", "LanguageModel", "text"),
        Entry("classify", "Classifier", "classify"),
        Entry("regress", "Regressor", "regress"),
        Entry("tag", "Tagger", "tag"),
        Entry("forecast", "Forecaster", "forecast"),
        Entry("translate", "Translator", "translate"),
        Entry("transcribe", "Transcriber", "transcribe"),
    )
}
