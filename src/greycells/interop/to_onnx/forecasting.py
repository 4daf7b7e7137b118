"""The forecaster's networks, and the way from their corrections back to the series' units."""

from typing import Any

import numpy as np
from onnx import TensorProto

from greycells.exports.blocks import Weights
from greycells.interop.to_onnx import stacks
from greycells.interop.to_onnx.graph import Export, Graph
from greycells.interop.to_onnx.padding import Steps
from greycells.tasks.forecast.network import LEVELS, NORMAL
from greycells.tasks.forecast.panel import Panel


def forecaster(model: Any) -> Export:
    graph, panel, weights = Graph(), model.panel_, model.to_file().tensors
    horizon, calibration = panel.framing.horizon, model.ensemble_.calibration.astype(np.float64)
    corrections, log_scales = _network(graph, panel, model.ensemble_.members, weights)

    # In float64 from here, or a series near 1e9 would lose all that the network adds.
    baseline, spreads = (
        graph("Unsqueeze", graph.input(name, ["batch", horizon], np.float64), [2])
        for name in ("baseline", "spreads")
    )
    units = graph("Unsqueeze", graph.input("units", ["batch", 4], np.float64), [1])
    error, power, scale, centre = (graph.part(units, 2, i, i + 1) for i in range(4))
    trust = float(calibration[0])
    doubt = graph("Exp", graph("Mul", graph("Clip", log_scales, -3.0, 3.0), trust))
    doubt, correction = (
        graph("Cast", graph("Unsqueeze", value, [2]), to=TensorProto.DOUBLE)
        for value in (doubt, graph("Mul", corrections, trust))
    )
    distances = np.append(0, NORMAL + calibration[1:])
    offsets = graph("Add", correction, graph("Mul", graph("Mul", spreads, doubt), distances))
    values = _untransformed(graph, graph("Add", baseline, graph("Mul", offsets, error)), power)
    values = graph("Add", graph("Mul", values, scale), centre)
    if not panel.rules.allow_negative:
        minimum = graph.input("minimum", ["batch", 1], np.float64)
        values = graph("Max", values, graph("Unsqueeze", minimum, [2]))
    graph.output("outputs", graph("Gather", values, 0, axis=2), ["batch", horizon], np.float64)
    quantiles = graph.part(values, 2, 1, len(distances))
    graph.output("quantiles", quantiles, ["batch", horizon, len(LEVELS)], np.float64)
    return graph, panel.exported() | {"levels": LEVELS.round(2).tolist()}


def _network(graph: Graph, panel: Panel, members: list[Any], weights: Weights) -> tuple[str, str]:
    """The members' mean correction and mean log doubt, each (batch, horizon)."""
    framing = panel.framing
    x = graph.input("x", ["batch", "time", panel.features])
    line = graph.input("line", ["batch", framing.lookback + framing.ahead])
    steps, x, line = Steps(graph, x), graph.swap(x), graph("Div", line, framing.lookback**0.5)

    def by_step(segments: str) -> str:
        whole = graph("Expand", graph.swap(segments), [framing.segment])
        return graph.part(graph("Flatten", whole), 1, 0, framing.horizon)

    corrections, log_scales = [], []
    for index, member in enumerate(members):
        outputs = stacks.run(steps, member.stack, weights, x).outputs
        future = graph.part(outputs, 0, -framing.future, 2**63 - 1)
        learned = by_step(graph.dense(future, f"m{index}.correction", weights))
        if framing.skip:
            learned = graph("Add", learned, graph.dense(line, f"m{index}.skip", weights))
        corrections.append(learned)
        log_scales.append(by_step(graph.dense(future, f"m{index}.doubt", weights)))
    return graph("Mean", *corrections), graph("Mean", *log_scales)


def _untransformed(graph: Graph, values: str, power: str) -> str:
    """The inverse of the Box-Cox transform, as `Baseline.restored` has it."""
    zero, one = np.array(0.0), np.array(1.0)
    base = graph("Max", graph("Add", graph("Mul", power, values), one), zero)
    root = graph("Pow", base, graph("Div", one, power))
    exponential = graph("Exp", graph("Min", values, np.array(200.0)))
    changed = graph("Where", graph("Greater", power, zero), root, exponential)
    return graph("Where", graph("Less", power, one), changed, values)
