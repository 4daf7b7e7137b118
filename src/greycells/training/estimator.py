"""The fit pipeline, from settings and data to a trained graph, under scikit-learn's contract."""

from __future__ import annotations

import logging
import math
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypedDict, TypeVar, runtime_checkable

import numpy as np
from msgspec.structs import asdict, replace

from greycells.backends import DEVICES, make_backend
from greycells.backends.cpu.cores import default_threads
from greycells.backends.cpu.target import chosen_target
from greycells.backends.protocol import Array, Backend
from greycells.checks import number, one_of, whole_number
from greycells.errors import InputError
from greycells.migration import open_model
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import Struct, from_plain, to_plain
from greycells.training.budget import FLOPS_A_SECOND
from greycells.training.checkpoints import Checkpoint, Checkpoints
from greycells.training.digest import digest_of
from greycells.training.loop import Trainer
from greycells.training.memory import check_memory
from greycells.training.objective import Objective
from greycells.training.outcome import report_outcome
from greycells.training.progress import Callback, Log, Progress
from greycells.training.ranks import current_ranks
from greycells.training.records import TrainingRecord
from greycells.training.schedule import Schedule
from greycells.training.speed import measured_flops_a_second

MUCH_THAT_IS_NEW = 0.01  # of the data; from there on, fine-tuning takes the full learning rate
NARROWEST_IN_INT8 = 128  # units; in a narrower layer, quantising costs what it saves

logger = logging.getLogger("greycells")

Schema = TypeVar("Schema")
Layout = TypeVar("Layout")
Chosen = TypeVar("Chosen")


@runtime_checkable
class Saved(Protocol):
    """A model or a network."""

    def to_file(self) -> ModelFile: ...


class RunOptions(TypedDict, total=False):
    """What every `fit` takes beside its data; `LanguageModel.fit` describes them."""

    callback: Callback | None
    log: str | Path | None
    checkpoint: str | Path | None
    resume: bool


