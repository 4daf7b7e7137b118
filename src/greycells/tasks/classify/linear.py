"""The linear model that answers beside a text classifier's networks: an SVM on TF-IDF.

With few examples for each class it is hard to beat, and it errs in other places than they do. It
is solved before they train, and stays as it is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from greycells.backends.protocol import Array
from greycells.graph.node import Node
from greycells.graph.operations import rms_norm
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters, pool
from greycells.networks.operations.bags import summed
from greycells.networks.operations.embedding import Bags
from greycells.tasks.classify.svm import Design, fit_svm, interleaved
from greycells.tasks.supervised.words import OWN, PRETRAINED
from greycells.training.ensemble import Ensemble, Examples, HeldOut, Which
from greycells.training.ranks import current_ranks

SCORES = "svm.outputs"
MEAN_VECTOR = "svm.mean_vector"
MOST_WEIGHTS = 2**23
LANES = 16  # classes that one vector instruction takes, and that cost no more than one does
MOST_ENTRIES = 1.5e7  # of the sparse matrix, for so many classes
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
    entries = max(sum(len(piece.features) for piece in sample.totals) / len(sample.which), 1)
    most = MOST_ENTRIES * min(time, 1) / max(classes / LANES, 1) / entries
    return int(min(len(examples), max(most, 1_000)))


@dataclass(frozen=True)
class Terms:
    """Some examples, with how much of each of the `known` features each holds."""

    examples: Examples
    which: Which
    known: int
    totals: list[Bags]  # for a few examples at a time

    @classmethod
    def of(cls, examples: Examples, known: int, most: int) -> Terms:
        which = np.sort(np.random.default_rng(0).permutation(examples.counted())[:most])
        parts, first = [], 0
        for piece in filter(len, examples.pieces(which)):
            words = examples.inputs.take(piece)
            own = words.features < known
            bags = Bags(words.positions[own], words.features[own], words.scales[own])
            rows, ids, totals = summed(bags, words.sequences, known)
            parts.append(Bags(rows + first, ids, totals))
            first += len(piece)
        return cls(examples, which, known, parts)

    def tf_idf(self, classes: int) -> ops.TfIdf:
        """Over as many of the commonest features as there is room for."""
        texts = np.zeros(self.known, np.int64)
        for piece in self.totals:
            np.add.at(texts, piece.features, 1)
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
        places = ensemble.executor.weights[value]
        sparse = [interleaved(tf_idf.weighted(places, piece)) for piece in terms.totals]
        self.design = Design(sparse, len(tf_idf.ids), dense)

    def fit(self, held_out: HeldOut) -> Array:
        """Set its weights in the ensemble, and score the examples that the members validate on.

        Those scores are of an SVM that has not seen them, so it is also fitted without each fold.
        """
        together = 1 if len(self.which) < MANY else 2
        firsts = range(0, len(held_out.which), together)
        folds = [np.concatenate(held_out.which[first : first + together]) for first in firsts]
        is_seen = held_out.examples is self.examples and not held_out.is_training_data
        refits = folds if is_seen and self.knows_examples else []
        solutions = self._solutions([np.empty(0, np.int64), *map(self._with_their_groups, refits)])
        if self.knows_examples:
            self._assign(next(solutions))
        scores = [self.ensemble.values(held_out.examples, [SCORES], which) for which in folds]
        for own, which in zip(scores, refits, strict=False):
            refitted = self.design.times(self.ensemble.backend, next(solutions))
            seen = np.isin(which, self.which)
            own[seen] = refitted[self.which.searchsorted(which[seen])]
        return np.concatenate(scores)

    def _assign(self, weight: Array) -> None:
        parameters, terms = self.ensemble.parameters, self.design.terms
        weight = current_ranks.get().leaders_array(weight)
        named = parameters.named(parameters.values)
        named["svm.terms.weight"][...] = weight[:terms]
        named["svm.bias"][...] = INTERCEPT * weight[terms]
        if len(weight) > terms + 1:
            named["svm.vectors.weight"][...] = weight[terms + 1 :].T
        parameters.assign(parameters.values)

    def _with_their_groups(self, which: Which) -> Which:
        groups = self.examples.groups
        return which if groups is None else np.flatnonzero(np.isin(groups, groups[which]))

    def _solutions(self, left_out: Sequence[Which]) -> Iterator[Array]:
        """A (features, classes) weight without each set. With few classes, several share a run."""
        answers, weights = self.examples.answers[self.which], self.examples.weights
        is_member = answers > 0 if answers.ndim == 2 else answers[:, None] == range(self.classes)
        costs = np.column_stack([~np.isin(self.which, own) for own in left_out]).astype(np.float32)
        if weights is not None:
            costs *= weights[self.which, None]
        at_once = max(LANES // self.classes, 1)
        for first in range(0, len(left_out), at_once):
            own = costs[:, first : first + at_once]
            problems = np.tile(is_member, own.shape[1]), own.repeat(self.classes, axis=1)
            solved = fit_svm(self.ensemble.backend, self.design, *problems)
            yield from map(np.ascontiguousarray, np.hsplit(solved, own.shape[1]))
