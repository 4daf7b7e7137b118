"""Any number of labels for an example: each label is a yes or a no of its own."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.errors import InputError
from greycells.graph.node import Node
from greycells.models.losses import binary_cross_entropy
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters
from greycells.networks.operations.losses import MeanLoss
from greycells.networks.types import SEQUENCE
from greycells.readers.names import note_near_duplicates
from greycells.tasks.classify.labels import LabelSets
from greycells.tasks.supervised.calibration import best_temperature, f1_adjustment
from greycells.tasks.supervised.feeding import feed_answers
from greycells.training.ensemble import Ensemble, Loss
from greycells.training.validation import Comparison, Validation

MOST_CELLS = 2**31  # examples times labels


def study_labels(labels: LabelSets) -> dict[str, Any]:
    """The fields of a classifier's schema that concern its answers."""
    counts, examples = labels.counts(), len(labels.sets)
    if all(count in (0, examples) for count in counts.values()):
        raise InputError(
            f"Every example has the labels {labels.sets[0]!r:.80}, so there is nothing to tell "
            "apart. Check the labels, or add examples with others."
        )
    if len(counts) * examples > MOST_CELLS:
        raise InputError(
            f"{examples:,} examples times {len(counts):,} labels are more than the limit of "
            f"{MOST_CELLS:,}. Leave out the rarest labels."
        )
    note_near_duplicates(chain.from_iterable(labels.sets), "labels")
    return {
        "classes": list(counts),
        "counts": [max(count, 1) for count in counts.values()],
        "form": "indicators" if labels.columns else "lists",
    }


def log_odds(answers: Array) -> Array:
    """Of each label, in an (examples, labels) matrix."""
    counts = answers.sum(axis=0)
    return np.log((counts + 1) / (len(answers) - counts + 1))


def validate(ensemble: Ensemble, logits: Array, wanted: Array, trained_on: Array) -> Validation:
    """Calibrate (examples, labels) logits, and raise them to where the micro F1 is highest."""
    loss, temperature = best_temperature(*as_two_classes(logits, wanted))
    adjustment = f1_adjustment(label_scores(wanted, logits > 0)["micro_f1"])
    ensemble.calibrate(log_temperature=np.log(temperature), logit_adjustment=adjustment)
    given = logits / temperature + adjustment > 0
    return Validation(loss * wanted.shape[1], _compare_with_usual(wanted, given, trained_on))


def label_loss(labels: int) -> Loss:
    """The binary cross-entropy, summed over the labels."""

    def loss(p: NetworkParameters, logits: Node, y: Node) -> Node:
        return applied(MeanLoss(), labels * binary_cross_entropy(logits, y))

    return Loss(loss, {"y": ops.Input(labels, axis=SEQUENCE.name)}, feed_answers)


def as_two_classes(logits: Array, wanted: Array) -> tuple[Array, Indices]:
    """Each example's each label as an example of its own, with the logits of no and of yes."""
    yes = logits.ravel()
    return np.stack([np.zeros_like(yes), yes]).T, wanted.ravel().astype(np.int32)


def label_scores(wanted: Array, given: Array) -> dict[str, float]:
    """Of two matrices of booleans. The macro F1 is over the labels that occur on either side."""
    hits, uses = (wanted & given).sum(axis=0), wanted.sum(axis=0) + given.sum(axis=0)
    return {
        "micro_f1": float(2 * hits.sum() / uses.sum()) if uses.any() else 1.0,
        "macro_f1": float(np.mean(2 * hits[uses > 0] / uses[uses > 0])) if uses.any() else 1.0,
        "accuracy": float((wanted == given).all(axis=1).mean()),
    }


def _compare_with_usual(wanted: Array, given: Array, trained_on: Array) -> Comparison:
    """The micro F1, as the mean of each example's part in it."""

    def parts(guesses: Array) -> Array:
        uses = wanted.sum(axis=1) + guesses.sum(axis=-1)
        return 2 * (wanted & guesses).sum(axis=1) / max(uses.mean(), 1e-9)

    shares = trained_on.mean(axis=0)
    usual, baseline = shares >= shares.max() / 2, "always the commonest labels"
    return Comparison.of("micro F1", parts(given), baseline, parts(usual), higher_is_better=True)
