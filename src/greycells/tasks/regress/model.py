"""`Regressor`, as users call it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, Unpack

import numpy as np
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.errors import InputError
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.streaming.ports import open_stream
from greycells.networks.streaming.stream import Stream
from greycells.networks.tape import Tensor
from greycells.networks.types import SEQUENCE, Axis, Type
from greycells.readers.example_layout import ExampleLayout
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import Size, from_plain, require
from greycells.tasks.regress import signals
from greycells.tasks.regress.network import regressor
from greycells.tasks.regress.schema import Paired, RegressSchema
from greycells.tasks.summary import counted
from greycells.tasks.supervised.defaults import for_numbers, for_sound, pooled_defaults
from greycells.tasks.supervised.feeding import NO_TARGET, squared_error
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.network import TIME, require_ensemble
from greycells.tasks.supervised.pooled import Pooled
from greycells.tasks.supervised.reading import (
    Items,
    Reader,
    as_items,
    describe_inputs,
    listed_numbers,
    study_inputs,
)
from greycells.tasks.supervised.scaling import Scaling, is_constant
from greycells.tasks.supervised.weighting import Weighting
from greycells.training.ensemble import Batch, Ensemble, Examples, HeldOut, Loss, Which
from greycells.training.estimator import RunOptions, read_valid
from greycells.training.schedule import Schedule
from greycells.training.validation import Comparison, Validation


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(Pooled[Paired, RegressSchema, ExampleLayout]):
    """Predicts numbers for each text, recording or numeric sequence, or for each step.

    X is as for `Classifier`. y has a value or several for each sequence, or for each step.

    per_step: whether y is for each step. A step's prediction then depends only on the steps up
              to it. It must be given for a y of the shape (batch, time), which could be either.
    """

    kind: ClassVar[str] = "regress"
    fixed_by_init: ClassVar[tuple[str, ...]] = (*Pooled.fixed_by_init, "per_step")
    schema_type: ClassVar[Any] = RegressSchema
    layout_type: ClassVar[Any] = ExampleLayout

    per_step: bool | None = None

    sample_rate_: int | None = field(init=False, default=None)  # in hertz, of an audio effect

    def check(self) -> None:
        super().check()
        if self.per_step not in (None, False, True):
            raise InputError(f"per_step must be True, False or None, but got {self.per_step!r}.")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        valid: tuple[Any, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Self:
        """`sample_weight` and `groups` are as for `Classifier`."""
        data = Paired.of(X, y)
        weighting = Weighting.of(len(data.items), sample_weight, groups)
        return self._fit_weighted(data, read_valid(valid, Paired.of), weighting, options)

    def predict(self, X: Any) -> Any:
        """Shaped as y was; per step, a list of arrays unless X is one array."""
        self._require_fitted()
        if not (items := as_items(X)):
            return np.zeros(0)
        values = self._values(items)
        values = values[:, 0] if self.schema_.scalar else values
        if not self.schema_.per_step:
            return values
        each = np.split(values, np.cumsum([len(item) for item in items])[:-1])
        return np.stack(each) if isinstance(X, np.ndarray) and X.dtype != object else each

    def stream(self, **options: Any) -> Stream:
        """From each step's features to its prediction, if y had a value for each step."""
        self._require_fitted()
        if not self.schema_.per_step:
            raise InputError(
                "A Regressor with one answer for each sequence is bidirectional, so it cannot "
                "stream. Train it on a value for each step, which may be blank but for the last."
            )
        return open_stream(self.executor_, scalar=self.schema_.scalar, **options)

    def evaluate(self, X: Any, y: Any) -> dict[str, Any]:
        """`mae`, `mse`, and `r2`, the share of y's variance that is explained.

        An audio effect, or any long signal, adds `esr`: the error's energy over that of y.
        """
        self._require_fitted()
        data = Paired.of(X, y)
        wanted = self._targets(data)
        errors = (self._values(data.items) - wanted)[~np.isnan(wanted)]
        mse, variance = float(np.mean(errors**2)), float(np.nanvar(wanted, axis=0).mean())
        variance *= not is_constant(wanted).all()  # or rounding would pass for variance
        scores = {
            "mae": float(np.abs(errors).mean()),
            "mse": mse,
            "r2": 1 - mse / variance if variance else 0.0,
        }
        is_signal = self.schema_.per_step and max(map(len, data.items)) > signals.LONG
        if self.sample_rate_ or is_signal:
            scores["esr"] = mse / (float(np.nanmean(wanted**2)) or 1.0)
        return scores

    def score(self, X: Any, y: Any) -> float:
        """R squared: the share of y's variance that is explained."""
        return self.evaluate(X, y)["r2"]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def to_file(self) -> ModelFile:
        file = super().to_file()
        file.description["sample_rate"] = self.sample_rate_
        return file

    def _adopt(self, file: ModelFile) -> None:
        description = dict(file.description)
        rate = description.pop("sample_rate", None)
        super()._adopt(ModelFile(file.kind, description, file.tensors))
        if rate is not None:
            require(self.schema_.per_step, "An audio effect must predict for each step.")
            self.sample_rate_ = from_plain(rate, Size)

    def _values(self, items: Items) -> Array:
        return self._forward(Examples(self.reader_.encode(items)))

    def _targets(self, data: Paired) -> Array:
        values = data.values(self.schema_.per_step)
        if values.shape[1] != self._outputs:
            each = "step" if self.schema_.per_step else "sequence"
            raise InputError(
                f"This model predicts {self._outputs} value(s) for each {each}; y must too."
            )
        return values

    def _study(self, data: Paired) -> RegressSchema:
        per_step = data.is_per_step() if self.per_step is None else bool(self.per_step)
        return RegressSchema(
            per_step=per_step,
            scalar=data.answers[0].ndim == per_step,
            targets=Scaling.of(data.values(per_step)),
            **study_inputs(data.items),
        )

    def _use(self, schema: RegressSchema) -> None:
        super()._use(schema)
        self.reader_, self._outputs = Reader(schema), len(schema.targets.centre)

    def _encode(self, data: Paired) -> Examples:
        inputs = self.reader_.encode(data.items)
        values = self.schema_.targets.apply(targets := self._targets(data))
        values[np.isnan(targets)] = NO_TARGET
        answers = Ragged(values, inputs.sequences) if self.schema_.per_step else values
        examples = Examples(inputs, answers, self.reader_.groups(data.items))
        if self.schema_.per_step and len(values) >= signals.LONG:  # then a few series are plenty
            return dataclasses.replace(examples, fewest_groups=signals.FEWEST_SERIES)
        return examples

    def _is_signal(self, examples: Examples) -> bool:
        return self.schema_.per_step and examples.inputs.sequences.steps > signals.LONG

    def _defaults(self, examples: Examples) -> Hyperparameters:
        hparams = pooled_defaults(examples, bool(self.reader_.words), noisy=False)
        if self._is_signal(examples):
            hparams = replace(
                hparams, hidden_size=32, batch_size=16, weight_decay=0.0, passes=100, members=1
            )
            if not self.sample_rate_:
                return hparams
            one_layer = any((self.cell, self.network, self.hidden_size, self.layers == 1))
            return signals.effect_defaults(hparams, one_layer, self.max_time)
        if self.schema_.per_step:  # with many channels, a network can learn a few series by heart
            decay = self.reader_.channels**2 / (6 * len(examples))
            return replace(hparams, weight_decay=float(np.clip(decay, hparams.weight_decay, 1)))
        if self.reader_.words:
            return hparams
        hparams = for_numbers(hparams, examples, False, self.network is not None)
        return for_sound(hparams) if self.reader_.sound else hparams

    def _precision(self, examples: Examples) -> str:
        is_narrow = self.hyperparameters_.hidden_size <= signals.WIDEST_IN_FLOAT32
        is_exact = self.precision == "auto" and is_narrow and self._is_signal(examples)
        return "float32" if is_exact else self.precision

    def _schedule(self, objective: Any) -> Schedule:
        """An effect's loss is noisy until the learning rate falls, so it is not stopped early."""
        schedule = super()._schedule(objective)
        return (
            replace(schedule, patience=schedule.validations + 1) if self.sample_rate_ else schedule
        )

    @property
    def _axis(self) -> Axis:
        return TIME if self.schema_.per_step else SEQUENCE

    def _graph(self) -> Graph:
        graph = regressor(self.reader_.source, self._body(), self.hyperparameters_, self.schema_)
        return self.reader_.with_front_end(graph)

    def _check_graph(self, graph: Graph) -> None:
        output = Type(self._outputs, self._axis, "raw")
        graph = self.reader_.without_front_end(graph)
        require_ensemble(graph, self.reader_.source, self._scopes, output)

    def _feed(self, batch: Batch) -> dict[str, Tensor]:
        augmentation = 0.0 if self.schema_.per_step else self.hyperparameters_.dropout
        return self.reader_.feed(batch, augmentation)

    def _loss(self) -> Loss:
        return squared_error(self._outputs, self._axis)

    def _positions_at_once(self, examples: Examples) -> int:
        if not self._is_signal(examples):
            return super()._positions_at_once(examples)
        return self.hyperparameters_.batch_size * signals.WINDOW // self.hyperparameters_.members

    def _objective(self, learner: Executor, examples: Examples, valid: Examples | None) -> Any:
        if not self._is_signal(examples):
            return super()._objective(learner, examples, valid)
        if self._weighting.is_given:
            raise InputError(
                "Long signals are learned in windows, which take no sample_weight or groups. "
                "Leave those out, and give the signals to validate on as valid."
            )
        blocks = signals.blocks_of(examples)
        if valid is None:
            blocks, spared = signals.hold_out_blocks(examples, blocks)
            valid = signals.with_warm_up(examples, spared)
        held_out = HeldOut(valid, [np.arange(len(valid))] * self.hyperparameters_.members, examples)
        ensemble, validate = self._ensemble(learner), self._validator(learner, held_out)
        return signals.signal_objective(ensemble, examples, blocks, self.hyperparameters_, validate)

    def _readout_targets(self, examples: Examples, which: Which) -> Array:
        return examples.answers[which].astype(float)

    def _mean_loss(self, outputs: Array, wanted: Array) -> float:
        return float(np.mean(np.square(outputs - wanted, dtype=float)))

    def _negative_log_likelihood(self, loss: float) -> float:
        return float(np.log(loss + 1e-12)) / 2

    def _validate(self, ensemble: Ensemble, held_out: HeldOut) -> Validation:
        """The loss is of standardised targets, and the comparison in the targets' own units."""
        wanted, trained_on = _rows(held_out.answers()), _rows(held_out.training.answers)
        mean, is_known = trained_on.mean(axis=0, where=trained_on < NO_TARGET), wanted < NO_TARGET
        rows = is_known.any(axis=1) | ~is_known.any()
        squares, of_mean = (
            np.square(np.where(is_known, given - wanted, 0), dtype=np.float64)[rows]
            for given in (self._held_out_outputs(ensemble, held_out), mean)
        )
        variances = np.square(self.schema_.targets.spread)
        if self.sample_rate_:
            power = np.square(wanted * self.schema_.targets.spread + self.schema_.targets.centre)
            variances /= power[is_known].mean() or 1.0
        comparison = Comparison.of(
            "error-to-signal ratio" if self.sample_rate_ else "mean squared error",
            (squares * variances).mean(axis=1),
            "always the mean",
            (of_mean * variances).mean(axis=1),
            higher_is_better=False,
        )
        return Validation(float(squares.mean()), comparison)

    def _describe(self, data: Paired, examples: Examples) -> list[str]:
        inputs, first = describe_inputs(data.items, examples.inputs)
        values, each = self._targets(data), "step" if self.schema_.per_step else "example"
        return [
            inputs,
            f"{counted(self._outputs, 'target')} for each {each}, from {np.nanmin(values):.6g} to "
            f"{np.nanmax(values):.6g}, with a mean of {np.nanmean(values):.6g}.",
            f"For example: {first} -> {listed_numbers(values[0])}",
        ]

    def _facts(self) -> dict[str, Any]:
        return {
            **self.reader_.facts(),
            "outputs": self._outputs,
            "per_step": self.schema_.per_step,
        }


def _rows(answers: Array | Ragged) -> Array:
    return answers.values if isinstance(answers, Ragged) else answers
