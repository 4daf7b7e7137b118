"""The steps from examples to a trained ensemble, which each task fills in."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.data.ragged import Ragged
from greycells.errors import InputError, spelled
from greycells.layers.parameters import Parameters
from greycells.models.network import Network
from greycells.models.recurrent import Recurrent
from greycells.networks.executor import Executor, Key
from greycells.networks.streaming.ports import open_stream
from greycells.networks.streaming.stream import Stream
from greycells.networks.tape import Tensor
from greycells.storage.model_file import ModelFile
from greycells.tasks.body import in_whole_heads
from greycells.tasks.finite import first_not_finite, not_finite
from greycells.tasks.summary import counted
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.pretrained import Pretrained
from greycells.tasks.supervised.weighting import Weighting
from greycells.tasks.task import Task
from greycells.training.budget import FEWEST_STEPS, SECONDS, schedule_for, step_seconds
from greycells.training.checkpoints import Checkpoints
from greycells.training.ensemble import (
    CALIBRATION,
    FOLDS,
    Batch,
    Ensemble,
    Examples,
    ExamplesObjective,
    HeldOut,
    Loss,
    Which,
    hold_out,
    within,
)
from greycells.training.estimator import Layout, RunOptions, Schema
from greycells.training.ranks import ALONE, Ranks, current_ranks
from greycells.training.schedule import Schedule
from greycells.training.validation import Validation

_NETWORKS = {kind.kind: kind for kind in (Network, Recurrent)}
_SET_BY_A_NETWORK = {*Task.fixed_by_init, "members", "reservoir_size"}

Data = TypeVar("Data")


@dataclass(kw_only=True, eq=False, repr=False)
class Supervised(Task, Generic[Data, Schema, Layout]):
    """`members` is how many networks answer together; by default, as many as there is time for."""

    hyperparameters_type: ClassVar[Any] = Hyperparameters
    seconds: ClassVar[float] = SECONDS
    _weighting = Weighting()  # of the examples that are being fitted

    members: int | None = None

    schema_: Schema = field(init=False)
    layout_: Layout | None = field(init=False, default=None)
    hyperparameters_: Hyperparameters = field(init=False)

    def check(self) -> None:
        super().check()
        whole_number("members", 1 if self.members is None else self.members, most=FOLDS)
        if (causal := self.get_params().get("causal", False)) not in (False, True):
            raise InputError(f"causal must be True or False, but got {causal!r}.")

    @property
    def _scopes(self) -> list[str]:
        """What each member's names begin with."""
        return [f"m{index}." for index in range(self.hyperparameters_.members)]

    def _causal_stream(self, **options: Any) -> Stream:
        """For a task that has the setting `causal`."""
        if self.get_params()["causal"]:
            self._require_fitted()
        if not self.is_fitted or self.executor_.graph.looks_ahead():
            raise InputError(
                f"This {type(self).__name__} is bidirectional: it reads each sequence from its end "
                f"too, so it cannot stream. Train it with {spelled('causal', True)}."
            )
        return open_stream(self.executor_, **options)

    def _ensemble(self, executor: Executor | None = None, ranks: Ranks = ALONE) -> Ensemble:
        return Ensemble(executor or self.executor_, self._scopes, self._feed, self._loss(), ranks)

    @contextmanager
    def _solving(self, learner: Executor) -> Iterator[Ensemble]:
        """To set weights that are solved for and not trained, on the CPU and in float32."""
        ensemble = self._ensemble()
        ensemble.parameters.assign(np.array(learner.parameters.values))
        with threadpool_limits(ensemble.backend.threads, "blas"):
            yield ensemble
        ensemble.parameters.assign(ensemble.parameters.values)
        learner.parameters.assign(ensemble.parameters.values.copy())

    def _forward(
        self, examples: Examples, wanted: Sequence[Key] | None = None, which: Which | None = None
    ) -> Array:
        """The network's outputs or other values, to make answers of. All are finite."""
        which = np.arange(len(examples)) if which is None else which
        outputs = self._ensemble().values(examples, wanted, which)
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
            return first_not_finite(self._ensemble().values(prefix)) is not None

        return bisect_left(range(len(one.values)), True, 1, key=overflows)

    def _fit_weighted(
        self, data: Data, valid: Data | None, weighting: Weighting, options: RunOptions
    ) -> Self:
        self._weighting = weighting
        try:
            return self._fit(data, valid, options)
        finally:
            del self._weighting

    def _digest(self, data: Data) -> str:
        return super()._digest((data, self._weighting) if self._weighting.is_given else data)

    def _encode_for_run(self, data: Any, valid: Any, checkpoints: Checkpoints) -> tuple[Any, Any]:
        encoded, encoded_valid = super()._encode_for_run(data, valid, checkpoints)
        return self._weighting.on(encoded), encoded_valid

    def _around(self, file: ModelFile, data: Data) -> Self:
        """One member, whose body is a saved or imported network."""
        if file.kind not in _NETWORKS:
            return super()._around(file, data)
        for name in self.given().keys() & _SET_BY_A_NETWORK:
            if (name, getattr(self, name)) not in (("members", 1), ("reservoir_size", 0)):
                raise InputError(f"The init network has its own layers. Leave out {spelled(name)}.")
        pretrained, wrapper = Pretrained(_NETWORKS[file.kind].from_file(file)), copy(self)
        wrapper._begin(None)
        wrapper._use(wrapper._study(data))
        wrapper.network, wrapper.members = pretrained.placeholder, 1
        hparams = wrapper._choose(wrapper._encode(data), None, None)
        wrapper.hyperparameters_ = replace(hparams, stride=1, reservoir_size=0)
        is_causal = not wrapper._graph().looks_ahead()  # with the task's own layers
        wrapper._function = pretrained.placeholder
        wrapper._saved_settings = {"network": wrapper._function.name}
        head = Executor(wrapper._graph(), make_backend())
        head.parameters.initialise(np.random.default_rng(self._seed()))
        wrapper._hold(pretrained.spliced(head.graph, is_causal))
        pretrained.load(wrapper.executor_, head)
        return wrapper

    def _choose(self, examples: Examples, valid: Any, earlier: Self | None) -> Hyperparameters:
        names = self.given().keys() & set(Hyperparameters.__struct_fields__)
        given = {name: np.asarray(getattr(self, name)).item() for name in names}
        given["seed"] = self._seed()
        hparams = self._defaults(examples)
        given.setdefault("hidden_size", in_whole_heads(hparams.hidden_size, self.heads))
        self.hyperparameters_ = hparams = replace(hparams, **given)
        if earlier:
            kept = ["hidden_size", "embedding_size", "layers", "members"]
            kept += ["causal", "length", "stride", "reservoir_size"]
            return replace(
                hparams, **{name: getattr(earlier.hyperparameters_, name) for name in kept}
            )
        if self.members:
            return hparams
        steps_per_epoch = len(examples) / hparams.batch_size
        self.hyperparameters_ = replace(hparams, members=1)
        parameters = Executor(self._graph(), make_backend()).parameters
        step = self._step_seconds(parameters, examples.inputs.sequences.positions / steps_per_epoch)
        one_member = step * max(FEWEST_STEPS, hparams.passes * steps_per_epoch)
        affordable = (self.max_time or self.seconds) / one_member
        return replace(hparams, members=int(np.clip(affordable, 1, hparams.members)))

    def _step_seconds(self, parameters: Parameters, positions: float) -> float:
        """An estimate for one member."""
        positions /= self.hyperparameters_.stride
        return step_seconds(within(self._scopes[0], parameters), positions, self._other_flops())

    def _schedule(self, objective: Any) -> Schedule:
        hparams, steps = self.hyperparameters_, self._step_limit(objective.steps_per_epoch)
        one_member = self._step_seconds(objective.parameters, objective.positions)
        affordable = (self.max_time or self.seconds) / (hparams.members * one_member)
        limits = steps, self.max_time, affordable
        return schedule_for(objective, hparams, *limits, self._validated, self._extends_run)

    @property
    def _extends_run(self) -> bool:
        """Whether a run of no given length goes on for as long as validation improves."""
        return False

    def _objective(self, learner: Executor, examples: Examples, valid: Examples | None) -> Any:
        hparams = self.hyperparameters_
        shares, held_out = hold_out(examples, valid, hparams.members, hparams.seed)
        ensemble, validate = self._ensemble(learner), self._validator(learner, held_out)
        return ExamplesObjective(ensemble, examples, shares, self.hyperparameters_, validate)

    def _validator(self, learner: Executor, held_out: HeldOut) -> Callable[[], Validation]:
        self._validated = int(held_out.examples.lengths(held_out.which[0]).sum())  # positions

        ensemble = self._ensemble(ranks=current_ranks.get())

        def validate() -> Validation:
            ensemble.parameters.assign(learner.parameters.values)
            found = self._validate(ensemble, held_out)
            for vector in within(CALIBRATION, learner.parameters):  # on a GPU, it has its own
                vector.of(learner.parameters.values)[...] = vector.of(ensemble.parameters.values)
            return found._replace(is_held_out=not held_out.is_training_data)

        return validate

    def _positions_at_once(self, examples: Examples) -> int:
        """The members take turns, so the activations of only one are kept."""
        share = min(1, self.hyperparameters_.batch_size / len(examples))
        positions = int(share * examples.inputs.sequences.positions) // self.hyperparameters_.stride
        return positions // self.hyperparameters_.members

    def _describe(self, data: Data, examples: Examples) -> list[str]:
        return [f"{counted(len(examples), 'example')}."]

    def _describe_network(self, learner: Executor) -> str:
        hparams, parameters = self.hyperparameters_, f"{learner.parameters.count:,} parameters"
        networks = counted(hparams.members, "network")
        if name := self._network_name:
            return f"{name}, {networks}, {parameters}."
        units = f"{hparams.layers} x {hparams.hidden_size} units"
        return f"{self.cell_.name}, {networks} of {units}, {parameters}."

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
    def _feed(self, batch: Batch) -> dict[str, Tensor]:
        """What the members read, by the names of the graph's values."""

    @abstractmethod
    def _loss(self) -> Loss: ...

    @abstractmethod
    def _validate(self, ensemble: Ensemble, held_out: HeldOut) -> Validation:
        """Calibrate the ensemble, and measure the loss and the score beside a baseline."""
