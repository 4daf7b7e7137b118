"""The classifier's graph, from its inputs to the probability of each class."""

from collections.abc import Sequence
from functools import partial

from greycells.backends.protocol import Array
from greycells.graph.node import Node
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters, softmax
from greycells.networks.types import SEQUENCE, Type
from greycells.tasks.body import Body
from greycells.tasks.supervised import network as shared
from greycells.tasks.supervised.hyperparameters import Hyperparameters


def classifier(source: shared.Source, body: Body, hparams: Hyperparameters, rarity: Array) -> Graph:
    """`rarity` is the log of how many times rarer than the commonest each class is."""

    def probabilities(p: NetworkParameters, logits: Node) -> Node:
        adjustment = shared.calibration(p, "logit_adjustment") * shared.constant(rarity)
        return softmax(p.name("logits", shared.with_temperature(p, logits) + adjustment))

    member = partial(shared.pooled_encoder, body=body, hparams=hparams, size=len(rarity))
    return shared.ensemble(source, hparams, member, probabilities)


def require_classifier(
    graph: Graph, source: shared.Source, scopes: Sequence[str], classes: int
) -> None:
    output, calibrated = Type(classes, SEQUENCE), ("log_temperature", "logit_adjustment")
    shared.require_ensemble(graph, source, scopes, output, {"logits": output}, calibrated)
