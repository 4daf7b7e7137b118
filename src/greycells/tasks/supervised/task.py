"""The steps from examples to a trained ensemble, which each task fills in."""

from __future__ import annotations

import math
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from msgspec.structs import replace

from greycells.backends import make_backend
from greycells.backends.protocol import Array, Backend
from greycells.checks import whole_number
from greycells.data.ragged import Ragged
from greycells.errors import InputError
from greycells.layers.parameters import Parameters
from greycells.tasks.finite import first_not_finite, not_finite
from greycells.tasks.summary import counted
from greycells.tasks.supervised.ensemble import (
    FOLDS,
    Ensemble,
    Examples,
    ExamplesObjective,
    HeldOut,
    Hyperparameters,
    Member,
    Which,
    folds,
)
from greycells.tasks.task import FLOPS_A_SECOND, Layout, Schema, Task
from greycells.training.ranks import ALONE, current_ranks
from greycells.training.schedule import Schedule, affordable_validations
from greycells.training.validation import Validation

FEWEST_STEPS = 300
MOST_MEMBERS = 5

Data = TypeVar("Data")


@dataclass(kw_only=True, eq=False, repr=False)
class Supervised(Task, Generic[Data, Schema, Layout]):
    """`members` is how many networks answer together; by default, as many as there is time for."""

    hyperparameters_type: ClassVar[Any] = Hyperparameters
    seconds: ClassVar[float] = 40.0  # roughly what a run may take on two cores, by default

    members: int | None = None

    schema_: Schema = field(init=False)
    layout_: Layout | None = field(init=False, default=None)
    hyperparameters_: Hyperparameters = field(init=False)
    network_: Ensemble = field(init=False)

    def check(self) -> None:
        super().check()
        whole_number("members", 1 if self.members is None else self.members, most=FOLDS)

    @property
    def ensemble_(self) -> Ensemble:
        return self.network_

    def _forward(self, examples: Examples, which: Which | None = None) -> Array:
        """The ensemble's outputs, to make answers of. All are finite."""
        which = np.arange(len(examples)) if which is None else which
        outputs = self.network_.outputs(examples, which)
        if (row := first_not_finite(outputs)) is None:
            return outputs
        lengths = examples.lengths(which)
        if len(outputs) == lengths.sum():
            index = int(np.cumsum(lengths).searchsorted(row, "right"))
            step = row - int(lengths[:index].sum()) + 1
        else:
            index = row * len(which) // len(outputs)
            step = self._first_overflow(examples.inputs.take(which[index : index + 1]))
        raise not_finite(f"at step {step:,} of input {which[index] + 1:,}")

    def _first_overflow(self, one: Any) -> int:
        """For a network with one answer: the length of the shortest prefix that it fails on."""
        if not isinstance(one, Ragged):
            return int(one.sequences.steps)

        def overflows(steps: int) -> bool:
            prefix = Examples(Ragged.of([one.values[:steps]]))
            return first_not_finite(self.network_.outputs(prefix)) is not None

        return bisect_left(range(len(one.values)), True, 1, key=overflows)

    def _choose(self, examples: Examples, valid: Any, earlier: Self | None) -> Hyperparameters:
        names = self.given().keys() & set(Hyperparameters.__struct_fields__)
        given = {name: np.asarray(getattr(self, name)).item() for name in names}
        given["seed"] = self._seed()
        self.hyperparameters_ = hparams = replace(self._defaults(examples), **given)
        if earlier:
            kept = ("hidden_size", "embedding_size", "layers", "members")
            return replace(
                hparams, **{name: getattr(earlier.hyperparameters_, name) for name in kept}
            )
        if self.members:
            return hparams
        steps_per_epoch = len(examples) / hparams.batch_size
        step = self._step_seconds(examples.inputs.sequences.positions / steps_per_epoch)
        one_member = step * max(FEWEST_STEPS, hparams.passes * steps_per_epoch)
        affordable = (self.max_time or self.seconds) / one_member
        return replace(hparams, members=int(np.clip(affordable, 1, hparams.members)))

    def _step_seconds(self, positions: float) -> float:
        """An estimate for one member, from sizes alone, so that a run can be repeated."""
        parameters = Parameters(make_backend())
        self._member(parameters, "m")
        weights = sum(math.prod(p.shape) for p in parameters.declared if not p.by_token)
        return 1.5e-3 + (positions + 500) * (6 * weights + self._other_flops()) / FLOPS_A_SECOND

    def _schedule(self, objective: Any) -> Schedule:
        hparams, steps = self.hyperparameters_, self._step_limit(objective.steps_per_epoch)
        step_seconds = hparams.members * self._step_seconds(objective.positions)
        affordable = (self.max_time or self.seconds) / step_seconds
        if steps is None:
            wanted = max(FEWEST_STEPS, hparams.passes * objective.steps_per_epoch)
            steps = math.ceil(
                wanted if self.max_time else min(wanted, max(affordable, FEWEST_STEPS))
            )
        trained = objective.positions * (min(steps, affordable) if self.max_time else steps)
        return Schedule(
            steps=steps,
            seconds=self.max_time and float(self.max_time),
            learning_rate=hparams.learning_rate,
            weight_decay=hparams.weight_decay,
            max_precondition_size=int(np.clip(objective.positions, 256, 1024)),
            validations=affordable_validations(trained, self._validated, usual=12, most=12),
        )

    def _objective(self, learner: Ensemble, examples: Examples, valid: Examples | None) -> Any:
        members = self.hyperparameters_.members
        if valid is None:
            shares, which = zip(*folds(examples, members, self.hyperparameters_.seed), strict=True)
            held_out = HeldOut(examples, which, examples, len(shares[0]) == len(examples))
        else:
            shares = (np.arange(len(examples)),) * members
            held_out = HeldOut(valid, (np.arange(len(valid)),) * members, examples)
        return ExamplesObjective(
            learner, examples, shares, self.hyperparameters_, self._validator(learner, held_out)
        )

    def _validator(self, learner: Ensemble, held_out: HeldOut) -> Callable[[], Validation]:
        self._validated = int(held_out.examples.lengths(held_out.which[0]).sum())  # positions

        def validate() -> Validation:
            self.ensemble_.parameters.assign(learner.parameters.values)
            self.ensemble_.ranks = current_ranks.get()
            try:
                found = self._validate(held_out)
            finally:
                self.ensemble_.ranks = ALONE
            learner.calibration[...] = self.ensemble_.calibration  # on a GPU, it has its own
            return found._replace(is_held_out=not held_out.is_training_data)

        return validate

    def _build(self, backend: Backend) -> Ensemble:
        members = self.hyperparameters_.members
        return Ensemble(backend, self._member, members, self._calibration_size())

    def _positions_at_once(self, examples: Examples) -> int:
        """The members take turns, so the activations of only one are kept."""
        share = min(1, self.hyperparameters_.batch_size / len(examples))
        return int(share * examples.inputs.sequences.positions) // self.hyperparameters_.members

    def _describe(self, data: Data, examples: Examples) -> list[str]:
        return [f"{counted(len(examples), 'example')}."]

    def _describe_network(self, learner: Ensemble) -> str:
        hparams = self.hyperparameters_
        return (
            f"{self.cell_.name}, {counted(hparams.members, 'network')} of {hparams.layers} x "
            f"{hparams.hidden_size} units, {learner.parameters.count:,} parameters."
        )

    def _calibration_size(self) -> int:
        return 1

    def _other_flops(self) -> float:
        """For a position, beside the products with the dense and recurrent weights."""
        return 0.0

    @abstractmethod
    def _study(self, data: Data) -> Schema: ...

    @abstractmethod
    def _encode(self, data: Data) -> Examples: ...

    @abstractmethod
    def _defaults(self, examples: Examples) -> Hyperparameters:
        """With the most members that are worth having."""

    @abstractmethod
    def _member(self, parameters: Parameters, name: str) -> Member: ...

    @abstractmethod
    def _validate(self, held_out: HeldOut) -> Validation:
        """Settle `ensemble_.calibration`, and measure the loss and the score beside a baseline."""


def read_valid(valid: Any, read: Callable[[Any, Any], Any]) -> Any:
    """The validation data, if there is any, read as the training data is."""
    if valid is None:
        return None
    if not isinstance(valid, tuple | list) or len(valid) != 2:
        raise InputError(f"valid must be a pair, (inputs, answers), but is {valid!r:.60}.")
    return read(*valid)
