"""`Regressor`, as users call it."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, Unpack

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.errors import InputError
from greycells.layers.losses import squared_error
from greycells.layers.model import bidirectional
from greycells.layers.parameters import Parameters
from greycells.tasks.regress import following
from greycells.tasks.regress.stream import SignalStream
from greycells.tasks.supervised.ensemble import Ensemble, Examples, HeldOut, Member, Plan
from greycells.tasks.supervised.judge import Judge, judge_defaults
from greycells.tasks.supervised.reading import (
    Items,
    Reader,
    as_items,
    same_length,
    scaled,
    scaling,
    study_inputs,
)
from greycells.tasks.supervised.task import RunOptions, Supervised, read_valid

logger = logging.getLogger("greycells")


class _Data(NamedTuple):
    items: Items
    values: Array  # (examples, outputs), or (positions, outputs) if per step
    per_step: bool
    scalar: bool  # whether y had no axis for the outputs


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(Supervised):
    """X is as for `Classifier`. y has a value or several for each sequence, or for each step.

    per_step: whether y is for each step; by default, where each of its items is as long as its
              sequence. A step's prediction then depends only on the steps up to it.
    """

    kind: ClassVar[str] = "regress"

    per_step: bool | None = None

    def check(self) -> None:
        super().check()
        if self.per_step not in (None, False, True):
            raise InputError(f"per_step must be True, False or None, but got {self.per_step!r}.")

    def fit(
        self, X: Any, y: Any, *, valid: tuple[Any, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Self:
        self.check()
        data = _paired(X, y, self.per_step)
        if self.per_step is None and _reads_both_ways(data):
            logger.warning(
                "Each item of y has as many values as its sequence has steps, so y is read as a "
                "value for each step. Pass per_step=False if they are outputs for the whole "
                "sequence, or per_step=True if this is right."
            )
        return self._fit(data, read_valid(valid, partial(_paired, per_step=data.per_step)), options)

    def predict(self, X: Any) -> Any:
        """Shaped as y was; per step, a list of arrays unless X is one array."""
        self._require_fitted()
        if not (items := as_items(X)):
            return np.zeros(0)
        values = self._values(items)
        values = values[:, 0] if self.schema_["scalar"] else values
        if not self.schema_["per_step"]:
            return values
        each = np.split(values, np.cumsum([len(item) for item in items])[:-1])
        return np.stack(each) if isinstance(X, np.ndarray) and X.dtype != object else each

    def stream(self, **options: Any) -> SignalStream:
        """From each step's features to its prediction, if y had a value for each step."""
        self._require_fitted()
        if not self.schema_["per_step"]:
            raise bidirectional("A Regressor with one answer for each sequence")
        members: Any = self.ensemble_.members
        return SignalStream(members, self.schema_, **options)

    def evaluate(self, X: Any, y: Any) -> dict[str, Any]:
        """`mae`, `mse`, and `r2`, the share of y's variance that is explained."""
        self._require_fitted()
        data = self._checked(_paired(X, y, self.schema_["per_step"]))
        errors = self._values(data.items) - data.values
        mse, variance = float(np.mean(errors**2)), float(data.values.var(axis=0).mean())
        return {
            "mae": float(np.abs(errors).mean()),
            "mse": mse,
            "r2": 1 - mse / variance if variance else 0.0,
        }

    def score(self, X: Any, y: Any) -> float:
        return self.evaluate(X, y)["r2"]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _values(self, items: Items) -> Array:
        outputs = self.ensemble_.outputs(Examples(self._reader.encode(items)))
        by = self.schema_["targets"]
        return np.nan_to_num(outputs) * np.array(by["spread"]) + by["centre"]

    def _checked(self, data: _Data) -> _Data:
        if (data.per_step, data.values.shape[1]) != (self.schema_["per_step"], self._outputs):
            each = "step" if self.schema_["per_step"] else "sequence"
            raise InputError(
                f"This model predicts {self._outputs} value(s) for each {each}; y must too."
            )
        return data

    def _study(self, data: _Data) -> dict[str, Any]:
        shape = {"per_step": data.per_step, "scalar": data.scalar}
        return {**shape, "targets": scaling(data.values), **study_inputs(data.items)}

    def _use(self, schema: dict[str, Any]) -> None:
        super()._use(schema)
        self._reader, self._outputs = Reader(schema), len(schema["targets"]["centre"])

    def _encode(self, data: _Data) -> Examples:
        inputs = self._reader.encode(data.items)
        values = scaled(self._checked(data).values, self.schema_["targets"])
        answers = Ragged(values, inputs.sequences) if data.per_step else values
        return Examples(inputs, answers, self._reader.groups(data.items))

    def _is_signal(self, examples: Examples) -> bool:
        return self.schema_["per_step"] and examples.inputs.sequences.steps > following.LONG

    def _defaults(self, examples: Examples) -> Plan:
        plan = judge_defaults(examples, bool(self._reader.words), noisy=False)
        if self._is_signal(examples):
            return replace(
                plan, hidden_size=32, batch_size=16, weight_decay=0.0, passes=100, members=1
            )
        return plan

    def _member(self, parameters: Parameters, name: str) -> Member:
        if self.schema_["per_step"]:
            sizes = self._reader.facts()["features"], self._outputs
            return following.Follower(parameters, name, self.cell_, self.plan_, *sizes)
        return Judge(
            parameters, name, self.cell_, self.plan_, self._reader, self._outputs, squared_error
        )

    def _objective(self, learner: Ensemble, examples: Examples, valid: Examples | None) -> Any:
        if not self._is_signal(examples):
            return super()._objective(learner, examples, valid)
        blocks = following.blocks_of(examples)
        if valid is None:
            chosen = blocks.spread(min(blocks.tokens // 10, 100_000))
            blocks, valid = blocks[~chosen], following.as_examples(examples, blocks[chosen])
        held_out = HeldOut(valid, [np.arange(len(valid))] * self.plan_.members)
        return following.SignalObjective(
            learner, examples, blocks, self.plan_, self._validator(learner, held_out)
        )

    def _validate(self, held_out: HeldOut) -> float:
        wanted = held_out.answers()
        wanted = wanted.values if isinstance(wanted, Ragged) else wanted
        return float(
            np.mean(np.square(held_out.outputs(self.ensemble_) - wanted, dtype=np.float64))
        )

    def _facts(self) -> dict[str, Any]:
        return {
            **self._reader.facts(),
            "outputs": self._outputs,
            "per_step": self.schema_["per_step"],
        }


def _paired(X: Any, y: Any, per_step: bool | None) -> _Data:
    items = as_items(X)
    try:
        answers = [
            np.asarray(item, np.float64) for item in (np.asarray(y) if hasattr(y, "columns") else y)
        ]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"y must hold numbers: {error}. To predict labels, train a classifier."
        ) from None
    same_length(items, answers)
    fits_steps = [
        not isinstance(item, str) and answer.shape[:1] == item.shape[:1]
        for item, answer in zip(items, answers, strict=True)
    ]
    if per_step and not all(fits_steps):
        index = fits_steps.index(False)
        raise InputError(
            f"y[{index}] has the shape {answers[index].shape}, but this model predicts for each "
            "step. Give numeric sequences, and a value or a row of them for each of their steps."
        )
    per_step = all(fits_steps) if per_step is None else bool(per_step)
    for index, answer in enumerate(answers):
        if not (answer.size and np.isfinite(answer).all()):
            raise InputError(f"y[{index}] is missing or infinite. Leave that example out.")
        if answer.shape[per_step:] != answers[0].shape[per_step:] or answer.ndim > 1 + per_step:
            raise InputError(
                f"y[{index}] has the shape {answer.shape}. Each sequence needs as many values, "
                "or as many rows of them as it has steps."
            )
    values = np.concatenate(answers) if per_step else np.stack(answers)
    return _Data(items, values.reshape(len(values), -1), per_step, values.ndim == 1)


def _reads_both_ways(data: _Data) -> bool:
    """Whether y, taken as per step, could as well be several outputs for each sequence."""
    if not (data.per_step and data.scalar):
        return False
    lengths = set(map(len, data.items))
    return len(lengths) == 1 and 1 < max(lengths) <= following.LONG