class Description(Struct, Generic[Schema, Layout, Chosen], frozen=True):
    """All that a trained model's file holds beside the weights."""

    settings: dict[str, Any]  # `Estimator.check` checks them
    graph: Graph
    schema: Schema
    layout: Layout | None
    hyperparameters: Chosen
    training: TrainingRecord
    checkpoint: Checkpoint | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(ABC):
    """A setting that is None follows from the data. `fit` checks them all.

    `_prepare` is the one way from data to a trainer. A subclass fills in the hooks that it calls.
    """

    kind: ClassVar[str]
    schema_type: ClassVar[Any] = dict
    layout_type: ClassVar[Any] = dict
    hyperparameters_type: ClassVar[Any]
    items: ClassVar[str] = "examples"  # what its speed is counted in
    quantises: ClassVar[bool] = False  # whether the precision "auto" may be int8
    fixed_by_init: ClassVar[tuple[str, ...]] = ()
    unsaved: ClassVar[tuple[str, ...]] = ("threads", "device", "init")  # they are one machine's

    batch_size: int | None = None
    learning_rate: float | None = None
    epochs: float | None = None
    steps: int | None = None
    max_time: float | None = None
    seed: int | None = None
    threads: int | None = None
    precision: str = "auto"
    device: str = "cpu"
    init: str | Path | Saved | None = None

    schema_: Any = field(init=False)  # what was learned from the data, to encode it
    layout_: Any = field(init=False, default=None)  # how the command line read the training file
    hyperparameters_: Any = field(init=False)
    executor_: Executor = field(init=False)  # in float32 on the CPU; it answers users
    record_: TrainingRecord = field(init=False)

    def check(self) -> None:
        """Refuse a setting that can be seen to be wrong without reading any data."""
        most = {"batch_size": 2**20, "steps": 2**40, "threads": 2**20}
        for name, value in self.given().items():
            if name in most:
                whole_number(name, value, most=most[name])
            elif name in ("learning_rate", "epochs", "max_time"):
                number(name, value, below=1e12)
        whole_number("seed", self.seed or 0, least=0)
        one_of("precision", self.precision, ("auto", "float32", "bfloat16", "int8"))
        one_of("device", self.device, DEVICES)

    def check_device(self) -> None:
        """Refuse a GPU that is missing, or whose extra is not installed."""
        if self.device != "cpu":
            self._backend(self.precision)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.init}

    def set_params(self, **settings: Any) -> Self:
        for name, value in settings.items():
            setattr(self, one_of("The setting", name, tuple(self.get_params())), value)
        return self

    def given(self) -> dict[str, Any]:
        """The settings that are not left at their defaults."""
        defaults = {each.name: each.default for each in fields(self)}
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

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    @property
    def is_fitted(self) -> bool:
        return hasattr(self, "record_")

    @property
    def _starts_trained(self) -> bool:
        """Whether its first weights are already a good model."""
        return False

    @property
    def training_(self) -> dict[str, Any]:
        """`record_`, as dicts and lists."""
        return dict(to_plain(self.record_))

    def info(self) -> dict[str, Any]:
        """What the settings came to, whether they were given or not, and how training went."""
        self._require_fitted()
        return {
            **self._facts(),
            "parameters": self.executor_.parameters.count,
            **self.record_.facts(),
            **asdict(self.hyperparameters_),
        }

    def to_file(self) -> ModelFile:
        self._require_fitted()
        description = Description(
            settings=self._saved_settings,
            graph=self.executor_.graph,
            schema=self.schema_,
            layout=self.layout_,
            hyperparameters=self.hyperparameters_,
            training=self.record_,
        )
        parameters = self.executor_.parameters
        return ModelFile(self.kind, to_plain(description), parameters.named(parameters.values))

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        try:
            estimator = cls(**file.description["settings"], threads=threads)
        except (KeyError, TypeError):
            raise InputError(f"Its settings are not those of a {cls.__name__}.") from None
        estimator.check()
        estimator._adopt(file)
        return estimator

    def _adopt(self, file: ModelFile) -> None:
        """Take the learned parts from a file. Of a checkpoint, that is its best model so far."""
        types = self.schema_type, self.layout_type, self.hyperparameters_type
        saved = from_plain(file.description, Description[types])  # type: ignore[misc,valid-type]
        self.layout_ = saved.layout
        self.hyperparameters_, self._saved_settings = saved.hyperparameters, saved.settings
        self._use(saved.schema)
        self._check_graph(saved.graph)
        self._hold(saved.graph)
        self.executor_.parameters.load({k: v for k, v in file.tensors.items() if "/" not in k})
        self.record_ = saved.training

    def _require_fitted(self) -> None:
        if not self.is_fitted:
            raise InputError(f"This {type(self).__name__} has not been trained. Call fit first.")

    def plain_settings(self) -> dict[str, Any]:
        """The given settings as JSON holds them."""
        given = self.given().items()
        return {name: self._plain(name, value) for name, value in given if name not in self.unsaved}

    def _plain(self, name: str, value: Any) -> Any:
        return np.asarray(value).tolist()

    def _used(self) -> dict[str, Any]:
        """What the settings came to, to compare with the `plain_settings` of a later run."""
        return self.info()

    def _hold(self, graph: Graph) -> None:
        self.executor_ = Executor(graph, self._backend("float32", "cpu"))

    def _backend(self, precision: str, device: str | None = None) -> Backend:
        """For training. Ranks on one machine divide its cores, and each has its own GPU."""
        ranks, threads, device = current_ranks.get(), self.threads, device or self.device
        if ranks.on_this_machine > 1:
            threads = threads or default_threads(ranks.on_this_machine)
        if ranks.link and device == "cuda":
            device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        return make_backend(precision, threads, device)

    def _seed(self) -> int:
        """The given seed, or a new one that all ranks share."""
        if self.seed is not None:
            return int(self.seed)
        return current_ranks.get().leaders(secrets.randbits(31))

    @abstractmethod
    def fit(self, *data: Any, **options: Any) -> Self:
        """Train, with `valid` and the `RunOptions`. It wraps the data, and calls `_fit`."""

    def _fit(self, data: Any, valid: Any, options: RunOptions) -> Self:
        """A mistake that is found before the first step leaves the estimator as it was."""
        self.check()
        for name in options:
            one_of("An option of fit", name, ("valid", *RunOptions.__annotations__))
        resume, log = options.get("resume", False), options.get("log")
        checkpoints = Checkpoints(options.get("checkpoint"), resume, self.kind)
        history_log = Log(log) if log and checkpoints.ranks.leads else None
        before = dict(vars(self))
        try:
            trainer = self._prepare(data, valid, checkpoints)
        except BaseException:
            self.__dict__ = before
            raise
        self._train(trainer, checkpoints, options.get("callback"), history_log)
        return self

    def _prepare(self, data: Any, valid: Any, checkpoints: Checkpoints) -> Trainer:
        earlier = self._earlier(checkpoints, data)
        resumed = earlier if checkpoints.resumed else None
        vars(self).pop("record_", None)
        self._saved_settings = checkpoints.settings | self.plain_settings()
        self._begin(earlier)

        if resumed:
            self._use(resumed.schema_)
        else:
            self._use(self._adapted(earlier.schema_, data) if earlier else self._study(data))
        encoded, encoded_valid = self._encode_for_run(data, valid, checkpoints)
        self.hyperparameters_ = (
            resumed.hyperparameters_ if resumed else self._choose(encoded, encoded_valid, earlier)
        )

        seed, ranks = self.hyperparameters_.seed, checkpoints.ranks
        precision = self._precision(encoded)
        if resumed:
            graph, earlier_precision = resumed.executor_.graph, resumed.record_.precision
            if earlier_precision != "int8" or self.device == "cpu":  # a GPU has no int8
                precision = earlier_precision
        else:
            graph = self._adapted_graph(earlier) if earlier else self._graph()
        learner = Executor(graph, self._backend(precision))
        self._hold(graph)
        check_memory(learner.parameters, self._positions_at_once(encoded) // ranks.size)
        self._initialise(learner, np.random.default_rng([seed, 0]), encoded, earlier)
        objective = self._objective(learner, encoded, encoded_valid)
        schedule = self._schedule(objective)
        if earlier:
            schedule = self._continued(schedule, earlier, checkpoints, encoded)

        for line in (*self._describe(data, encoded), self._describe_network(learner)):
            logger.info("%s", line)
        trainer = Trainer(objective, schedule, seed)
        checkpoints.restore(trainer)
        if ranks.link:
            network = {"the network or its cell's equations, by a checksum": digest_of(graph)}
            ranks.insist_on_same(asdict(schedule) | network)
        return trainer

    def _encode_for_run(self, data: Any, valid: Any, checkpoints: Checkpoints) -> tuple[Any, Any]:
        """Encode both sets, and make sure that a resumed run has the data that it began with."""
        parts = [data] if valid is None else [data, valid]
        if checkpoints.needs_digest:
            checkpoints.insist_on_data("".join(map(self._digest, parts)))
        try:
            if checkpoints.lacks_digest:
                self._adapted(self.schema_, data)  # which refuses data of another schema
            return self._encode(data), None if valid is None else self._encode(valid)
        except InputError as error:
            if checkpoints.lacks_digest:
                raise checkpoints.changed_data(str(error)) from None
            raise

    def _earlier(self, checkpoints: Checkpoints, data: Any) -> Self | None:
        """The model to go on from, once it is sure that no setting contradicts it."""
        checkpoints.ranks.insist_on_same(self.plain_settings() | {"init": self.init is not None})
        if checkpoints.resumed:
            earlier = type(self).from_file(checkpoints.resumed)
            checkpoints.insist_on(self.plain_settings(), earlier._used())
            return earlier
        if self.init is None:
            return None
        file = self.init.to_file() if isinstance(self.init, Saved) else open_model(self.init)
        if checkpoints.ranks.link:
            checkpoints.ranks.insist_on_same({"the init model, by its checksum": file.checksum()})
        if file.kind != self.kind:
            return self._around(file, data)
        earlier = type(self).from_file(file)
        used = earlier._used()
        for name, value in self.plain_settings().items():
            if name in self.fixed_by_init and value != used.get(name, value):
                raise InputError(
                    f"The init model has {name}={used[name]!r}, not {value!r}. Leave {name} out."
                )
        return earlier

    def _flops_a_second(self) -> float:
        """Only a run that time alone limits depends on the machine; any other can be repeated."""
        if not self.max_time or self.steps or self.epochs:
            return FLOPS_A_SECOND
        ranks = current_ranks.get()
        if not all(ranks.everyones(self.device == "cpu")):
            return FLOPS_A_SECOND
        units = self.given().get("hidden_size") or NARROWEST_IN_INT8
        return ranks.total(measured_flops_a_second(self._backend(self._precision_for(units))))

    def _step_limit(self, steps_per_epoch: float) -> int | None:
        """The tighter of `steps` and `epochs`, if either is given."""
        limits = [self.steps, self.epochs and math.ceil(self.epochs * steps_per_epoch)]
        return min((int(limit) for limit in limits if limit), default=None)

    def _continued(
        self, fresh: Schedule, earlier: Self, checkpoints: Checkpoints, encoded: Any
    ) -> Schedule:
        """A resumed run keeps its schedule, but for new limits. Fine-tuning goes gently."""
        if checkpoints.resumed:
            before = earlier.record_.schedule
            if checkpoints.has_new_limits(self.given()):
                return replace(
                    before, steps=fresh.steps, seconds=fresh.seconds, most_steps=fresh.most_steps
                )
            return before
        if self.learning_rate:
            return fresh
        pace = float(np.interp(self._novelty(encoded, earlier), (0, MUCH_THAT_IS_NEW), (0.25, 1)))
        return replace(fresh, learning_rate=fresh.learning_rate * pace)

    def _train(
        self, trainer: Trainer, checkpoints: Checkpoints, callback: Callback | None, log: Log | None
    ) -> None:
        """Run the loop. However that ends, this estimator is left with the best weights."""

        def keep(values: Array) -> None:
            self.executor_.parameters.assign(values)
            self.record_ = trainer.record()

        def report(progress: Progress) -> bool | None:
            if log:
                log.follow(trainer.state.history)
            if callback is None:
                return None
            keep(trainer.parameters.values)  # so that the callback can use the model as it is now
            return callback(progress)

        def checkpoint() -> None:
            if checkpoints.path:
                keep(trainer.best)
                checkpoints.write(self.to_file(), trainer)

        try:
            trainer.train(report, checkpoint)
        finally:
            keep(trainer.best)
        if skipped := self.record_.skipped:
            logger.warning("Skipped %d step(s) whose gradient was not finite.", skipped)
        if not trainer.finished:
            return
        if self.record_.best_step == 0 and not self._starts_trained:
            logger.warning(
                "No step improved the validation loss, so the model has the weights it began with."
            )
        report_outcome(self.record_)

    # The hooks, in the order in which `_prepare` calls them.

    def _around(self, file: ModelFile, data: Any) -> Self:
        """A model of this kind for this data, around an `init` model of another kind."""
        raise InputError(f"init must be a {self.kind} model, but it is a {file.kind} model.")

    def _begin(self, earlier: Self | None) -> None:  # noqa: B027
        """Take what is needed from the settings or the earlier model, before any data is read."""

    @abstractmethod
    def _study(self, data: Any) -> Any:
        """The schema: all that must be learned from the data before it can be encoded."""

    def _adapted(self, schema: Any, data: Any) -> Any:
        """The `init` model's schema, made to suit new data."""
        return schema

    def _use(self, schema: Any) -> None:
        """Take what `_study` found, or what a file says that it found."""
        self.schema_ = schema

    def _digest(self, data: Any) -> str:
        return digest_of(data)

    @abstractmethod
    def _encode(self, data: Any) -> Any: ...

    @abstractmethod
    def _choose(self, encoded: Any, valid: Any, earlier: Self | None) -> Any:
        """The hyperparameters: those that were given, and the rest by the data's size and shape."""

    def _precision(self, encoded: Any) -> str:
        """Of the products in training."""
        if not self.quantises:
            return self.precision
        return self._precision_for(self.hyperparameters_.hidden_size)

    def _precision_for(self, units: int) -> str:
        is_free = self.quantises and self.precision == "auto" and self.device == "cpu"
        pays = units >= NARROWEST_IN_INT8 and chosen_target().int8_pays
        return "int8" if is_free and pays else self.precision

    @abstractmethod
    def _graph(self) -> Graph:
        """A new network for `schema_` and `hyperparameters_`. A saved one is never built again."""

    def _adapted_graph(self, earlier: Self) -> Graph:
        """The `init` model's network, made to suit `schema_` and `hyperparameters_`."""
        return earlier.executor_.graph

    @abstractmethod
    def _check_graph(self, graph: Graph) -> None:
        """Refuse a file's network unless it fits `schema_`, since kernels check no bounds."""

    @abstractmethod
    def _positions_at_once(self, encoded: Any) -> int:
        """How many positions the whole network's activations are kept for, in one step."""

    def _initialise(
        self, learner: Executor, rng: np.random.Generator, encoded: Any, earlier: Self | None
    ) -> None:
        if earlier:
            learner.parameters.assign(earlier.executor_.parameters.values.copy())
        else:
            learner.parameters.initialise(rng)

    @abstractmethod
    def _objective(self, learner: Executor, encoded: Any, valid: Any, /) -> Objective:
        """It holds data out where `valid` is None, and compares with a baseline as it validates."""

    @abstractmethod
    def _schedule(self, objective: Any) -> Schedule: ...

    def _novelty(self, encoded: Any, earlier: Self) -> float:
        """The share of the data that the `init` model has no weights for."""
        return 0.0

    def _describe(self, data: Any, encoded: Any, /) -> list[str]:
        """A few lines on what was read, with one example, so that a misread file shows at once."""
        return []

    @abstractmethod
    def _describe_network(self, learner: Executor) -> str: ...

    @abstractmethod
    def _facts(self) -> dict[str, Any]:
        """For `info`."""


def read_valid(valid: Any, read: Callable[[Any, Any], Any]) -> Any:
    """The validation data, if there is any, read as the training data is."""
    if valid is None:
        return None
    if not isinstance(valid, tuple | list) or len(valid) != 2:
        raise InputError(f"valid must be a pair, (inputs, answers), but is {valid!r:.60}.")
    return read(*valid)
