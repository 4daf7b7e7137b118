"""The classifier's graph, from its inputs to the probability of each class."""

from collections.abc import Sequence

import numpy as np

from greycells.backends.protocol import Array
from greycells.graph.node import Node
from greycells.graph.operations import sigmoid
from greycells.networks import operations as ops
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters, softmax
from greycells.networks.types import SEQUENCE, Type
from greycells.storage.structs import require
from greycells.tasks.body import Body
from greycells.tasks.classify.linear import SCORES, linear_scores
from greycells.tasks.supervised import network as shared
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.words import WordSource


def classifier(
    source: shared.Source,
    body: Body,
    hparams: Hyperparameters,
    rarity: Array,
    log_odds: Array | None = None,
    tf_idf: ops.TfIdf | None = None,
) -> Graph:
    """rarity:   the log of how many times rarer than the commonest each class is
    log_odds: of each label, where an example may have several; the members start from them
    tf_idf:   what a linear model reads, if there is to be one
    """

    def member(p: NetworkParameters, x: Node) -> Node:
        logits = shared.pooled_encoder(p, x, body, hparams, len(rarity))
        return logits if log_odds is None else logits + shared.constant(log_odds)

    def probabilities(p: NetworkParameters, logits: Node) -> Node:
        if tf_idf:
            linear = shared.calibration(p, "svm") * linear_scores(p, tf_idf, len(rarity))
            logits = shared.calibration(p, "members") * logits + linear
        raised = rarity if log_odds is None else np.ones_like(rarity)
        adjustment = shared.calibration(p, "logit_adjustment") * shared.constant(raised)
        logits = p.name("logits", shared.with_temperature(p, logits) + adjustment)
        return softmax(logits) if log_odds is None else sigmoid(logits)

    return shared.ensemble(source, hparams, member, probabilities)


def require_classifier(
    graph: Graph, source: shared.Source, scopes: Sequence[str], classes: int, has_svm: bool
) -> None:
    output = Type(classes, SEQUENCE)
    calibrated = ["log_temperature", "logit_adjustment", *["members", "svm"] * has_svm]
    named = dict.fromkeys(["logits", *[SCORES] * has_svm], output)
    shared.require_ensemble(graph, source, scopes, output, named, calibrated)
    if has_svm:
        read = [graph.argument_types(value)[0].width for value, _ in graph.all(ops.TfIdf)]
        is_whole = isinstance(source, WordSource) and read == [source.known]
        require(is_whole, "Its SVM does not read the features of its words.")
