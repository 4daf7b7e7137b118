"""`Classifier`: a label, or several, for each text or numeric sequence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self, Unpack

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
from greycells.tasks.classify import multilabel
from greycells.tasks.classify.labels import LabelSets, one_label_each
from greycells.tasks.classify.metrics import compare_with_commonest, confusion, macro_f1
from greycells.tasks.classify.network import classifier, require_classifier
from greycells.tasks.classify.texts import TextClassifier
from greycells.tasks.summary import counted, listed_counts, shown
from greycells.tasks.supervised.calibration import (
    best_scale,
    best_temperature,
    log_loss,
    log_softmax,
)
from greycells.tasks.supervised.continuous import as_in_a_stream
from greycells.tasks.supervised.defaults import for_numbers, for_sound, pooled_defaults
from greycells.tasks.supervised.feeding import cross_entropy
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.reading import (
    InputSchema,
    Items,
    Reader,
    as_items,
    describe_inputs,
    same_length,
    study_inputs,
)
from greycells.tasks.supervised.unseen import note_unseen, refuse_unseen
from greycells.tasks.supervised.weighting import Weighting
from greycells.training.ensemble import Batch, Ensemble, Examples, HeldOut, Loss, Which
from greycells.training.estimator import RunOptions, read_valid
from greycells.training.validation import Validation

UNBALANCED = 3  # times as many in the commonest class as in the median one, or in the other

Labelled = tuple[Items, list[Any] | LabelSets]


class ClassifySchema(InputSchema, frozen=True, kw_only=True):
    classes: list[str | bool | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | Finite]
    counts: list[Annotated[int, Meta(ge=1, le=2**60)]]  # of each class in the training data
    form: Literal["label", "lists", "indicators"] = "label"  # of y, and so of the predictions

    def __post_init__(self) -> None:
        super().__post_init__()
        kinds = {(isinstance(name, str), isinstance(name, bool)) for name in self.classes}
        require(len(kinds) == 1, "Its classes must be all texts, all numbers or all booleans")
        distinct = len(set(self.classes))
        require(distinct == len(self.classes) == len(self.counts), "Each class needs one count")


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(TextClassifier[Labelled, ExampleLayout]):
    """Predicts a class, or several labels, for each text, recording or numeric sequence.

    X is strings, `Path`s of sound files, or (time, features) arrays, in a list or stacked.

    causal: whether it reads only forward, and learns to forget earlier events, so as to stream
    """

    kind: ClassVar[str] = "classify"
    fixed_by_init: ClassVar[tuple[str, ...]] = (*TextClassifier.fixed_by_init, "causal")
    schema_type: ClassVar[Any] = ClassifySchema
    layout_type: ClassVar[Any] = ExampleLayout

    causal: bool = False

    schema_: ClassifySchema = field(init=False)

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
        """y has a label for each example; or a list of labels, or a row of an indicator matrix.

        sample_weight: how much each example counts
        groups:        each example's author, say; a group is held out for validation as a whole
        """
        data = _labelled(X, y)
        weighting = Weighting.of(len(data[0]), sample_weight, groups)
        return self._fit_weighted(data, read_valid(valid, _labelled), weighting, options)

    @property
    def multilabel_(self) -> bool:
        return self.schema_.form != "label"

    def predict_proba(self, X: Any) -> Array:
        """(examples, classes), in the order of `classes_`."""
        self._require_fitted()
        items = as_items(X)
        probabilities = np.empty((len(items), len(self.classes_)))
        for which, logits in self._calibrated_logits(items):
            logs = -np.logaddexp(0, -logits) if self.multilabel_ else log_softmax(logits)
            probabilities[which] = np.exp(logs)
        return probabilities

    def predict(self, X: Any) -> Any:
        """In the form that y had: an array of labels, lists of labels, or an indicator matrix."""
        self._require_fitted()
        if self.schema_.form == "lists":
            return [self.classes_[row].tolist() for row in self.predict_proba(X) > 0.5]
        if self.schema_.form == "indicators":
            return (self.predict_proba(X) > 0.5).astype(int)
        items = as_items(X)
        best = np.empty(len(items), np.intp)
        for which, logits in self._calibrated_logits(items):
            best[which] = logits.argmax(axis=1)
        return self.classes_[best]

    def stream(self, **options: Any) -> Stream:
        """From each step's features to the probability of each class, for the latest steps."""
        return self._causal_stream(**options)

    def evaluate(self, X: Any, y: Any) -> dict[str, Any]:
        """`accuracy`, `macro_f1`, and `confusion[label][prediction]`, a count.

        With several labels: `micro_f1`, `macro_f1`, and the `accuracy` of whole sets of labels.
        """
        self._require_fitted()
        items, labels = _labelled(X, y)
        if isinstance(labels := self._in_own_form(labels), LabelSets):
            matrix, unseen = labels.matrix(self.schema_.classes)
            note_unseen("label", unseen)
            chosen = np.pad(self.predict_proba(items) > 0.5, ((0, 0), (0, len(unseen))))
            return multilabel.label_scores(matrix, chosen)
        predicted = self.predict(items).tolist()
        note_unseen("label", unseen := sorted(set(labels) - set(self.classes_.tolist()), key=str))
        names = [*self.classes_.tolist(), *unseen]
        index = {name: i for i, name in enumerate(names)}
        wanted, given = (np.array([index[name] for name in side]) for side in (labels, predicted))
        return {
            "accuracy": float(np.mean(wanted == given)),
            "macro_f1": macro_f1(wanted, given),
            "confusion": confusion(names, labels, predicted),
        }

    def score(self, X: Any, y: Any) -> float:
        """The accuracy; with several labels, the micro F1."""
        result = self.evaluate(X, y)
        return result.get("micro_f1", result["accuracy"])

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_label=True)
        return tags

    def _calibrated_logits(self, items: Items) -> Iterator[tuple[Which, Array]]:
        """A few examples at a time, since examples times classes may be too many to hold."""
        if not items:
            return
        examples = Examples(self.reader_.encode(items))
        for which in filter(len, examples.pieces()):
            yield which, self._forward(examples, ["logits"], which).astype(np.float64)

    def _in_own_form(self, labels: list[Any] | LabelSets) -> list[Any] | LabelSets:
        if not isinstance(labels, LabelSets):
            return LabelSets([[label] for label in labels]) if self.multilabel_ else labels
        if not self.multilabel_:
            raise InputError("This model gives each example one label. Give y one for each too.")
        return labels

    def _study(self, data: Labelled) -> ClassifySchema:
        items, labels = data
        if isinstance(labels, LabelSets):
            answers = multilabel.study_labels(labels)
        else:
            answers = self._study_classes(labels)
        schema: ClassifySchema = self._with_pretrained(
            ClassifySchema(**answers, **study_inputs(items))
        )
        return schema

    def _study_classes(self, labels: list[Any]) -> dict[str, Any]:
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
        return {"classes": classes.tolist(), "counts": counts.tolist()}

    def _use(self, schema: ClassifySchema) -> None:
        super()._use(schema)
        self.reader_, self.classes_ = Reader(schema), np.array(schema.classes)
        self.sample_rate_ = self.reader_.sample_rate
        self._rarity = np.log(max(schema.counts) / np.array(schema.counts))

    def _encode(self, data: Labelled) -> Examples:
        items, labels = data[0], self._in_own_form(data[1])
        index = {name: i for i, name in enumerate(self.classes_.tolist())}
        if isinstance(labels, LabelSets):
            answers, unseen = labels.matrix(list(index))
        else:
            answers = np.array([index.get(label, 0) for label in labels], np.int32)
            unseen = [label for label in labels if label not in index]
        refuse_unseen("label", unseen, list(index))
        return Examples(self.reader_.encode(items), answers, self.reader_.groups(items))

    def _choose(self, examples: Examples, valid: object, earlier: Self | None) -> Hyperparameters:
        self._log_odds = multilabel.log_odds(examples.answers) if self.multilabel_ else None
        return super()._choose(examples, valid, earlier)

    def _defaults(self, examples: Examples) -> Hyperparameters:
        hparams = pooled_defaults(examples, bool(self.reader_.words), noisy=True)
        if self.reader_.words:
            return self._for_texts(hparams, examples)
        hparams = for_numbers(hparams, examples, self.causal, self.network is not None)
        return for_sound(hparams) if self.reader_.sound else hparams

    def _graph(self) -> Graph:
        answers = self._rarity, self._log_odds, self._tf_idf
        graph = classifier(self.reader_.source, self._body(), self.hyperparameters_, *answers)
        return self.reader_.with_front_end(graph)

    def _check_graph(self, graph: Graph) -> None:
        graph = self.reader_.without_front_end(graph)
        require_classifier(
            graph, self.reader_.source, self._scopes, len(self.classes_), self._has_svm
        )

    def _feed(self, batch: Batch) -> dict[str, Tensor]:
        if self.hyperparameters_.causal and self.reader_.numbers:
            batch = as_in_a_stream(batch, self.hyperparameters_.length)
        return self.reader_.feed(batch, self.hyperparameters_.dropout)

    def _loss(self) -> Loss:
        if self.multilabel_:
            return multilabel.label_loss(len(self.classes_))
        return cross_entropy(len(self.classes_), SEQUENCE)

    def _readout_targets(self, examples: Examples, which: Which) -> Array:
        if self.multilabel_:
            return 2.0 * examples.answers[which] - 1
        return (examples.answers[which, None] == np.arange(len(self.classes_))).astype(float)

    def _choices(self, logits: Array, wanted: Array) -> tuple[Array, Indices]:
        return multilabel.as_two_classes(logits, wanted) if self.multilabel_ else (logits, wanted)

    def _mean_loss(self, outputs: Array, wanted: Array) -> float:
        return log_loss(*self._choices(outputs, wanted))

    def _best_scale(self, outputs: Array, wanted: Array) -> float:
        return best_scale(*self._choices(outputs, wanted))

    def _validate(self, ensemble: Ensemble, held_out: HeldOut) -> Validation:
        """With unbalanced classes, the logits of rare ones are raised (Menon et al., 2021).

        The amount of this logit adjustment is chosen for the best sum of accuracy and macro F1.
        """
        logits, wanted = self._held_out_outputs(ensemble, held_out), held_out.answers()
        if self.multilabel_:
            return multilabel.validate(ensemble, logits, wanted, held_out.training.answers)
        loss, temperature = best_temperature(logits, wanted)

        def predicted(adjustment: float) -> Indices:
            return (logits / temperature + adjustment * self._rarity).argmax(axis=1)

        def quality(adjustment: float) -> float:
            given = predicted(adjustment)
            return float(np.mean(given == wanted)) + macro_f1(wanted, given) - 0.02 * adjustment

        unbalanced = bool(np.sort(self._rarity)[len(self._rarity) // 2] > np.log(UNBALANCED))
        adjusts = unbalanced and held_out.training.weights is None  # weights say what counts
        adjustment = max((0.0, 0.25, 0.5, 0.75, 1.0), key=quality) if adjusts else 0.0
        ensemble.calibrate(log_temperature=np.log(temperature), logit_adjustment=adjustment)
        trained_on, given = held_out.training.answers, predicted(adjustment)
        return Validation(loss, compare_with_commonest(wanted, given, trained_on, unbalanced))

    def _describe(self, data: Labelled, examples: Examples) -> list[str]:
        items, labels = data
        inputs, first = describe_inputs(items, examples.inputs)
        if isinstance(labels, LabelSets):
            counts = Counter(labels.counts())
            return [
                inputs,
                f"{counted(len(counts), 'label')}, any number for each: {listed_counts(counts)}.",
                f"For example: {first} -> [{', '.join(map(shown, labels.sets[0]))}]",
            ]
        counts = Counter(labels)
        return [
            inputs,
            f"{counted(len(counts), 'class', 'classes')}: {listed_counts(counts)}.",
            f"For example: {first} -> {shown(labels[0])}",
        ]

    def _facts(self) -> dict[str, Any]:
        several = {"multilabel": True} if self.multilabel_ else {}
        return {**self.reader_.facts(), "classes": self.classes_.tolist(), **several}


def _labelled(X: Any, y: Any) -> Labelled:
    items, y = as_items(X), list(y) if isinstance(y, Iterator) else y
    labels = LabelSets.of(y) or one_label_each(y)
    same_length(items, labels.sets if isinstance(labels, LabelSets) else labels)
    return items, labels
