"""How `Network.fit` validates: the losses, and a score beside that of a trivial baseline."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from rapidfuzz.distance.Levenshtein import distance

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.models.arrays import Column
from greycells.models.learner import tensors
from greycells.models.losses import Loss, binary_cross_entropy, mae, mse
from greycells.networks.executor import Executor, Key
from greycells.networks.operations.ctc import best_path
from greycells.networks.tape import Tape, Tensor
from greycells.training.ensemble import Batch, Examples, HeldOut, Which
from greycells.training.ranks import current_ranks
from greycells.training.validation import Comparison, Validation

OUTPUTS_AT_ONCE = 2**24  # floats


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


def best_constant(loss: Loss, targets: Array) -> tuple[str, Array] | None:
    """The one output that does best for all these targets, if it is known, and what it is."""
    if loss.function is mse:
        return "always the mean", targets.mean(axis=0, dtype=np.float64)
    if loss.function is mae:
        return "always the median", np.median(targets, axis=0)
    if loss.function is binary_cross_entropy:
        share = (targets.sum(axis=0, dtype=np.float64) + 0.5) / (len(targets) + 1)
        return "always the share of yes", np.log(share / (1 - share))
    return None


def label_error_rates(logits: Ragged, labels: Ragged) -> Array:
    """For each sequence, the edits from its best path to its labels, for each of those."""
    pairs = zip(map(best_path, logits.split()), labels.split(), strict=True)
    edits = np.array([distance(found.tolist(), wanted.tolist()) for found, wanted in pairs])
    return edits / np.maximum(labels.sequences.lengths, 1)
