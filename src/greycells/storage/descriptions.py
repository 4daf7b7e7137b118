"""What the description in each kind of model file must look like.

A checksum finds accidents, but anyone can write a file and its checksum. So a figure that is only
used later, to predict or to resume, is checked here. Cells, tokenisers, settings and the shapes
of weights are checked by what is built from them.
"""

import sys
from typing import Any

from greycells.storage.forms import Form, among, either, misfit, only, optional, real, whole

_LARGEST = sys.float_info.max
_NUMBER, _POSITIVE = real(-_LARGEST, _LARGEST), real(sys.float_info.min, _LARGEST)
_AMOUNT, _SHARE = real(0, 1e18), real(0, 1)
_COUNT, _SIZE, _PLACE = whole(0, 2**60), whole(1, 2**24), whole(-(2**60), 2**60)
_SEED = whole(0, 2**1024)


def _distinct(values: list[Any]) -> bool:
    return 0 < len(values) == len(set(values))


def _as_long(*keys: str) -> Form:
    return lambda fields: len({len(fields[key]) for key in keys}) == 1 and bool(fields[keys[0]])


def _is_layout(layout: dict[str, Any]) -> bool:
    """How the command line read the training file. Each format has keys of its own."""
    names = [layout.get("format", ""), layout.get("text", "")]
    if layout.get("label") is not None:
        names.append(layout["label"])
    rate = layout.get("rate") if names[0] == "audio" else 1
    return all(isinstance(name, str) for name in names) and _SIZE(rate)


_SCHEDULE = {
    "steps": optional(_COUNT),
    "seconds": optional(_AMOUNT),
    "learning_rate": _AMOUNT,
    "weight_decay": _AMOUNT,
    "rotate_up_to": _COUNT,
    "validations": _COUNT,
}
_HISTORY = [{"step": _COUNT, "seconds": _NUMBER}]
_TASK = {
    "settings": dict,
    "training": {
        "precision": among("float32", "bfloat16"),
        "schedule": (_SCHEDULE, lambda limits: limits["steps"] or limits["seconds"]),
        "history": _HISTORY,
    },
}
_SUMS = dict.fromkeys(("steps", "items", "loss", "norm", "clipped"), _NUMBER)
_CHECKPOINT = {
    "data": str,
    "run": {
        "updates": _COUNT,
        "tally": {
            **dict.fromkeys(("step", "skipped", "bad_steps", "best_step"), whole(0, 2**40)),
            **dict.fromkeys(("validations", "stale"), _COUNT),
            **dict.fromkeys(("first_loss", "best_loss"), optional(_NUMBER)),
            "seconds": _NUMBER,
            "done": _SHARE,
            "winding_down": optional(real(0.01, 1)),
            "since_entry": either(_SUMS, lambda sums: sums == {}),
            "history": _HISTORY,
        },
    },
}

_LANGUAGE = {
    "plan": {
        **dict.fromkeys(("batch_size", "window", "validated"), _SIZE),
        "seed": _SEED,
        "lines": bool,
        "stride": optional(_SIZE),
        "dropout": real(0, 1 - 1e-16),
        "sampled": whole(0, 2**24),
        "held_out": _COUNT,
    },
    "tokens_seen": _COUNT,
}


def _leaves_text_to_learn(language: dict[str, Any]) -> bool:
    return 2 * language["plan"]["held_out"] <= language["tokens_seen"]


_SUPERVISED = _TASK | {
    "plan": {
        **dict.fromkeys(("learning_rate", "weight_decay", "passes"), _AMOUNT),
        "batch_size": _SIZE,
        "seed": _SEED,
    },
    "layout": optional((dict, _is_layout)),
}
_WORDS = {"known": ([whole(0, 2**32 - 1)], len), "shortest": whole(1, 4), "pairs": bool}
_SCALING = ({"centre": [_NUMBER], "spread": [_POSITIVE]}, _as_long("centre", "spread"))
_INPUTS = either({"words": _WORDS}, ({"numbers": _SCALING}, lambda keys: "words" not in keys))
_CLASSES = {
    "classes": (either([str], [bool], [_NUMBER]), _distinct),
    "counts": [whole(1, 2**60)],
}

