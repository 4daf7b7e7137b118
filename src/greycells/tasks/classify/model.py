"""`Classifier`: one label for each text or numeric sequence."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.errors import InputError
from greycells.layers.losses import cross_entropy
from greycells.layers.parameters import Parameters
from greycells.tasks.supervised.calibration import best_temperature, log_softmax
from greycells.tasks.supervised.ensemble import Examples, HeldOut, Plan
from greycells.tasks.supervised.judge import Judge, judge_defaults
from greycells.tasks.supervised.reading import Items, Reader, as_items, same_length, study_inputs
from greycells.tasks.supervised.task import RunOptions, Supervised, read_valid

UNBALANCED = 3  # times as many in the commonest class as in the median one, or in the other

logger = logging.getLogger("greycells")


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(Supervised):
    """X is strings, a (batch, time, features) array, or a list of (time, features) arrays."""

    kind: ClassVar[str] = "classify"

    def fit(
        self, X: Any, y: Any, *, valid: tuple[Any, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Self:
        return self._fit(_labelled(X, y), read_valid(valid, _labelled), options)

    def predict_proba(self, X: Any) -> Array:
        """(examples, classes), in the order of `classes_`."""
        self._require_fitted()
        if not (items := as_items(X)):
            return np.zeros((0, len(self.classes_)))
        logits = self.ensemble_.outputs(Examples(self._reader.encode(items))).astype(np.float64)
        cooling, lift = self.ensemble_.calibration
        return np.exp(log_softmax(np.nan_to_num(logits) * np.exp(-cooling) + lift * self._rarity))

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def evaluate(self, X: Any, y: Any) -> dict[str, Any]:
        """`accuracy`, `macro_f1`, and `confusion[label][prediction]`, a count."""
        items, labels = _labelled(X, y)
        predicted = self.predict(items).tolist()
        if unseen := sorted(set(labels) - set(self.classes_.tolist()), key=str):
            logger.warning("Training never saw the label(s) %s: they count as wrong.", unseen[:5])
        names = [*self.classes_.tolist(), *unseen]
        index = {name: i for i, name in enumerate(names)}
        wanted, given = (np.array([index[name] for name in side]) for side in (labels, predicted))
        counts = Counter(zip(labels, predicted, strict=True))
        return {
            "accuracy": float(np.mean(wanted == given)),
            "macro_f1": _macro_f1(wanted, given),
            "confusion": {a: {b: counts[a, b] for b in names} for a in names},
        }

    def score(self, X: Any, y: Any) -> float:
        return self.evaluate(X, y)["accuracy"]

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def _study(self, data: tuple[Items, list[Any]]) -> dict[str, Any]:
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
        return {"classes": classes.tolist(), "counts": counts.tolist(), **study_inputs(items)}

    def _use(self, schema: dict[str, Any]) -> None:
        super()._use(schema)
        self._reader, self.classes_ = Reader(schema), np.array(schema["classes"])
        counts = np.reshape(schema["counts"], len(self.classes_))
        self._rarity = np.log(counts.max() / counts)

    def _encode(self, data: tuple[Items, list[Any]]) -> Examples:
        items, labels = data
        index = {name: i for i, name in enumerate(self.classes_.tolist())}
        if unseen := [label for label in labels if label not in index]:
            raise InputError(
                f"The label {unseen[0]!r} is not among those of the training data, or of the init "
                f"model: {', '.join(map(repr, list(index)[:10]))}. Correct it or leave it out."
            )
        classes = np.array([index[label] for label in labels], np.int32)
        return Examples(self._reader.encode(items), classes, self._reader.groups(items))

    def _defaults(self, examples: Examples) -> Plan:
        return judge_defaults(examples, bool(self._reader.words), noisy=True)

    def _member(self, parameters: Parameters, name: str) -> Judge:
        return Judge(
            parameters,
            name,
            self.cell_,
            self.plan_,
            self._reader,
            len(self.classes_),
            cross_entropy,
        )

    def _calibration_size(self) -> int:
        return 2

    def _validate(self, held_out: HeldOut) -> float:
        """If classes are unbalanced, lift the rare ones as far as accuracy and F1 together gain."""
        logits, wanted = held_out.outputs(self.ensemble_), held_out.answers()
        loss, temperature = best_temperature(logits, wanted)

        def quality(lift: float) -> float:
            given = (logits / temperature + lift * self._rarity).argmax(axis=1)
            return float(np.mean(given == wanted)) + _macro_f1(wanted, given) - 0.02 * lift

        unbalanced = np.sort(self._rarity)[len(self._rarity) // 2] > np.log(UNBALANCED)
        lift = max((0.0, 0.25, 0.5, 0.75, 1.0), key=quality) if unbalanced else 0.0
        self.ensemble_.calibration[:] = np.log(temperature), lift
        return loss

    def _facts(self) -> dict[str, Any]:
        return {**self._reader.facts(), "classes": self.classes_.tolist()}


def _labelled(X: Any, y: Any) -> tuple[Items, list[Any]]:
    items, labels = as_items(X), np.asarray(y, object)
    if labels.ndim != 1:
        raise InputError(
            f"y must hold one label for each example, but has the shape {labels.shape}."
        )
    same_length(items, labels.tolist())
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for index, label in enumerate(plain):
        is_label = isinstance(label, str | int | float) and label == label  # NaN is none
        if not is_label or isinstance(label, str) != isinstance(plain[0], str):
            raise InputError(f"y[{index}] is {label!r}. Labels must be all strings or all numbers.")
    return items, plain


def _macro_f1(wanted: Indices, given: Indices) -> float:
    """The mean over the classes that occur on either side."""
    size = max(wanted.max(), given.max()) + 1
    hits = np.bincount(wanted[wanted == given], minlength=size)
    uses = np.bincount(wanted, minlength=size) + np.bincount(given, minlength=size)
    return float(np.mean(2 * hits[uses > 0] / uses[uses > 0]))
