"""The linear model that answers beside a text classifier's networks: an SVM on TF-IDF.

With few examples for each class it is hard to beat, and it errs in other places than they do. It
is solved before they train, and stays as it is.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from greycells.backends.protocol import Array
from greycells.graph.node import Node
from greycells.graph.operations import rms_norm
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters, pool
from greycells.networks.operations.bags import summed
from greycells.networks.operations.embedding import Bags
from greycells.tasks.classify.svm import Design, fit_svm
from greycells.tasks.supervised.words import OWN, PRETRAINED
from greycells.training.ensemble import Ensemble, Examples, HeldOut, Which

SCORES = "svm.outputs"
MEAN_VECTOR = "svm.mean_vector"
MOST_WEIGHTS = 2**23
MOST_ENTRIES = 1.5e7  # of the sparse matrix, for the 16 classes that one vector instruction takes
MANY = 15_000  # examples; from there on, a refit leaves out two members' validation data
INTERCEPT = 0.3  # the constant feature; a larger one slows the solver


def linear_scores(p: NetworkParameters, terms: ops.TfIdf, classes: int) -> Node:
    """Beside the TF-IDF, it reads the mean of the pretrained vectors, if there are any."""
    table = ops.Embedding("svm.terms", len(terms.ids), classes, 0.0, trainable=False)
    scores = p.layer(table, applied(terms, p.names[OWN]))
    scores += p.layer(ops.Vector("svm.bias", classes))
    if (vectors := p.names.get(PRETRAINED)) is not None:
        mean = rms_norm(pool(vectors, "mean")) * p.width(vectors) ** -0.5
        dense = ops.Linear("svm.vectors", classes, None, 0.0, trainable=False)
        scores += p.layer(dense, p.scope("svm").name("mean_vector", mean))
    return p.scope("svm").name("outputs", scores)


def affordable_examples(examples: Examples, known: int, classes: int, time: float) -> int:
    """How many the solver can take. `time` is the share of the usual that the run may last."""
    sample = Terms.of(examples, known, 200)
    entries = max(len(sample.totals.features) / len(sample.which), 1)
    most = MOST_ENTRIES * min(time, 1) / max(classes / 16, 1) / entries
    return int(min(len(examples), max(most, 1_000)))


@dataclass(frozen=True)
class Terms:
    """Some examples, with how much of each of the `known` features each holds."""

    examples: Examples
    which: Which
    known: int
    totals: Bags

    @classmethod
    def of(cls, examples: Examples, known: int, most: int) -> Terms:
        which = np.sort(np.random.default_rng(0).permutation(examples.counted())[:most])
        parts, first = [], 0
        for piece in filter(len, examples.pieces(which)):
            words = examples.inputs.take(piece)
            own = words.features < known
            bags = Bags(words.positions[own], words.features[own], words.scales[own])
            rows, ids, totals = summed(bags, words.sequences, known)
            parts.append((rows + first, ids, totals))
            first += len(piece)
        return cls(examples, which, known, Bags(*map(np.concatenate, zip(*parts, strict=True))))

    def tf_idf(self, classes: int) -> ops.TfIdf:
        """Over as many of the commonest features as there is room for."""
        texts = np.bincount(self.totals.features, minlength=self.known)
        ids = np.sort(np.argsort(-texts, kind="stable")[: max(MOST_WEIGHTS // classes, 1)])
        idf = 1 + np.log((1 + len(self.which)) / (1 + texts[ids]))
        return ops.TfIdf(ids.astype(np.int32), idf.astype(np.float32))


class LinearModel:
    """The SVM in an ensemble's graph, and the examples that it may be fitted to."""

    def __init__(self, ensemble: Ensemble, terms: Terms) -> None:
        self.ensemble, self.examples, self.which = ensemble, terms.examples, terms.which
        graph = ensemble.executor.graph
        self.classes, ((value, tf_idf),) = graph.type_of(SCORES).width, graph.all(ops.TfIdf)
        own = terms.tf_idf(self.classes)
        # Where a model is fine-tuned on other texts, its SVM has not seen them.
        self.knows_examples = own.idf.shape == tf_idf.idf.shape and np.allclose(own.idf, tf_idf.idf)
        dense = np.full((len(self.which), 1), INTERCEPT, np.float32)
        if MEAN_VECTOR in graph.names:
            dense = np.hstack([dense, ensemble.values(self.examples, [MEAN_VECTOR], self.which)])
        sparse = tf_idf.weighted(ensemble.executor.weights[value], terms.totals)
        self.design = Design(sparse, len(tf_idf.ids), dense)

    def fit(self) -> dict[str, Array]:
        """Its weights, by their names in the graph."""
        weight, terms = self._solved(np.empty(0, np.int64)), self.design.terms
        named = {"svm.terms.weight": weight[:terms], "svm.bias": INTERCEPT * weight[terms]}
        if len(weight) > terms + 1:
            named["svm.vectors.weight"] = weight[terms + 1 :].T
        return named

    def held_out_scores(self, held_out: HeldOut) -> Array:
        """For the examples that each member is validated on, of an SVM that has not seen them."""
        is_seen = held_out.examples is self.examples and not held_out.is_training_data
        scores, together = [], 1 if len(self.which) < MANY else 2
        for first in range(0, len(held_out.which), together):
            which = np.concatenate(held_out.which[first : first + together])
            own = self.ensemble.values(held_out.examples, [SCORES], which)
            if is_seen and self.knows_examples and (seen := np.isin(which, self.which)).any():
                refitted = self.design.times(
                    self.ensemble.backend, self._solved(self._with_their_groups(which))
                )
                own[seen] = refitted[self.which.searchsorted(which[seen])]
            scores.append(own)
        return np.concatenate(scores)

    def _with_their_groups(self, which: Which) -> Which:
        """The examples that share a group with these."""
        groups = self.examples.groups
        return which if groups is None else np.flatnonzero(np.isin(groups, groups[which]))

    def _solved(self, left_out: Which) -> Array:
        answers, weights = self.examples.answers[self.which], self.examples.weights
        is_member = answers > 0 if answers.ndim == 2 else answers[:, None] == range(self.classes)
        costs = ~np.isin(self.which, left_out) * (1.0 if weights is None else weights[self.which])
        backend = self.ensemble.backend
        with threadpool_limits(backend.threads, "blas"):
            return fit_svm(backend, self.design, is_member, costs.astype(np.float32))
