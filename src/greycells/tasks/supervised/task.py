"""The steps from examples to a trained ensemble, which each task fills in."""

from __future__ import annotations

import hashlib
import logging
import math
import pickle
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypedDict

import numpy as np

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.cells import find_cell
from greycells.checks import one_of, whole_number
from greycells.errors import InputError
from greycells.graph.cell import Cell
from greycells.graph.serialising import cell_from_json, cell_to_json
from greycells.layers.parameters import Parameters
from greycells.tasks.checkpoints import Checkpoints
from greycells.tasks.supervised.ensemble import (
    FOLDS,
    Ensemble,
    Examples,
    ExamplesObjective,
    HeldOut,
    Member,
    Plan,
    folds,
)
from greycells.tasks.task import FLOPS_A_SECOND, Task
from greycells.training.loop import Run
from greycells.training.memory import check_memory
from greycells.training.progress import Callback
from greycells.training.ranks import ALONE, current_ranks
from greycells.training.schedule import Schedule, affordable_validations

FEWEST_STEPS = 300
MOST_MEMBERS = 5

logger = logging.getLogger("greycells")


class RunOptions(TypedDict, total=False):
    """What every `fit` takes beside its data; `LanguageModel.fit` describes them."""

    callback: Callback | None
    log: str | Path | None
    checkpoint: str | Path | None
    resume: bool


