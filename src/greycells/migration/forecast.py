"""A forecaster, from version 1."""

import sys
from typing import Any

import numpy as np

from greycells.migration.series_layout import upgraded_layout
from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
    old = file.description["schema"]
    design = {
        "layout": upgraded_layout(old["layout"]),
        "framing": old["framing"] | {"skip": True},
        "rules": {"allow_negative": True, "extrapolate": True, "carry_known": True},
        **{key: old[key] for key in ("seasons", "rows", "structures")},
    }
    file.description["schema"] = {"design": design, "records": _records(old["series"])}


def _records(series: list[dict[str, Any]]) -> dict[str, Any]:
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
    }
