"""The tagger's graph, from words or numbers to a score for each tag at each step."""

from collections.abc import Sequence

from greycells.backends.protocol import Array
from greycells.graph.node import Node
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters
from greycells.networks.types import Type
from greycells.tasks.body import Body, task_dropout
from greycells.tasks.supervised import network as shared
from greycells.tasks.supervised.hyperparameters import Hyperparameters


def tagger(source: shared.Source, body: Body, hparams: Hyperparameters, is_outside: Array) -> Graph:
    """A score is a log probability, less a penalty for the tag that `is_outside` of all spans."""

    def member(p: NetworkParameters, x: Node) -> Node:
        context = task_dropout(body(p, x, causal=hparams.causal, per_step=True), hparams.dropout)
        return p.linear("output", x, context, size=len(is_outside))

    def scores(p: NetworkParameters, logits: Node) -> Node:
        logits = p.name("logits", shared.with_temperature(p, logits))
        penalty = shared.calibration(p, "outside_penalty") * shared.constant(is_outside)
        return applied(ops.Softmax(log=True), logits) - penalty

    return shared.ensemble(source, hparams, member, scores)


def require_tagger(graph: Graph, source: shared.Source, scopes: Sequence[str], tags: int) -> None:
    output, calibrated = Type(tags, shared.TIME), ("log_temperature", "outside_penalty")
    shared.require_ensemble(graph, source, scopes, output, {"logits": output}, calibrated)
