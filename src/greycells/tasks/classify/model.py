"""`Classifier`: one label for each text or numeric sequence."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, Unpack

import numpy as np
from msgspec import Meta

from greycells.backends.protocol import Array, Indices
from greycells.errors import InputError
from greycells.networks.graph import Graph
from greycells.networks.streaming.stream import Stream
from greycells.networks.tape import Tensor
from greycells.networks.types import SEQUENCE
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.names import note_near_duplicates
from greycells.storage.structs import Finite, require
from greycells.tasks.classify.metrics import compare_with_commonest, confusion, macro_f1
from greycells.tasks.classify.network import classifier, require_classifier
from greycells.tasks.summary import counted, listed_counts, shown
from greycells.tasks.supervised.calibration import (
    best_scale,
    best_temperature,
    log_loss,
    log_softmax,
)
from greycells.tasks.supervised.continuous import as_in_a_stream
from greycells.tasks.supervised.defaults import for_numbers, pooled_defaults
from greycells.tasks.supervised.feeding import cross_entropy
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.pooled import Pooled
from greycells.tasks.supervised.reading import (
    InputSchema,
    Items,
    Reader,
    as_items,
    describe_inputs,
    same_length,
    study_inputs,
)
from greycells.training.ensemble import Batch, Ensemble, Examples, HeldOut, Loss, Which
from greycells.training.estimator import RunOptions, read_valid
from greycells.training.validation import Validation

UNBALANCED = 3  # times as many in the commonest class as in the median one, or in the other

Labelled = tuple[Items, list[Any]]

logger = logging.getLogger("greycells")


class ClassifySchema(InputSchema, frozen=True, kw_only=True):
    classes: list[str | bool | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | Finite]
    counts: list[Annotated[int, Meta(ge=1, le=2**60)]]  # of each class in the training data

    def __post_init__(self) -> None:
        super().__post_init__()
        kinds = {(isinstance(name, str), isinstance(name, bool)) for name in self.classes}
        require(len(kinds) == 1, "Its classes must be all texts, all numbers or all booleans")
        distinct = len(set(self.classes))
        require(distinct == len(self.classes) == len(self.counts), "Each class needs one count")


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(Pooled[Labelled, ClassifySchema, ExampleLayout]):
    """X is strings, a (batch, time, features) array, or a list of (time, features) arrays.

    causal: whether it reads only forward, and learns to forget earlier events, so as to stream
    """

    kind: ClassVar[str] = "classify"
    fixed_by_init: ClassVar[tuple[str, ...]] = (*Pooled.fixed_by_init, "causal")
    schema_type: ClassVar[Any] = ClassifySchema
    layout_type: ClassVar[Any] = ExampleLayout

    causal: bool = False

    def fit(
        self, X: Any, y: Any, *, valid: tuple[Any, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Self:
        return self._fit(_labelled(X, y), read_valid(valid, _labelled), options)

    def predict_proba(self, X: Any) -> Array:
        """(examples, classes), in the order of `classes_`."""
        self._require_fitted()
        items = as_items(X)
        probabilities = np.empty((len(items), len(self.classes_)))
        for which, logits in self._calibrated_logits(items):
            probabilities[which] = np.exp(log_softmax(logits))
        return probabilities

    def predict(self, X: Any) -> Array:
        self._require_fitted()
        items = as_items(X)
        best = np.empty(len(items), np.intp)
        for which, logits in self._calibrated_logits(items):
            best[which] = logits.argmax(axis=1)
        return self.classes_[best]

    def stream(self, **options: Any) -> Stream:
        """From each step's features to the probability of each class, for the latest steps."""
        return self._causal_stream(**options)

    def evaluate(self, X: Any, y: Any) -> dict[str, Any]:
        """`accuracy`, `macro_f1`, and `confusion[label][prediction]`, a count."""
        items, labels = _labelled(X, y)
        predicted = self.predict(items).tolist()
        if unseen := sorted(set(labels) - set(self.classes_.tolist()), key=str):
            logger.warning("Training never saw the label(s) %s: they count as wrong.", unseen[:5])
        names = [*self.classes_.tolist(), *unseen]
        index = {name: i for i, name in enumerate(names)}
        wanted, given = (np.array([index[name] for name in side]) for side in (labels, predicted))
        return {
            "accuracy": float(np.mean(wanted == given)),
            "macro_f1": macro_f1(wanted, given),
            "confusion": confusion(names, labels, predicted),
        }

    def score(self, X: Any, y: Any) -> float:
        return self.evaluate(X, y)["accuracy"]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def _calibrated_logits(self, items: Items) -> Iterator[tuple[Which, Array]]:
        """A few examples at a time, since examples times classes may be too many to hold."""
        if not items:
            return
        examples = Examples(self.reader_.encode(items))
        for which in filter(len, examples.pieces()):
            yield which, self._forward(examples, ["logits"], which).astype(np.float64)

    def _study(self, data: Labelled) -> ClassifySchema:
        items, labels = data
        classes, counts = np.unique(labels, return_counts=True)
        if len(classes) == 1:
            raise InputError(
                f"Every example has the label {labels[0]!r}, so there is nothing to tell apart. "
                "Check the label column, or add examples of another class."
            )
        if len(classes) > max(20, len(labels) // 2):
            raise InputError(
                f"There are {len(classes):,} different labels in {len(labels):,} examples. Check "
                "the label column; to predict numbers, train a regressor."
            )
        note_near_duplicates(labels, "classes")
        return ClassifySchema(
            classes=classes.tolist(), counts=counts.tolist(), **study_inputs(items)
        )

    def _use(self, schema: ClassifySchema) -> None:
        super()._use(schema)
        self.reader_, self.classes_ = Reader(schema), np.array(schema.classes)
        self._rarity = np.log(max(schema.counts) / np.array(schema.counts))

    def _encode(self, data: Labelled) -> Examples:
        items, labels = data
        index = {name: i for i, name in enumerate(self.classes_.tolist())}
        if unseen := [label for label in labels if label not in index]:
            raise InputError(
                f"The label {unseen[0]!r} is not among those of the training data, or of the init "
                f"model: {', '.join(map(repr, list(index)[:10]))}. Correct it or leave it out."
            )
        classes = np.array([index[label] for label in labels], np.int32)
        return Examples(self.reader_.encode(items), classes, self.reader_.groups(items))

    def _defaults(self, examples: Examples) -> Hyperparameters:
        hparams = pooled_defaults(examples, bool(self.reader_.words), noisy=True)
        if self.reader_.words:
            return hparams
        return for_numbers(hparams, examples, self.causal, self.network is not None)

    def _graph(self) -> Graph:
        return classifier(self.reader_.source, self._body(), self.hyperparameters_, self._rarity)

    def _check_graph(self, graph: Graph) -> None:
        require_classifier(graph, self.reader_.source, self._scopes, len(self.classes_))

    def _feed(self, batch: Batch) -> dict[str, Tensor]:
        if self.hyperparameters_.causal and self.reader_.numbers:
            batch = as_in_a_stream(batch, self.hyperparameters_.length)
        return self.reader_.feed(batch, self.hyperparameters_.dropout)

    def _loss(self) -> Loss:
        return cross_entropy(len(self.classes_), SEQUENCE)

    def _readout_targets(self, examples: Examples, which: Which) -> Array:
        return (examples.answers[which, None] == np.arange(len(self.classes_))).astype(float)

    def _surprise(self, outputs: Array, wanted: Array) -> float:
        return log_loss(outputs, wanted)

    def _best_scale(self, outputs: Array, wanted: Array) -> float:
        return best_scale(outputs, wanted)

    def _validate(self, ensemble: Ensemble, held_out: HeldOut) -> Validation:
        """With unbalanced classes, the logits of rare ones are raised (Menon et al., 2021).

        The amount of this logit adjustment is chosen for the best sum of accuracy and macro F1.
        """
        logits, wanted = self._held_out_outputs(ensemble, held_out), held_out.answers()
        loss, temperature = best_temperature(logits, wanted)

        def predicted(adjustment: float) -> Indices:
            return (logits / temperature + adjustment * self._rarity).argmax(axis=1)

        def quality(adjustment: float) -> float:
            given = predicted(adjustment)
            return float(np.mean(given == wanted)) + macro_f1(wanted, given) - 0.02 * adjustment

        unbalanced = bool(np.sort(self._rarity)[len(self._rarity) // 2] > np.log(UNBALANCED))
        adjustment = max((0.0, 0.25, 0.5, 0.75, 1.0), key=quality) if unbalanced else 0.0
        ensemble.calibrate(log_temperature=np.log(temperature), logit_adjustment=adjustment)
        trained_on, given = held_out.training.answers, predicted(adjustment)
        return Validation(loss, compare_with_commonest(wanted, given, trained_on, unbalanced))

    def _describe(self, data: Labelled, examples: Examples) -> list[str]:
        items, labels = data
        (inputs, first), counts = describe_inputs(items, examples.inputs), Counter(labels)
        return [
            inputs,
            f"{counted(len(counts), 'class', 'classes')}: {listed_counts(counts)}.",
            f"For example: {first} -> {shown(labels[0])}",
        ]

    def _facts(self) -> dict[str, Any]:
        return {**self.reader_.facts(), "classes": self.classes_.tolist()}


def _labelled(X: Any, y: Any) -> Labelled:
    items, labels = as_items(X), np.asarray(y, object)
    if labels.ndim != 1:
        raise InputError(
            f"y must hold one label for each example, but has the shape {labels.shape}."
        )
    same_length(items, labels.tolist())
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for index, label in enumerate(plain):
        is_label = isinstance(label, str) or (isinstance(label, int | float) and _fits(label))
        if not is_label or isinstance(label, str) != isinstance(plain[0], str):
            raise InputError(f"y[{index}] is {label!r}. Labels must be all strings or all numbers.")
    return items, plain


def _fits(number: float) -> bool:
    """Whether a model file can hold it as a class."""
    return abs(number) < 2**63 if isinstance(number, int) else math.isfinite(number)
