"""The parts of a graph that the classifier, the regressor and the tagger share."""

import math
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
from greycells.networks.operations.convolution import stride_of
from greycells.networks.tracing import trace
from greycells.networks.types import SHARED, Axis, Type
from greycells.storage.structs import require
from greycells.tasks.body import Body, task_dropout
from greycells.tasks.interface import require_interface
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.reservoir import OUTPUTS, POOLED, READOUT, reservoir
from greycells.tasks.supervised.scaling import Scaling
from greycells.tasks.supervised.words import WordSource
from greycells.training.ensemble import CALIBRATION

TIME = Axis("time")
STANDARDIZED = "standardized"  # the value from which numeric inputs are fed
BLEND = "blend"  # of the members' outputs and a reservoir's
LONGEST_WINDOW = 4_096  # steps, which a stream must keep

Layers = Callable[[NetworkParameters, Node], Node]
Source = Scaling | WordSource  # how numbers are standardized, or which word features there are


def ensemble(source: Source, hparams: Hyperparameters, member: Layers, answer: Layers) -> Graph:
    """`member` leads from the features to one member's outputs, and `answer` on from their mean."""

    def network(p: NetworkParameters, x: Node) -> Node:
        if isinstance(source, Scaling):
            x = p.name(STANDARDIZED, applied(ops.Standardize(*source.arrays()), x))
        else:
            source.split(p, x)
        scopes = (p.scope(f"m{index}") for index in range(hparams.members))
        outputs = [own.name("outputs", member(own, features(own, x))) for own in scopes]
        if not hparams.reservoir_size:
            return answer(p, mean(outputs))
        frozen = reservoir(p, x, hparams.reservoir_size, p.width(outputs[0]), hparams.causal)
        members = calibration(p, "members") * mean(outputs)
        return answer(p, p.name(BLEND, members + calibration(p, "reservoir") * frozen))

    def features(p: NetworkParameters, x: Node) -> Node:
        if isinstance(source, Scaling):
            return p.name("features", x)
        embedded = source.embedded(p, hparams.embedding_size)
        return task_dropout(p.name("features", embedded), hparams.dropout)

    return trace(network, {"x": _input(source)}, hparams.hidden_size)


def mean(values: Sequence[Node]) -> Node:
    return reduce(add, values) / len(values) if len(values) > 1 else values[0]


def pooled_encoder(
    p: NetworkParameters, x: Node, body: Body, hparams: Hyperparameters, size: int
) -> Node:
    """One row for a sequence, from each unit's largest value and each direction's last output.

    A causal one pools over an example's length only, so that a stream forgets earlier events.
    """
    stride, causal = hparams.stride, hparams.causal
    if stride > 1:
        kernel = 2 * stride - 1  # so that, centred, it reaches the last step
        x = p.conv("fold", x, max(hparams.hidden_size // 2, 1), kernel, stride, causal=causal)
    steps = body(p, x, causal=causal, per_step=False)
    window = _folded(p, steps, hparams.length) if causal else None
    is_bidirectional = isinstance(steps.detail, ops.Recurrence) and steps.detail.direction == "both"
    # Naming it puts it first, so that its few gradients are added to the pool's in place.
    last = p.name("last", applied(ops.Last(p.width(steps) // 2 if is_bidirectional else 0), steps))
    pooled = concat(pool(steps, "max", window), last)
    return p.linear("output", task_dropout(pooled, hparams.dropout), size=size)


def _folded(p: NetworkParameters, steps: Node, length: int) -> int | None:
    """How many of a value's steps stand for so many of the input's."""
    return min(math.ceil(length / stride_of(p.type(steps).axis)), LONGEST_WINDOW) or None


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


def require_reservoir(graph: Graph, scope: str) -> None:
    """Refuse a graph whose reservoir's readout cannot be fitted again."""
    layers = {getattr(operation, "name", ""): args for _, operation, args in graph}
    wanted = {f"{CALIBRATION}.members", f"{CALIBRATION}.reservoir"}
    fits = wanted <= layers.keys() and layers.get(READOUT) == (graph.value(POOLED),)
    fits &= graph.type_of(OUTPUTS) == graph.type_of(f"{scope}outputs")
    require(fits, "Its network lacks the reservoir that its hyperparameters name.")


def _input(source: Source) -> ops.Input:
    if isinstance(source, Scaling):
        return ops.Input(len(source.centre), "raw")
    return source.input()
