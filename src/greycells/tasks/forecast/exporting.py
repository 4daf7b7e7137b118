"""The forecaster's export: its network, and the way from corrections back to the series' units."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from greycells.exports.exportable import Exportable
from greycells.exports.feeding import Feed
from greycells.tasks.forecast.distribution import LEVELS, LOGISTIC_QUANTILES, SHARES
from greycells.tasks.forecast.model import Forecaster
from greycells.tasks.forecast.panel import Panel

if TYPE_CHECKING:
    from greycells.exports.onnx.builder import Builder
    from greycells.exports.onnx.writer import Writer


def exportable(model: Forecaster) -> Exportable:
    return Exportable(
        model.kind,
        model.executor_,
        model.panel_.exported() | {"levels": LEVELS.round(2).tolist()},
        carried=(),
        unpadded={"time"},
        onnx_outputs=partial(_outputs, model.panel_),
    )


def _outputs(panel: Panel, writer: Writer) -> None:
    """In float64, or a series near 1e9 would lose all that the network adds."""
    onnx, horizon = writer.onnx, panel.framing.horizon

    def given(name: str, width: int) -> str:
        return onnx("Unsqueeze", onnx.input(name, ["batch", width], np.float64), [2])

    def widened(value: str, axis: int) -> str:
        return onnx.cast(onnx("Unsqueeze", value, [axis]), np.float64)

    baseline, spreads, units = (
        given("baseline", horizon),
        given("spreads", horizon),
        given("units", 4),
    )
    error, power, scale, centre = (onnx.part(units, 1, i, i + 1) for i in range(4))
    corrections, log_scales, quantiles = map(writer.value, writer.graph.outputs)
    scales = onnx("Mul", spreads, widened(onnx("Exp", log_scales), 2))
    minimum = None if panel.rules.allow_negative else given("minimum", 1)

    def restored(distances: Any) -> str:
        offsets = onnx("Add", widened(corrections, 2), onnx("Mul", scales, distances))
        values = _untransformed(onnx, onnx("Add", baseline, onnx("Mul", offsets, error)), power)
        values = onnx("Add", onnx("Mul", values, scale), centre)
        return values if minimum is None else onnx("Max", values, minimum)

    # The median is the first of each step's values.
    values = restored(widened(onnx("Pad", quantiles, [0, 1, 0, 0]), 1))
    if panel.design.counts:
        is_count = onnx("Greater", given("counts", 1), np.array(0.0))
        values = onnx("Where", is_count, onnx("Round", values), values)
    onnx.output("outputs", onnx("Gather", values, 0, axis=2), ["batch", horizon], np.float64)
    onnx.output("quantiles", onnx.part(values, 2, 1), ["batch", horizon, len(LEVELS)], np.float64)
    if not panel.rules.omit_mean:
        mean = onnx("MatMul", restored(LOGISTIC_QUANTILES), SHARES)
        onnx.output("mean", mean, ["batch", horizon], np.float64)


def _untransformed(onnx: Builder, values: str, power: str) -> str:
    """The inverse of the Box-Cox transform, as `Baseline.restored` has it."""
    zero, one = np.array(0.0), np.array(1.0)
    base = onnx("Max", onnx("Add", onnx("Mul", power, values), one), zero)
    root = onnx("Pow", base, onnx("Div", one, power))
    exponential = onnx("Exp", onnx("Min", values, np.array(200.0)))
    changed = onnx("Where", onnx("Greater", power, zero), root, exponential)
    return onnx("Where", onnx("Less", power, one), changed, values)


def feed(model: Forecaster, history: Any) -> Feed:
    """A row for each target of each series."""
    windows = model.coming_windows(history)[1]
    which = windows.every
    batch, baselines = windows.take(which), [track.baseline for track in windows.tracks]
    transforms = [(own.structure.power, own.scale, own.centre) for own in baselines]
    inputs = {
        "x": batch.segments.reshape(len(which), batch.sequences.steps, -1),
        "line": batch.line,
        "baseline": batch.projection.medians,
        "spreads": batch.projection.spreads.astype(np.float64),
        "units": np.column_stack([batch.projection.units, transforms]),
    }
    if not model.panel_.rules.allow_negative:
        inputs["minimum"] = windows.minima(which)[:, None]
    if model.panel_.design.counts:
        inputs["counts"] = windows.counts[windows.owners, None].astype(np.float64)
    return inputs
