"""What every task shares: its settings, scikit-learn's contract, saving, and running the loop."""

from __future__ import annotations

import logging
import math
import os
import secrets
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from greycells.backends import DEVICES, make_backend
from greycells.backends.protocol import Array, Backend
from greycells.cells import CELLS, CellLike, find_cell
from greycells.checks import number, one_of, rate, whole_number
from greycells.errors import InputError
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.graph.serialising import cell_to_json
from greycells.layers.model import Model
from greycells.layers.parameters import Parameters
from greycells.layers.stack import MAX_LAYERS
from greycells.migration import open_model
from greycells.storage.model_file import ModelFile, write_model
from greycells.tasks.checkpoints import Checkpoints
from greycells.training.loop import Run
from greycells.training.progress import Callback, Log, Progress
from greycells.training.ranks import current_ranks
from greycells.training.schedule import Schedule

FLOPS_A_SECOND = 2e11  # about what two cores do; it sizes a run, and never ends one
MUCH_THAT_IS_NEW = 0.01  # of the data; from there on, fine-tuning takes the full learning rate

logger = logging.getLogger("greycells")


@dataclass(kw_only=True, eq=False, repr=False)
class Task(Model, ABC):
    """A setting that is None follows from the data. `fit` checks them all."""

    kind: ClassVar[str]
    items: ClassVar[str] = "examples"  # what its speed is counted in
    starts_trained: ClassVar[bool] = False  # whether its first weights are already a good model
    fixed_by_init: ClassVar[tuple[str, ...]] = ("cell", "hidden_size", "embedding_size", "layers")

    cell: CellLike | None = None
    hidden_size: int | None = None
    embedding_size: int | None = None
    layers: int | None = None
    dropout: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    epochs: float | None = None
    steps: int | None = None
    max_time: float | None = None
    seed: int | None = None
    threads: int | None = None
    precision: str = "auto"
    device: str = "cpu"
    init: str | Path | Task | None = None

    def check(self) -> None:
        """Refuse a setting that can be seen to be wrong without reading any data."""
        most = {"hidden_size": MAX_SIZE, "embedding_size": MAX_SIZE, "layers": MAX_LAYERS}
        most |= {"batch_size": 2**20, "steps": 2**40, "threads": 2**20}
        for name, value in self.given().items():
            if name in most:
                whole_number(name, value, most=most[name])
            elif name in ("learning_rate", "epochs", "max_time"):
                number(name, value, below=1e12)
        rate("dropout", self.dropout or 0)
        whole_number("seed", self.seed or 0, least=0)
        one_of("precision", self.precision, ("auto", "float32", "bfloat16"))
        one_of("device", self.device, DEVICES)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **settings: Any) -> Self:
        for name, value in settings.items():
            setattr(self, one_of("The setting", name, tuple(self.get_params())), value)
        return self

    def given(self) -> dict[str, Any]:
        """The settings that are not left at their defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        return {
            name: value
            for name, value in self.get_params().items()
            if hasattr(value, "shape") or value != defaults[name]  # an array's != is no yes or no
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.given().items())})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def save(self, path: str | Path) -> None:
        file = self.to_file()
        write_model(path, file.kind, file.description, file.tensors)

    def to_file(self) -> ModelFile:
        self._require_fitted()
        description = {"settings": self._saved_settings, "training": self.training_}
        weights = self._parameters().named(self._parameters().values)
        return ModelFile(self.kind, description | self._description(), weights)

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        task = cls(**file.description["settings"], threads=threads)
        task._adopt(file)
        task.check()
        task.info()  # fails if the file lacks a figure
        Schedule(**task.training_["schedule"])  # or has a stray one
        if task.cell is not None and CELLS.get(task._cell().name) != task._cell():
            task.cell = task._cell()  # the user's own, whose file may be gone
        return task

    def __getstate__(self) -> tuple[dict[str, Any], ModelFile | None]:
        return self.get_params(), self.to_file() if hasattr(self, "training_") else None

    def __setstate__(self, state: tuple[dict[str, Any], ModelFile | None]) -> None:
        settings, file = state
        vars(self).update(settings)
        if file:
            self._adopt(file)

    def _adopt(self, file: ModelFile) -> None:
        """Take the learned parts from a file. Of a checkpoint, that is its best model so far."""
        weights = {name: array for name, array in file.tensors.items() if "/" not in name}
        self._restore(file.description, weights)
        self._saved_settings: dict[str, Any] = file.description["settings"]
        self.training_: dict[str, Any] = dict(file.description["training"])

    def _require_fitted(self) -> None:
        if not hasattr(self, "training_"):
            raise InputError(f"This {type(self).__name__} has not been trained. Call fit first.")

    def _plain_settings(self) -> dict[str, Any]:
        """The given settings as JSON holds them. Paths, threads and device are one machine's."""
        local = ("threads", "device", "init", "tokenizer", "cell")
        plain = {k: np.asarray(v).tolist() for k, v in self.given().items() if k not in local}
        return plain | ({} if self.cell is None else {"cell": find_cell(self.cell).name})

    def _backend(self, precision: str, device: str | None = None) -> Backend:
        """For training. Ranks on one machine divide its cores, and each has its own GPU."""
        ranks, threads, device = current_ranks.get(), self.threads, device or self.device
        if ranks.on_this_machine > 1:
            threads = threads or max(1, make_backend().threads // ranks.on_this_machine)
        if ranks.link and device == "cuda":
            device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        return make_backend(precision, threads, device)

    def _seed(self) -> int:
        """The given seed, or a new one that all ranks share."""
        if self.seed is not None:
            return int(self.seed)
        return current_ranks.get().leaders(secrets.randbits(31))

    def _earlier(self, checkpoints: Checkpoints) -> Self | None:
        """The model to go on from, once it is sure that no setting contradicts it."""
        checkpoints.ranks.insist_on_same(self._plain_settings() | {"init": self.init is not None})
        if checkpoints.resumed:
            earlier = type(self).from_file(checkpoints.resumed)
            checkpoints.insist_on(self._plain_settings(), earlier.info())
            return earlier
        if self.init is None:
            return None
        file = self.init.to_file() if isinstance(self.init, Task) else open_model(self.init)
        if file.kind != self.kind:
            raise InputError(f"init must be a {self.kind} model, but it is a {file.kind} model.")
        if checkpoints.ranks.link:
            checkpoints.ranks.insist_on_same({"the init model, by its checksum": file.checksum()})
        earlier = type(self).from_file(file)
        used = earlier.info()
        for name, value in self._plain_settings().items():
            if name in self.fixed_by_init and value != used.get(name, value):
                raise InputError(
                    f"The init model has {name}={used[name]!r}, not {value!r}. Leave {name} out."
                )
        return earlier

    def _step_limit(self, steps_per_epoch: float) -> int | None:
        """The tighter of `steps` and `epochs`, if either is given."""
        limits = [self.steps, self.epochs and math.ceil(self.epochs * steps_per_epoch)]
        return min((int(limit) for limit in limits if limit), default=None)

    def _scheduled(
        self, fresh: Schedule, earlier: Task | None, checkpoints: Checkpoints, novelty: float = 0.0
    ) -> Schedule:
        """A resumed run keeps its schedule, but for new limits.

        Fine-tuning goes gently, unless much is to be learned from nothing: `novelty` is the share
        of the data that the earlier model has no weights for.
        """
        if earlier and checkpoints.resumed:
            before = Schedule(**earlier.training_["schedule"])
            if checkpoints.has_new_limits(self.given()):
                return replace(before, steps=fresh.steps, seconds=fresh.seconds)
            return before
        if earlier and not self.learning_rate:
            pace = float(np.interp(novelty, (0, MUCH_THAT_IS_NEW), (0.25, 1)))
            return replace(fresh, learning_rate=fresh.learning_rate * pace)
        return fresh

    def _train(
        self, run: Run, checkpoints: Checkpoints, callback: Callback | None, log: str | Path | None
    ) -> None:
        """Run the loop. However that ends, this task is left with the best weights."""
        self._saved_settings = checkpoints.settings | self._plain_settings()
        checkpoints.restore(run)
        history_log = Log(log) if log and run.ranks.leads else None
        plans = {"the cell's equations": cell_to_json(self._cell()), **asdict(run.schedule)}
        run.ranks.insist_on_same(plans | {"the number of weights": run.parameters.count})

        def keep(values: Array) -> None:
            self._parameters().assign(values)
            tally = run.tally
            self.training_ = {
                "steps": tally.step,
                "epochs": tally.step / run.objective.steps_per_epoch,
                "seconds": tally.seconds,
                "skipped": tally.skipped,
                "best_step": tally.best_step,
                "valid_loss": tally.best_loss,
                "finished": run.finished,
                "precision": run.parameters.backend.precision,
                "schedule": asdict(run.schedule),
                "history": tally.history,
            }

        def report(progress: Progress) -> bool | None:
            if history_log:
                history_log.follow(run.tally.history)
            if callback is None:
                return None
            keep(run.parameters.values)  # so that the callback can use the model as it is now
            return callback(progress)

        def checkpoint() -> None:
            if checkpoints.path:
                keep(run.best)
                checkpoints.write(self.to_file(), run)

        try:
            run.train(report, checkpoint)
        finally:
            keep(run.best)
        if run.tally.skipped:
            logger.warning("Skipped %d step(s) whose gradient was not finite.", run.tally.skipped)
        if run.finished and run.tally.best_step == 0 and not self.starts_trained:
            logger.warning(
                "No step improved the validation loss, so the model has the weights it began with."
            )

    @abstractmethod
    def info(self) -> dict[str, Any]:
        """What the settings came to, whether they were given or not, and how training went."""

    @abstractmethod
    def _cell(self) -> Cell:
        """The cell of the trained network."""

    @abstractmethod
    def _description(self) -> dict[str, Any]:
        """What the model file needs, beside the weights, to rebuild this task."""

    @abstractmethod
    def _restore(self, description: dict[str, Any], weights: dict[str, Array]) -> None:
        """The inverse of `_description`, for data that anyone may have written."""

    @abstractmethod
    def _parameters(self) -> Parameters:
        """Of the float32 network that answers users."""
