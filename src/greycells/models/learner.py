"""A user's network with its losses, as the objective on examples trains and validates it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.models.arrays import Arrays, Column
from greycells.models.losses import Loss
from greycells.models.scores import best_constant, label_error_rates
from greycells.networks.executor import Executor, Key
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import Axis
from greycells.training.ensemble import Batch, Examples, HeldOut, Which
from greycells.training.ranks import current_ranks
from greycells.training.validation import Comparison, Validation

OUTPUTS_AT_ONCE = 2**24  # floats


class Learner:
    """An ensemble of one. The graph's outputs are its losses, whose means add up."""

    scopes: Sequence[str] = ("",)

    def __init__(self, executor: Executor) -> None:
        self.executor, self.parameters = executor, executor.parameters
        self.backend = executor.backend

    def mean_loss(self, tape: Tape, scope: str, batch: Batch) -> float:
        losses = self.executor.plan()(tape, *tensors(batch)).outputs
        return sum(float(np.asarray(terms.value).mean()) for terms in losses)


def tensors(batch: Batch) -> list[Tensor]:
    """The inputs, and then the targets."""
    arrays: Arrays = batch.examples.inputs
    steps: dict[Axis, Steps] = {}
    found = []
    for column in arrays.columns:
        taken, earlier = column.rows.take(batch.which), column.rows.sequences.lengths[batch.earlier]
        own = steps.setdefault(column.type.axis, Steps(taken.sequences, earlier))
        found.append(Tensor(taken.values, own, needs_gradient=False))
    return found


class Validator:
    """It measures all the losses, and scores the first beside a baseline."""

    def __init__(self, executor: Executor, losses: Sequence[Loss], held_out: HeldOut) -> None:
        self.executor, self.losses, self.held_out = executor, losses, held_out
        self._outputs = [loss.value for loss in losses]
        self._targets: Column = held_out.training.inputs.targets[0]
        self._constant = best_constant(losses[0], values := self._targets.rows.values)
        self._commonest = np.bincount(values).argmax() if losses[0].targets == "classes" else None

    def __call__(self) -> Validation:
        examples, (which,), ranks = self.held_out.examples, self.held_out.which, current_ranks.get()
        count, share = len(self.executor.graph.outputs), ranks.share(examples.lengths(which))
        constants = [self._constant[1]] if self._constant else self._mean_outputs()
        sums, scores = np.zeros((2, count)), []
        for piece in self._pieces(examples, which[share.rows]):
            given = tensors(Batch(examples, piece, self.executor.backend))
            found = self._run([*self.executor.graph.outputs, *self._outputs], given)
            terms, outputs = found[:count], found[count:]
            sums += np.transpose([(t.value.sum(dtype=np.float64), t.value.size) for t in terms])
            targets = given[len(examples.inputs.inputs) :]
            scores.append(np.column_stack(self._scores(terms[0], outputs, targets, constants)))
        total, size = ranks.summed(sums * share.counts)
        ours, theirs = ranks.concatenated(np.concatenate(scores)[: None if share.counts else 0]).T
        comparison = self._comparison(ours, theirs)
        return Validation(
            float((total / size).sum()), comparison, not self.held_out.is_training_data
        )

    def _scores(
        self, terms: Tensor, outputs: list[Tensor], targets: list[Tensor], constants: list[Array]
    ) -> tuple[Array, Array]:
        """The network's and the baseline's, for each row."""
        first, y = outputs[0], targets[0]
        if self.losses[0].targets == "classes":
            return 1.0 * (first.value.argmax(axis=1) == y.value), y.value == self._commonest
        if self.losses[0].targets == "labels":
            logits, labels = (Ragged(own.value, own.steps.sequences) for own in (first, y))
            return label_error_rates(logits, labels), labels.sequences.lengths > 0
        outputs = [
            Tensor(np.tile(constant.astype(np.float32), (len(output.value), 1)), output.steps)
            for constant, output in zip(constants, outputs, strict=False)
        ]
        graph = self.executor.graph
        given = *self._outputs[: len(outputs)], *graph.inputs[-len(targets) :]
        (baseline,) = self._run(graph.outputs[:1], [*outputs, *targets], given)
        return terms.value.mean(axis=1), baseline.value.mean(axis=1)

    def _comparison(self, ours: Array, theirs: Array) -> Comparison:
        loss, of = self.losses[0], partial(Comparison.of, scores=ours, baseline_scores=theirs)
        several = len(self.executor.graph.outputs) > 1
        metric, baseline = {
            "classes": ("accuracy", "always the commonest class"),
            "labels": ("label error rate", "no labels at all"),
            "anything": ("first loss" if several else "loss", "always its mean output"),
        }.get(loss.targets) or (loss.name, self._constant[0] if self._constant else "")
        metric += " of the first output" * (several and loss.targets != "anything")
        return of(metric, baseline=baseline, higher_is_better=loss.targets == "classes")

    def _mean_outputs(self) -> list[Array]:
        """For a user's function, whose best constant is not known."""
        if self.losses[0].targets != "anything":
            return []
        examples = self.held_out.examples
        piece = next(self._pieces(examples, self.held_out.which[0]))
        outputs = self._run(self._outputs, tensors(Batch(examples, piece, self.executor.backend)))
        return [output.value.mean(axis=0) for output in outputs]

    def _run(
        self, wanted: Sequence[Key], values: list[Tensor], given: Sequence[Key] | None = None
    ) -> list[Tensor]:
        return self.executor.plan(wanted, given)(Tape(self.executor.backend), *values).outputs

    def _pieces(self, examples: Examples, which: Which) -> Iterator[Which]:
        """Smaller ones where the outputs are wide, as a vocabulary's logits are."""
        width = sum(self.executor.graph.types[value].width for value in self._outputs)
        for piece in examples.pieces(which):
            parts = math.ceil(examples.lengths(piece).sum() * width / OUTPUTS_AT_ONCE)
            yield from np.array_split(piece, min(parts, len(piece)))