_STRUCTURE = only(
    {
        "power": _SHARE,
        "differenced": bool,
        "trend": bool,
        "harmonics": [whole(0, 1000)],
        "lags": [whole(1, 1000)],
        "level_span": _COUNT,
    }
)
_BASELINE = only(
    {
        **dict.fromkeys(("centre", "floor"), _NUMBER),
        **dict.fromkeys(("scale", "noise"), _POSITIVE),
        "structure": _STRUCTURE,
        "origin": _PLACE,
        "coefficients": [_NUMBER],
        "memory": ([_NUMBER], lambda weights: 0 < len(weights) <= 1000),
    }
)
_PANEL = {
    "layout": {
        **{key: [str] for key in ("targets", "inputs", "known", "date", "missing")},
        **dict.fromkeys(("series", "every"), optional(str)),
        "aggregate": optional(among("sum", "mean", "count", "last", "min", "max")),
        "day_first": optional(bool),
        "calendar": {
            **dict.fromkeys(("offset", "time"), _COUNT),
            "unit": among("row", "microsecond", "weekday", "month"),
            "stride": whole(1, 2**60),
            "day": whole(1, 31),
            "utc": bool,
        },
    },
    "framing": {"horizon": whole(1, 10_000), "segment": whole(1, 10_000), "past": whole(1, 100)},
    "seasons": [whole(1, 2**40)],
    "rows": _COUNT,
    "structures": [_STRUCTURE],
    "series": [
        {
            **dict.fromkeys(("end", "last_start"), _PLACE),
            "name": optional(str),
            "scaling": _SCALING,
            "baselines": [_BASELINE],
            "last": [[optional(_NUMBER)]],
        }
    ],
}


def _panel_agrees(panel: dict[str, Any]) -> bool:
    """Whether each series has a figure for every column, target, season and coefficient."""
    layout = panel["layout"]
    columns = [*layout["targets"], *layout["inputs"], *layout["known"]]

    def structure_agrees(structure: dict[str, Any]) -> bool:
        return len(structure["harmonics"]) == len(panel["seasons"])

    def baseline_agrees(baseline: dict[str, Any]) -> bool:
        own = baseline["structure"]
        terms = 1 + own["trend"] + 2 * sum(own["harmonics"]) + len(layout["known"])
        return structure_agrees(own) and len(baseline["coefficients"]) == terms

    def series_agrees(series: dict[str, Any]) -> bool:
        return (
            {len(series["scaling"]["centre"]), *map(len, series["last"])} == {len(columns)}
            and 0 < series["end"] - series["last_start"] <= len(series["last"])
            and len(series["baselines"]) == len(layout["targets"])
            and all(map(baseline_agrees, series["baselines"]))
        )

    return (
        _distinct(columns)
        and _distinct([series["name"] for series in panel["series"]])
        and bool(layout["date"]) == (layout["calendar"]["unit"] != "row")
        and 0 < len(layout["targets"]) == len(panel["structures"])
        and all(map(structure_agrees, panel["structures"]))
        and all(map(series_agrees, panel["series"]))
    )


_SCHEMAS: dict[str, Form] = {
    "classify": (_CLASSES, _as_long("classes", "counts"), _INPUTS),
    "regress": ({"per_step": bool, "scalar": bool, "targets": _SCALING}, _INPUTS),
    "tag": {"tags": ([str], _distinct, all), "words": _WORDS},
    "translate": {"growth": real(0, 10_000)},
    "forecast": (_PANEL, _panel_agrees),
}
_FORMS: dict[str, Form] = {
    "language": (_TASK | _LANGUAGE, _leaves_text_to_learn),
    **{kind: _SUPERVISED | {"schema": schema} for kind, schema in _SCHEMAS.items()},
}


def fault_in(kind: str, description: dict[str, Any]) -> str | None:
    """The first figure that no run of training could have written, in words."""
    if kind not in _FORMS:
        return None
    return misfit(description, (_FORMS[kind], _CHECKPOINT if "run" in description else {}))
