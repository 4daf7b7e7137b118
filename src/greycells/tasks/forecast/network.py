"""The forecaster's graph, which corrects the baseline and says how sure it is, and its loss."""

from collections.abc import Sequence

import numpy as np

from greycells.graph.node import Node
from greycells.graph.operations import exp, maximum, minimum, sigmoid, softplus
from greycells.layers.parameters import Parameters
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.graph import Graph, Vertex
from greycells.networks.language import NetworkParameters, concat
from greycells.networks.operations.losses import MeanLoss
from greycells.networks.tape import Tensor
from greycells.networks.tracing import trace
from greycells.networks.types import SEQUENCE, SHARED, Type
from greycells.storage.structs import require
from greycells.tasks.body import Body, task_dropout
from greycells.tasks.forecast.calibration import LARGEST_LOG_SCALE, Calibration
from greycells.tasks.forecast.distribution import LEVELS, LOGISTIC, NORMAL
from greycells.tasks.forecast.windows import Framing, Truth
from greycells.tasks.interface import require_interface
from greycells.tasks.supervised import network as shared
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.training.ensemble import CALIBRATION, Batch, Loss

MEAN = "mean"  # of the members' outputs, before calibration
ANSWERS = ("corrections", "log_scales")  # the first two outputs, each (forecasts, horizon)
INPUT_DROPOUT = 0.5  # of the rate elsewhere

_CALIBRATION_SIZES = {f"{CALIBRATION}.trust": 1, f"{CALIBRATION}.departures": len(LEVELS)}


def forecaster(framing: Framing, features: int, body: Body, hparams: Hyperparameters) -> Graph:
    """At each of the `LEVELS`, a step's quantile lies so far from the baseline, in its units:

    corrections + spreads * exp(log_scales) * quantiles
    """

    def network(p: NetworkParameters, x: Node, line: Node) -> tuple[Node, Node, Node]:
        scopes = (p.scope(f"m{index}") for index in range(hparams.members))
        outputs = [_member(own, x, line, framing, body, hparams.dropout) for own in scopes]
        mean = p.name(MEAN, shared.mean(outputs))
        trust, departures = (p.layer(ops.Vector(*each)) for each in _CALIBRATION_SIZES.items())
        corrections, log_scales = mean[: framing.horizon], mean[framing.horizon :]
        quantiles = applied(ops.Broadcast(shared=True), shared.constant(NORMAL) + departures, mean)
        return (
            p.name("corrections", trust * corrections),
            p.name("log_scales", trust * _clip(log_scales, LARGEST_LOG_SCALE)),
            p.name("quantiles", quantiles),
        )

    return trace(network, _inputs(framing, features), hparams.hidden_size)


def _member(
    p: NetworkParameters, x: Node, line: Node, framing: Framing, body: Body, dropout: float
) -> Node:
    """It runs on through the horizon, reading the baseline's forecast and what is known ahead.

    Its outputs are each step's correction, and then the log scale of its error. They start at
    zero, so an untrained model is exactly the baseline.
    """

    def head(name: str, values: Node, size: int) -> Node:
        return p.layer(ops.Linear(p.key(name), size, gain=0), values)

    x = task_dropout(p.name("features", x), dropout * INPUT_DROPOUT)
    # A window holds nothing that is unknown at its origin, so a user's body may look both ways.
    steps = body(p, x, causal=body.network is None, per_step=True)
    future = task_dropout(applied(ops.Tail(framing.future), steps), dropout)
    corrections = applied(ops.Flatten(), head("correction", future, framing.segment))
    corrections = corrections[: framing.horizon]
    log_scales = applied(ops.Flatten(), head("log_scale", future, 1))
    log_scales = applied(ops.Repeat(framing.segment), log_scales)[: framing.horizon]
    if framing.skip:
        corrections += head("skip", line / framing.lookback**0.5, framing.horizon)
    return p.name("outputs", concat(corrections, log_scales))


def _inputs(framing: Framing, features: int) -> dict[str, ops.Input]:
    line = ops.Input(framing.lookback + framing.ahead, axis=SEQUENCE.name)
    return {"x": ops.Input(features), "line": line}


def _clip(value: Node, limit: float) -> Node:
    return minimum(maximum(value, -limit), limit)


def with_input_dropout(graph: Graph, dropout: float) -> Graph:
    """The same network, with the rate at its input that goes with this one elsewhere."""
    x, vertices = graph.value("x"), list(graph.vertices)
    for value, _ in graph.all(ops.Dropout):
        if vertices[value].args == (x,):
            vertices[value] = Vertex(ops.Dropout(dropout * INPUT_DROPOUT), (x,))
    return Graph(tuple(vertices), graph.outputs, graph.names, graph.shown)


def require_forecaster(
    graph: Graph, framing: Framing, features: int, scopes: Sequence[str]
) -> None:
    """Refuse a graph that does not have the inputs, outputs and names that `forecaster` gives."""
    inputs = {name: given.type() for name, given in _inputs(framing, features).items()}
    answer, both = Type(framing.horizon, SEQUENCE), Type(2 * framing.horizon, SEQUENCE)
    named = {MEAN: both} | dict.fromkeys(ANSWERS, answer)
    for scope in scopes:
        named |= {f"{scope}features": inputs["x"], f"{scope}outputs": both}
    require_interface(graph, inputs, [answer, answer, Type(len(LEVELS), SEQUENCE)], named)
    vectors = {vector.name: vector.type() for _, vector in graph.all(ops.Vector)}
    for name, size in _CALIBRATION_SIZES.items():
        require(vectors.get(name) == Type(size, SHARED), f"Its network has no {name!r}.")


def calibration_in(parameters: Parameters) -> Calibration:
    weights = parameters.named(parameters.values)
    trust, departures = (weights[name] for name in _CALIBRATION_SIZES)
    return Calibration(float(trust[0]), departures)


def feed(batch: Batch) -> dict[str, Tensor]:
    """In training it gives the loss's inputs too, since the same cut of the windows has them."""
    windows = batch.examples.inputs
    taken = windows.take(batch.which)
    rows = {"line": taken.line}
    if batch.rng:
        truth = windows.truth(batch.which, taken.projection)
        present = ~np.isnan(truth.residuals)
        rows |= truth._replace(residuals=np.where(present, truth.residuals, 0))._asdict()
        rows["weights"] = present * np.float32(present.size / max(present.sum(), 1))
    steps, dtype = batch.steps(taken.sequences), batch.backend.dtype
    each = steps.each()
    tensors = {name: Tensor(a.astype(dtype, copy=False), each, False) for name, a in rows.items()}
    return {"x": Tensor(taken.segments.astype(dtype, copy=False), steps, False), **tensors}


def loss(horizon: int) -> Loss:
    """The CRPS of a censored logistic distribution, as `distribution.crps` has it.

    `weights` are zero where the truth is missing, and their mean is 1.
    """

    def terms(
        p: NetworkParameters,
        outputs: Node,
        residuals: Node,
        floors: Node,
        spreads: Node,
        weights: Node,
    ) -> Node:
        corrections, log_scales = outputs[:horizon], _clip(outputs[horizon:], 9)
        scales = LOGISTIC * spreads * exp(log_scales)
        z, low = (residuals - corrections) / scales, (floors - corrections) / scales
        crps = scales * (softplus(z) + softplus(-z) - 1 - softplus(low) + sigmoid(low))
        return applied(MeanLoss(), weights * crps)

    row = ops.Input(horizon, axis=SEQUENCE.name)
    return Loss(terms, dict.fromkeys((*Truth._fields, "weights"), row), lambda batch: {})
