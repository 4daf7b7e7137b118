"""The gradient that reaches back through time, in float64, so that tiny values are real."""

from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.inspector.traces import LayerTrace
from greycells.networks import operations as ops
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph, Vertex
from greycells.networks.tape import Steps, Tape, Tensor

STEPS, MOST_WINDOWS = 100, 4
WORK = 8e6  # floating-point operations in a step, since float64 runs on the slow reference
VANISHING, EXPLODING = 1e-3, 1e3


def affordable_windows(trace: LayerTrace) -> int:
    return int(np.clip(WORK / trace.flops, 1, MOST_WINDOWS))


def by_distance(original: Executor, layer: ops.Recurrence, windows: Array) -> dict[str, Any]:
    """`sizes[d]` is the gradient's norm d steps before an output, as a share of that at 0.

    It is the mean over the windows, which are (windows, STEPS, features). The output's units are
    summed with random signs, since a plain sum may be constant.
    """
    if layer.direction == "reverse":
        layer, windows = replace(layer, direction="forward"), windows[:, ::-1]
    count, _, width = windows.shape
    executor = _alone(original, replace(layer, recompute_every=None), width)
    tape = Tape(executor.backend, records=True)
    x = Tensor(windows.reshape(-1, width).astype(np.float64), Steps(Sequences.equal(count, STEPS)))
    (output,) = executor.plan()(tape, x).outputs

    seed = np.zeros_like(output.value)
    seed[STEPS - 1 :: STEPS] = np.random.default_rng(0).choice([-1.0, 1.0], (count, seed.shape[1]))
    tape.send(output, seed)
    tape.backward()

    # Unlike a sum of squares, hypot keeps the whole range of float64.
    sizes = np.hypot.reduce(np.abs(tape.gradient_of(x)), axis=1).reshape(-1, STEPS).mean(axis=0)
    sizes = sizes[::-1] / next(iter(sizes[sizes > 0][::-1]), 1.0)
    return {"sizes": sizes, "verdict": verdict(sizes[-1]), "fades_at": fades_at(sizes)}


def verdict(size: float) -> str:
    return "vanishing" if size < VANISHING else "stable" if size <= EXPLODING else "exploding"


def fades_at(sizes: Array) -> int | None:
    """The distance from which the gradient stays vanishingly small, if there is one."""
    distance = int(np.flatnonzero(~(sizes < VANISHING)).max(initial=-1)) + 1
    return distance if distance < len(sizes) else None


def _alone(original: Executor, layer: ops.Recurrence, width: int) -> Executor:
    """One layer of a network, in float64. No other layer's weights come along."""
    layer = ops.Recurrence(**asdict(layer))  # which reads no initial states from the network
    graph = Graph((Vertex(ops.Input(width)), Vertex(layer, (0,))), outputs=(1,), names={"x": 0})
    executor = Executor(graph, make_backend("float64", original.backend.threads))
    weights = original.parameters.named(original.parameters.values)
    names = [name for parameter in executor.parameters.declared for name in parameter.pieces]
    executor.parameters.load({name: weights[name] for name in names})
    return executor
