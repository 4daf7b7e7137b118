"""A forecaster, from version 1."""

import sys
from functools import reduce
from operator import add
from statistics import NormalDist
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from greycells.graph.node import Node
from greycells.graph.operations import maximum, minimum
from greycells.graph.serialising import cell_from_json
from greycells.migration.tensors import rename_tensors
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters, concat
from greycells.networks.tracing import trace
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import from_plain, to_plain

_DAY = 86_400_000_000
_WEEKDAYS = [0, 1, 4, 5, 6]  # in a week from Thursday
_Length: Any = Annotated[int, Meta(ge=1, le=10_000)]
_Members: Any = Annotated[int, Meta(ge=1, le=10)]
_NORMAL = [NormalDist().inv_cdf(level) for level in np.linspace(0.01, 0.99, 99)]


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
    old = file.description["schema"]
    design = {
        "layout": _upgraded_layout(old["layout"]),
        "framing": old["framing"] | {"skip": True},
        "rules": dict.fromkeys(("allow_negative", "extrapolate", "carry_known", "omit_mean"), True),
        **{key: old[key] for key in ("seasons", "rows", "structures")},
    }
    records = _records(old["series"], old["seasons"][0] if old["seasons"] else 1)
    file.description["schema"] = {"design": design, "records": records}
    members = from_plain(file.description["hyperparameters"]["members"], _Members)
    file.description["graph"] = to_plain(_graph(file.description, members))

    if checkpoint := file.description.get("checkpoint"):
        checkpoint["trainer"]["state"]["best_loss"] = None  # a squared error, and not today's CRPS

    names = {"doubt.": "log_scale.", "l": "recurrent.l"}
    rename_tensors(file, {f"m{i}.{a}": f"m{i}.{names[a]}" for i in range(members) for a in names})
    for key in [key for key in file.tensors if key.rpartition("/")[2] == "calibration"]:
        vector = file.tensors.pop(key)
        file.tensors.update({f"{key}.trust": vector[:1], f"{key}.departures": vector[1:]})


def _upgraded_layout(layout: dict[str, Any]) -> dict[str, Any]:
    """Version 1 preferred decimal points, summed incomplete periods and kept seasons in UTC."""
    calendar = dict(layout["calendar"])
    if calendar["unit"] == "weekday":
        calendar |= {"unit": "microsecond", "stride": _DAY, "slots": _WEEKDAYS}
        calendar |= {"offset": calendar["time"], "time": 0}
    columns = [*layout["targets"], *layout["inputs"], *layout["known"]]
    return layout | {
        "series": [] if layout["series"] is None else [layout["series"]],
        "decimal_marks": dict.fromkeys(columns, "plain"),
        "whole_periods": False,
        "calendar": calendar | {"zone": "+00:00" if calendar["utc"] else None},
    }


def _graph(description: dict[str, Any], members: int) -> Graph:
    """Version 1's network, which its files did not hold."""
    design, sizes = description["schema"]["design"], description["hyperparameters"]
    horizon, segment, past = (
        from_plain(design["framing"][name], _Length) for name in ("horizon", "segment", "past")
    )
    cell, future, rate = (
        cell_from_json(description["cell"]),
        -(-horizon // segment),
        sizes["dropout"],
    )

    def member(p: NetworkParameters, x: Node, line: Node) -> Node:
        def head(name: str, values: Node, size: int) -> Node:
            return p.layer(ops.Linear(p.key(name), size, gain=0), values)

        x = applied(ops.Dropout(rate / 2), p.name("features", x))
        x = p.recurrent("recurrent", x, cell, sizes["hidden_size"], sizes["layers"], dropout=rate)
        x = applied(ops.Dropout(rate), applied(ops.Tail(future), x))
        corrections = applied(ops.Flatten(), head("correction", x, segment))[:horizon]
        log_scales = applied(ops.Repeat(segment), applied(ops.Flatten(), head("log_scale", x, 1)))
        skip = head("skip", line / (past * segment) ** 0.5, horizon)
        return p.name("outputs", concat(corrections + skip, log_scales[:horizon]))

    def network(p: NetworkParameters, x: Node, line: Node) -> tuple[Node, Node, Node]:
        outputs = [member(p.scope(f"m{index}"), x, line) for index in range(members)]
        mean = p.name("mean", reduce(add, outputs) / members if members > 1 else outputs[0])
        trust = p.layer(ops.Vector("calibration.trust", 1))
        departures = p.layer(ops.Vector("calibration.departures", len(_NORMAL)))
        quantiles = applied(ops.Constant(np.array(_NORMAL, np.float32))) + departures
        return (
            p.name("corrections", trust * mean[:horizon]),
            p.name("log_scales", trust * minimum(maximum(mean[horizon:], -3), 3)),
            p.name("quantiles", applied(ops.Broadcast(shared=True), quantiles, mean)),
        )

    targets, inputs, known = (len(design["layout"][k]) for k in ("targets", "inputs", "known"))
    others = targets + inputs if targets + inputs > 1 else 0
    features = segment * (1 + known) + 2 + 2 * len(design["seasons"]) + 2 * others + targets
    line = ops.Input((past + future) * segment, axis="sequence")
    return trace(network, {"x": ops.Input(features), "line": line})


def _records(series: list[dict[str, Any]], period: int) -> dict[str, Any]:
    """Version 1 had a JSON object for each series, and one in it for each baseline."""
    baselines = [baseline for own in series for baseline in own["baselines"]]
    structures = {repr(baseline["structure"]): baseline["structure"] for baseline in baselines}
    ids = {key: index for index, key in enumerate(structures)}
    far = np.full(len(series[0]["scaling"]["centre"]), sys.float_info.max)
    steps = [(s["last_start"], s["end"], s["last_start"] + len(s["last"])) for s in series]
    columns = [(s["scaling"]["centre"], s["scaling"]["spread"], -far, far) for s in series]
    figures = [(b["centre"], b["scale"], b["floor"], b["noise"]) for b in baselines]
    return {
        "names": [own["name"] for own in series],
        "steps": np.array(steps),
        "columns": np.array(columns, np.float64),
        "last_rows": np.array([row for own in series for row in own["last"]], np.float64),
        "structures": list(structures.values()),
        "structure_ids": np.array([ids[repr(baseline["structure"])] for baseline in baselines]),
        "origins": np.array([baseline["origin"] for baseline in baselines]),
        "figures": np.array(figures, np.float64),
        "nonnegative": np.zeros(len(baselines), bool),
        "coefficients": np.array([c for b in baselines for c in b["coefficients"]], np.float64),
        "ar_weights": np.array([w for b in baselines for w in b["memory"]], np.float64),
        "naive_errors": np.array([_naive_errors(own, period) for own in series]),
        "static": np.zeros((len(series), 0), np.int64),
    }


def _naive_errors(series: dict[str, Any], period: int) -> np.ndarray:
    """Version 1 did not keep the scale of MASE, so it is taken from the rows that it kept."""
    rows = np.array(series["last"], np.float64)[:, : len(series["baselines"])]
    lag = period if period < len(rows) else 1
    errors = np.abs(rows[lag:] - rows[:-lag])
    return np.nansum(errors, axis=0) / np.maximum(np.isfinite(errors).sum(axis=0), 1)
