"""The regressor's graph, from its inputs to values in the targets' units."""

from functools import partial

from greycells.graph.node import Node
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters
from greycells.tasks.body import Body, task_dropout
from greycells.tasks.regress.schema import RegressSchema
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.network import Source, ensemble, pooled_encoder


def regressor(source: Source, body: Body, hparams: Hyperparameters, schema: RegressSchema) -> Graph:
    def rescaled(p: NetworkParameters, standardized: Node) -> Node:
        return applied(ops.Rescale(*schema.targets.arrays()), standardized)

    layers, size = _per_step if schema.per_step else pooled_encoder, len(schema.targets.centre)
    member = partial(layers, body=body, hparams=hparams, size=size)
    return ensemble(source, hparams, member, rescaled)


def _per_step(
    p: NetworkParameters, x: Node, body: Body, hparams: Hyperparameters, size: int
) -> Node:
    """A skip connection takes the input to the output, so the body learns only what differs."""
    steps = task_dropout(body(p, x, causal=True, per_step=True), hparams.dropout)
    learned = p.linear("output", steps, size=size)
    return learned + p.layer(ops.Linear(p.key("skip"), size, gain=0), x)