@dataclass(kw_only=True, eq=False, repr=False)
class Supervised(Task):
    """`members` is how many networks answer together; by default, as many as there is time for."""

    seconds: ClassVar[float] = 40.0  # roughly what a run may take on two cores, by default

    members: int | None = None

    def check(self) -> None:
        super().check()
        whole_number("members", 1 if self.members is None else self.members, most=FOLDS)

    def info(self) -> dict[str, Any]:
        self._require_fitted()
        training = dict(self.training_)
        training.pop("schedule")
        figures = {"parameters": self._parameters().count, **asdict(self.plan_)}
        return {"cell": self.cell_.name, **self._facts(), **figures, **training}

    def _fit(self, data: Any, valid: Any, options: RunOptions) -> Self:
        self.check()
        for name in options:
            one_of("An option of fit", name, ("valid", *RunOptions.__annotations__))
        checkpoints = Checkpoints(
            options.get("checkpoint"), options.get("resume", False), self.kind
        )
        earlier = self._earlier(checkpoints)
        resumed = earlier if checkpoints.resumed else None
        if checkpoints.path or checkpoints.ranks.link:
            checkpoints.insist_on_data(_digest((data, valid)))
        vars(self).pop("training_", None)
        self.cell_: Cell = earlier.cell_ if earlier else find_cell(self.cell or "gru")
        if earlier:
            self._use(earlier.schema_ if resumed else self._adapted(earlier.schema_, data))
        else:
            self._use(self._study(data))
        examples = self._encode(data)
        valid_examples = None if valid is None else self._encode(valid)
        self.plan_: Plan = resumed.plan_ if resumed else self._plan(examples, earlier)

        precision = resumed.training_["precision"] if resumed else self.precision
        learner = self._ensemble(precision, self.device)
        self.ensemble_ = self._ensemble("float32")
        objective = self._objective(learner, examples, valid_examples)
        positions = int(objective.positions) // self.plan_.members // checkpoints.ranks.size
        check_memory(learner.parameters, positions)
        if earlier:
            learner.parameters.assign(earlier._parameters().values.copy())
        else:
            learner.parameters.initialise(np.random.default_rng([self.plan_.seed, 0]))

        schedule = self._scheduled(self._schedule(objective), earlier, checkpoints)
        logger.info(
            f"{len(examples):,} example{'s' * (len(examples) > 1)}; {self.cell_.name}, "
            f"{self.plan_.members} network(s) of "
            f"{self.plan_.layers} x {self.plan_.hidden_size} units, "
            f"{learner.parameters.count:,} parameters."
        )
        run = Run(objective, schedule, self.plan_.seed)
        self._train(run, checkpoints, options.get("callback"), options.get("log"))
        return self

    def _plan(self, examples: Examples, earlier: Self | None) -> Plan:
        given = {f.name: self.given()[f.name] for f in fields(Plan) if f.name in self.given()}
        given = {k: np.asarray(v).item() for k, v in given.items()} | {"seed": self._seed()}
        self.plan_ = plan = replace(self._defaults(examples), **given)
        if earlier:
            kept = ("hidden_size", "embedding_size", "layers", "members")
            return replace(plan, **{name: getattr(earlier.plan_, name) for name in kept})
        if self.members:
            return plan
        steps_per_epoch = len(examples) / plan.batch_size
        step = self._step_seconds(examples.inputs.sequences.positions / steps_per_epoch)
        one_member = step * max(FEWEST_STEPS, plan.passes * steps_per_epoch)
        affordable = (self.max_time or self.seconds) / one_member
        return replace(plan, members=int(np.clip(affordable, 1, plan.members)))

    def _step_seconds(self, positions: float) -> float:
        """An estimate for one member, from sizes alone, so that a run can be repeated."""
        parameters = Parameters(make_backend())
        self._member(parameters, "m")
        weights = sum(math.prod(p.shape) for p in parameters.declared if not p.by_token)
        return 1.5e-3 + (positions + 500) * (6 * weights + self._other_flops()) / FLOPS_A_SECOND

    def _schedule(self, objective: Any) -> Schedule:
        plan, steps = self.plan_, self._step_limit(objective.steps_per_epoch)
        step_seconds = plan.members * self._step_seconds(objective.positions)
        affordable = (self.max_time or self.seconds) / step_seconds
        if steps is None:
            wanted = max(FEWEST_STEPS, plan.passes * objective.steps_per_epoch)
            steps = math.ceil(
                wanted if self.max_time else min(wanted, max(affordable, FEWEST_STEPS))
            )
        trained = objective.positions * (min(steps, affordable) if self.max_time else steps)
        return Schedule(
            steps=steps,
            seconds=self.max_time and float(self.max_time),
            learning_rate=plan.learning_rate,
            weight_decay=plan.weight_decay,
            rotate_up_to=int(np.clip(objective.positions, 256, 1024)),
            validations=affordable_validations(trained, self._validated, usual=12, most=12),
        )

    def _objective(self, learner: Ensemble, examples: Examples, valid: Examples | None) -> Any:
        members = self.plan_.members
        if valid is None:
            shares, which = zip(*folds(examples, members, self.plan_.seed), strict=True)
            held_out = HeldOut(examples, which)
        else:
            shares = (np.arange(len(examples)),) * members
            held_out = HeldOut(valid, (np.arange(len(valid)),) * members)
        return ExamplesObjective(
            learner, examples, shares, self.plan_, self._validator(learner, held_out)
        )

    def _validator(self, learner: Ensemble, held_out: HeldOut) -> Callable[[], float]:
        self._validated = int(held_out.examples.lengths(held_out.which[0]).sum())  # positions

        def validate() -> float:
            self.ensemble_.parameters.assign(learner.parameters.values)
            self.ensemble_.ranks = current_ranks.get()
            try:
                loss = self._validate(held_out)
            finally:
                self.ensemble_.ranks = ALONE
            learner.calibration[...] = self.ensemble_.calibration  # on a GPU, it has its own
            return loss

        return validate

    def _ensemble(self, precision: str, device: str = "cpu") -> Ensemble:
        backend = self._backend(precision, device)
        return Ensemble(backend, self._member, self.plan_.members, self._calibration_size())

    def _description(self) -> dict[str, Any]:
        return {
            "cell": cell_to_json(self.cell_),
            "plan": asdict(self.plan_),
            "schema": self.schema_,
            "layout": getattr(self, "layout_", None),
        }

    def _restore(self, description: dict[str, Any], weights: dict[str, Array]) -> None:
        self.cell_, self.plan_ = cell_from_json(description["cell"]), Plan(**description["plan"])
        self.layout_: Any = description["layout"]  # how the command line read the training file
        self._use(description["schema"])
        self.ensemble_ = self._ensemble("float32")
        self.ensemble_.parameters.load(weights)

    def _parameters(self) -> Parameters:
        return self.ensemble_.parameters

    def _cell(self) -> Cell:
        return self.cell_

    def _use(self, schema: dict[str, Any]) -> None:
        """Take what `_study` found, or what a file says that it found."""
        self.schema_ = schema

    def _adapted(self, schema: dict[str, Any], data: Any) -> dict[str, Any]:
        """The `init` model's schema, made to suit new data without changing the network."""
        return schema

    def _calibration_size(self) -> int:
        return 1

    def _other_flops(self) -> float:
        """For a position, beside the products with the dense and recurrent weights."""
        return 0.0

    @abstractmethod
    def _study(self, data: Any) -> dict[str, Any]:
        """All that must be learned from the data before a network can be built, as plain JSON."""

    @abstractmethod
    def _encode(self, data: Any) -> Examples: ...

    @abstractmethod
    def _defaults(self, examples: Examples) -> Plan:
        """With the most members that are worth having."""

    @abstractmethod
    def _member(self, parameters: Parameters, name: str) -> Member: ...

    @abstractmethod
    def _validate(self, held_out: HeldOut) -> float:
        """Settle `ensemble_.calibration`, and return the loss."""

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


def _digest(data: object) -> str:
    class Sink:
        digest = hashlib.sha256()
        write = digest.update

    pickler = pickle.Pickler(Sink(), protocol=4)
    pickler.fast = True  # so that equal data gives equal bytes, whichever objects it shares
    pickler.dump(data)
    return Sink.digest.hexdigest()
