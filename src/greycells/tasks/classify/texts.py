"""What a classifier adds for texts: a linear model beside the networks, and a run that grows."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from msgspec.structs import replace

from greycells.backends.protocol import Array, Indices
from greycells.errors import InputError, spelled
from greycells.networks import operations as ops
from greycells.networks.executor import Executor
from greycells.tasks.classify.blending import best_blend
from greycells.tasks.classify.linear import LinearModel, Terms, affordable_examples
from greycells.tasks.supervised.calibration import log_loss
from greycells.tasks.supervised.embeddings import WithEmbeddings
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.pooled import Pooled
from greycells.tasks.supervised.task import Data
from greycells.training.ensemble import Ensemble, Examples, HeldOut
from greycells.training.estimator import Layout

STEPS_FOR_EACH_CLASS = 10  # at least, since a network needs longer to tell many classes apart
USUAL_STEPS = 2_000  # on large data; a shorter run gives the SVM less time too
USUAL_FACTOR = 0.6  # of the networks' logits, in the blend


@dataclass(kw_only=True, eq=False, repr=False)
class TextClassifier(Pooled[Data, Any, Layout], WithEmbeddings[Data, Any, Layout]):
    """`svm` is whether a linear model answers too. By default it does, without a `network`."""

    fixed_by_init: ClassVar[tuple[str, ...]] = (*Pooled.fixed_by_init, "svm")

    svm: bool | None = None

    def check(self) -> None:
        super().check()
        if self.svm not in (None, False, True):
            raise InputError(f"svm must be True, False or None, but got {self.svm!r}.")

    @property
    def _has_svm(self) -> bool:
        return bool(self.hyperparameters_.svm_examples)

    @property
    def _starts_trained(self) -> bool:
        return self._has_svm or super()._starts_trained

    @property
    def _extends_run(self) -> bool:
        return self.schema_.words is not None

    def _used(self) -> dict[str, Any]:
        return super()._used() | {"svm": self._has_svm}

    def _for_texts(self, hparams: Hyperparameters, examples: Examples) -> Hyperparameters:
        """Each of several labels hangs on a word or two, which heavy dropout would often hide."""
        steps = STEPS_FOR_EACH_CLASS * len(self.schema_.classes)
        if examples.answers.ndim == 2:
            hparams, steps = replace(hparams, dropout=0.3, learning_rate=0.012), 2 * steps
        draws = steps * hparams.batch_size
        return replace(hparams, passes=max(hparams.passes, draws / len(examples)))

    def _choose(self, examples: Examples, valid: object, earlier: Self | None) -> Hyperparameters:
        self._tf_idf: ops.TfIdf | None = None
        hparams, words = super()._choose(examples, valid, earlier), self.schema_.words
        if earlier:
            return replace(hparams, svm_examples=earlier.hyperparameters_.svm_examples)
        is_possible = words is not None and not hparams.causal
        if self.svm and not is_possible:
            raise InputError(f"{spelled('svm')} is for whole texts. Leave it out.")
        if not (is_possible and (self.network is None if self.svm is None else self.svm)):
            return hparams
        known, classes = len(words.known), len(self.schema_.classes)
        steps = self._step_limit(len(examples) / hparams.batch_size) or USUAL_STEPS
        time = min((self.max_time or self.seconds) / self.seconds, steps / USUAL_STEPS)
        most = affordable_examples(examples, known, classes, time)
        self._terms = Terms.of(examples, known, most)
        self._tf_idf = self._terms.tf_idf(classes)
        return replace(hparams, svm_examples=most)

    def _validator(self, learner: Executor, held_out: HeldOut) -> Any:
        """The SVM is solved here, once. Fine-tuning on other texts keeps it, and weighs it anew.

        On the same texts it is solved again, as validation does, since their labels may differ.
        """
        validate = super()._validator(learner, held_out)
        if not self._has_svm:
            return validate
        known, most = len(self.schema_.words.known), self.hyperparameters_.svm_examples
        terms = vars(self).pop("_terms", None) or Terms.of(held_out.training, known, most)
        with self._solving(learner) as ensemble:
            linear = LinearModel(ensemble, terms)
            del terms  # which is as large as the model's own matrix
            self._svm_scores = linear.fit(held_out)
        return lambda: validate()._replace(own_loss=self._own_loss)

    def _held_out_outputs(self, ensemble: Ensemble, held_out: HeldOut) -> Array:
        members = super()._held_out_outputs(ensemble, held_out)
        if not self._has_svm:
            return members
        both = (members, self._svm_scores)
        parts, wanted = zip(
            *(self._choices(part, held_out.answers()) for part in both), strict=True
        )
        self._own_loss = log_loss(parts[0], wanted[0])
        usual = np.array([USUAL_FACTOR, max(1.0, math.log(len(self.schema_.classes)))])
        factors = best_blend(np.stack(parts), wanted[0], usual).tolist()
        ensemble.calibrate(members=factors[0], svm=factors[1])
        return factors[0] * members + factors[1] * self._svm_scores

    def _describe_network(self, learner: Executor) -> str:
        networks = super()._describe_network(learner)
        return f"{networks[:-1]}, with a linear SVM." if self._has_svm else networks

    @abstractmethod
    def _choices(self, logits: Array, wanted: Array) -> tuple[Array, Indices]:
        """Rows of logits, of which one is right in each; and which that is."""
