"""The parts of a graph that the classifier, the regressor and the tagger share."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import add

import numpy as np

from greycells.backends.protocol import Array
from greycells.graph.node import Node
from greycells.graph.operations import exp
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters, concat, pool
from greycells.networks.tracing import trace
from greycells.networks.types import SHARED, Axis, Type
from greycells.storage.structs import require
from greycells.tasks.body import Body, task_dropout
from greycells.tasks.interface import require_interface
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.scaling import Scaling
from greycells.training.ensemble import CALIBRATION

TIME = Axis("time")
STANDARDIZED = "standardized"  # the value from which numeric inputs are fed

Layers = Callable[[NetworkParameters, Node], Node]
Source = Scaling | int  # how numbers are standardized, or how many word features there are


def ensemble(source: Source, hparams: Hyperparameters, member: Layers, answer: Layers) -> Graph:
    """`member` leads from the features to one member's outputs, and `answer` on from their mean."""

    def network(p: NetworkParameters, x: Node) -> Node:
        if isinstance(source, Scaling):
            x = p.name(STANDARDIZED, applied(ops.Standardize(*source.arrays()), x))
        scopes = (p.scope(f"m{index}") for index in range(hparams.members))
        outputs = [own.name("outputs", member(own, features(own, x))) for own in scopes]
        return answer(p, mean(outputs))

    def features(p: NetworkParameters, x: Node) -> Node:
        if isinstance(source, Scaling):
            return p.name("features", x)
        size = hparams.embedding_size
        table = ops.Embedding(p.key("embedding"), source, size, deviation=0.05, sparse=True)
        return task_dropout(p.name("features", p.layer(table, x)), hparams.dropout)

    return trace(network, {"x": _input(source)}, hparams.hidden_size)


def mean(values: Sequence[Node]) -> Node:
    return reduce(add, values) / len(values) if len(values) > 1 else values[0]


def pooled_encoder(p: NetworkParameters, x: Node, body: Body, dropout: float, size: int) -> Node:
    """One row for a sequence, from each unit's largest value and each direction's last output."""
    steps = body(p, x, causal=False, per_step=False)
    is_bidirectional = isinstance(steps.detail, ops.Recurrence) and steps.detail.direction == "both"
    # Naming it puts it first, so that its few gradients are added to the pool's in place.
    last = p.name("last", applied(ops.Last(p.width(steps) // 2 if is_bidirectional else 0), steps))
    return p.linear("output", task_dropout(concat(pool(steps, "max"), last), dropout), size=size)


def with_temperature(p: NetworkParameters, logits: Node) -> Node:
    return logits * exp(-calibration(p, "log_temperature"))


def calibration(p: NetworkParameters, name: str) -> Node:
    """A number that no loss reaches. Validation sets it, through `Ensemble.calibrate`."""
    return p.layer(ops.Vector(p.scope(CALIBRATION).key(name), 1))


def constant(values: Array) -> Node:
    return applied(ops.Constant(values.astype(np.float32)))


def require_ensemble(
    graph: Graph,
    source: Source,
    scopes: Sequence[str],
    output: Type,
    named: Mapping[str, Type] = {},
    calibrated: Sequence[str] = (),
) -> None:
    """Refuse a graph that does not have the inputs, outputs and names that `ensemble` gives."""
    x = _input(source).type()
    wanted = {f"{scope}outputs": output._replace(kind="numbers") for scope in scopes}
    wanted |= {STANDARDIZED: Type(x.width, TIME)} if x.kind == "raw" else {}
    require_interface(graph, {"x": x}, [output], wanted | dict(named))
    for scope in scopes:
        found = graph.type_of(f"{scope}features")
        require(found == Type(found.width, TIME), "Its network's features are not for each step.")
    vectors = {vector.name: vector.type() for _, vector in graph.all(ops.Vector)}
    for name in calibrated:
        is_there = vectors.get(f"{CALIBRATION}.{name}") == Type(1, SHARED)
        require(is_there, f"Its network has no calibration {name!r}.")


def _input(source: Source) -> ops.Input:
    if isinstance(source, Scaling):
        return ops.Input(len(source.centre), "raw")
    return ops.Input(source, "bags")
