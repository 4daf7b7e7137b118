"""One run of `Network.fit`, through the pipeline that trains the tasks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from greycells.backends.protocol import Array
from greycells.checks import one_of, whole_number
from greycells.errors import InputError
from greycells.models.arrays import Arrays, read_arrays
from greycells.models.learner import Learner
from greycells.models.losses import LossLike, find_losses, with_losses
from greycells.models.truncation import Windows, chosen_window, without_ends
from greycells.models.validation import Validator
from greycells.networks import operations as ops
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.operations.base import dotted
from greycells.networks.outline import outline
from greycells.storage.structs import Count, Size, Struct
from greycells.training.budget import SECONDS, schedule_for, step_seconds
from greycells.training.digest import digest_of
from greycells.training.ensemble import (
    FOLDS,
    Examples,
    ExamplesObjective,
    HeldOut,
    batch_size_for,
    hold_out,
    within,
)
from greycells.training.estimator import Estimator, RunOptions
from greycells.training.progress import Progress
from greycells.training.ranks import current_ranks
from greycells.training.records import TrainingRecord
from greycells.training.schedule import Amount, Schedule
from greycells.training.validation import Validation

PASSES, USUAL_STEPS = 30, 1_000  # by default it takes the longer of the two, if there is time
FEWEST_HELD_OUT = 20  # targets; fewer would choose the best weights by luck


class Hyperparameters(Struct, frozen=True):
    batch_size: Size
    learning_rate: Amount
    weight_decay: Amount
    passes: Amount
    seed: Count
    window: Size | None = None  # of truncated backpropagation through time


@dataclass(kw_only=True, eq=False, repr=False)
class Fitting(Estimator):
    """Its file is a checkpoint, which opens as a `Network`."""

    kind: ClassVar[str] = "network"
    hyperparameters_type: ClassVar[Any] = Hyperparameters

    loss: Any = None
    window: int | None = None

    def check(self) -> None:
        super().check()
        if self.window is not None:
            whole_number("window", self.window, most=2**24)

    @classmethod
    def with_options(cls, loss: LossLike, options: dict[str, Any]) -> tuple[Self, Any]:
        """Sort a user's options into the settings and the `RunOptions`."""
        settings = [own.name for own in fields(cls) if own.init and own.name != "init"]
        for name in options:
            one_of("An option of fit", name, (*settings, "valid", *RunOptions.__annotations__))
        given = {name: options[name] for name in settings if name in options}
        return cls(loss=loss, **given), {k: v for k, v in options.items() if k not in given}

    def fit(
        self,
        start: Executor,
        data: tuple[Any, Any, Any],
        valid: Any,
        keep: Callable[[Array, TrainingRecord], None],
        rng: np.random.Generator,
        options: RunOptions,
    ) -> Self:
        """Go on from the weights of `start`, which `keep` replaces. `data` is X, y, lengths."""
        self._start, self._rng = start, rng
        self._losses = find_losses(start.graph, self.loss)
        self._together = callable(self.loss) and len(self._losses) > 1
        arrays = self._read(*data)
        held_out = None if valid is None else self._read_valid(valid, arrays)
        self._targets = {f"y.{place}": own.input for place, own in enumerate(arrays.targets)}
        self._graph_with_losses = self._with_losses(start).graph

        def callback(progress: Progress) -> bool | None:
            keep(self.executor_.parameters.values, self.record_)
            return users(progress) if users else None

        users = options.get("callback")
        try:
            return self._fit(arrays, held_out, options | {"callback": users and callback})
        finally:
            if self.is_fitted:
                keep(self.executor_.parameters.values, self.record_)

    def _read(self, x: Any, y: Any, lengths: Any = None) -> Arrays:
        return read_arrays(self._start.graph, self._losses, x, y, lengths, self._together)

    def _read_valid(self, valid: Any, training: Arrays) -> Arrays:
        if not isinstance(valid, tuple | list) or len(valid) not in (2, 3):
            raise InputError(f"valid must be (X, y) or (X, y, lengths), but is {valid!r:.60}.")
        try:
            arrays = self._read(*valid)
        except InputError as error:
            raise InputError(f"In valid: {error}") from None
        if [own.type for own in arrays.targets] != [own.type for own in training.targets]:
            raise InputError("In valid: y is not as wide as in training. Give the same targets.")
        return arrays

    def _with_losses(self, executor: Executor) -> Executor:
        return with_losses(executor, self._losses, self._targets, self._together)

    def _plain(self, name: str, value: Any) -> Any:
        if name == "loss":
            return ", ".join(loss.name for loss in self._losses)
        return super()._plain(name, value)

    def _seed(self) -> int:
        """Without one of its own, a run follows from the network's."""
        if self.seed is not None:
            return super()._seed()
        return int(current_ranks.get().leaders(int(self._rng.integers(2**31))))

    def _begin(self, earlier: Self | None) -> None:
        if earlier and digest_of(earlier.executor_.graph) != digest_of(self._start.graph):
            raise InputError(
                f"The checkpoint is of another network: {outline(earlier.executor_.graph)}. Build "
                "the network as that run did, or open the checkpoint with greycells.load."
            )

    def _study(self, data: Arrays) -> dict[str, Any]:
        return {}

    def _digest(self, data: Arrays) -> str:
        rows = [own.rows for own in data.columns]
        return digest_of([(own.values, own.sequences.lengths) for own in rows])

    def _encode(self, data: Arrays) -> Examples:
        """Where each example has a class, validation is to have its share of each."""
        first = data.targets[0]
        is_class = first.type.kind == "tokens" and not first.type.axis.is_time
        return Examples(data, first.rows.values if is_class else None)

    def _choose(self, examples: Examples, valid: Any, earlier: Self | None) -> Hyperparameters:
        window = chosen_window(self._graph_with_losses, examples.inputs, self.window)
        batch_size = int(self.batch_size or (16 if window else batch_size_for(examples, 32, 256)))
        count = examples.inputs.sequences.positions / window if window else len(examples)
        passes = max(PASSES, USUAL_STEPS * min(1, batch_size / count))
        weights, first = max(self._start.parameters.count, 1), examples.inputs.targets[0].rows
        rate = float(self.learning_rate or 0.015 * min(1, (5e3 / weights) ** 0.25))
        # With more weights than answers, cross-entropy goes on falling by growing the logits.
        classifies = self._losses[0].targets in ("classes", "probabilities")
        decay = 0.4 if classifies and weights > first.values.size else 0.05
        return Hyperparameters(batch_size, rate, decay, passes, self._seed(), window)

    def _graph(self) -> Graph:
        if not self._start.parameters.count:
            raise InputError("The network has no weights to learn. Give it a layer, as p.linear.")
        return self._start.graph

    def _check_graph(self, graph: Graph) -> None:
        """`_begin` compares it with the network's own before it runs."""

    def _positions_at_once(self, examples: Examples) -> int:
        """In a batch, as a mean over the weights' rows: those behind a stride have fewer."""
        hparams, graph, arrays = self.hyperparameters_, self._start.graph, examples.inputs
        if hparams.window:
            return hparams.batch_size * hparams.window
        parameters = self._start.parameters

        def rows(prefix: str) -> int:
            own = within(prefix, parameters)
            return sum(p.shape[0] for p in own if not (p.by_token or p.is_vector))

        recurrent = sum(
            rows(dotted(layer.name, "l")) * int(arrays.lengths[axis].sum())
            for value, layer in graph.all(ops.Recurrence)
            if (axis := graph.types[value].axis) in arrays.lengths and not layer.recompute_every
        )
        answers = int(arrays.answer_counts(np.arange(len(examples))).sum())
        share = min(1, hparams.batch_size / len(examples))
        return int(share * max(answers, recurrent / max(1, rows(""))))

    def _initialise(
        self, learner: Executor, rng: np.random.Generator, encoded: Any, earlier: Self | None
    ) -> None:
        """Ranks whose networks were given no seed begin from the first one's weights."""
        source = earlier.executor_ if earlier else self._start
        values = np.array(source.parameters.values, np.float32)
        learner.parameters.assign(current_ranks.get().leaders_array(values))

    def _objective(
        self, learner: Executor, examples: Examples, valid: Examples | None
    ) -> ExamplesObjective | Windows:
        hparams, everything = self.hyperparameters_, np.arange(len(examples))
        is_little = examples.answer_counts(everything).sum() < FOLDS * FEWEST_HELD_OUT
        if hparams.window and not (valid or is_little) and len(examples) < examples.fewest_groups:
            examples, valid = map(Examples, without_ends(examples.inputs))
        shares, held_out = hold_out(examples, valid, 1, hparams.seed)
        if valid is None and is_little:
            shares, held_out = [everything], HeldOut(examples, [everything], examples, True)
        self._validated = int(held_out.examples.lengths(held_out.which[0]).sum())
        validator = Validator(self._with_losses(self.executor_), self._losses, held_out)

        def validate() -> Validation:
            self.executor_.parameters.assign(learner.parameters.values)
            return validator()

        losses = self._with_losses(learner)
        if hparams.window:
            shape = hparams.batch_size, hparams.window
            return Windows(losses, examples.inputs, shares[0], shape, hparams.seed, validate)
        return ExamplesObjective(Learner(losses), examples, shares, hparams, validate)

    def _schedule(self, objective: ExamplesObjective | Windows) -> Schedule:
        one_step = step_seconds(objective.parameters.declared, objective.positions)
        affordable = (self.max_time or SECONDS) / one_step
        steps, hparams = self._step_limit(objective.steps_per_epoch), self.hyperparameters_
        return schedule_for(objective, hparams, steps, self.max_time, affordable, self._validated)

    def _describe(self, data: Arrays, examples: Examples) -> list[str]:
        names = " + ".join(loss.name for loss in self._losses[: 1 if self._together else None])
        first = f"Examples: {len(examples):,}. Loss: {names}."
        if window := self.hyperparameters_.window:
            first += f" Backpropagation through time is truncated to windows of {window:,} steps."
        return [first, *(own.summary for own in data.columns)]

    def _describe_network(self, learner: Executor) -> str:
        return f"{outline(learner.graph)}, {learner.parameters.count:,} parameters."

    def _facts(self) -> dict[str, Any]:
        return {}
