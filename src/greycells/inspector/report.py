"""`inspect`, as users call it, and the report that it returns."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from html import escape
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.inspector.diagram import diagram
from greycells.inspector.equations import equations
from greycells.inspector.fading import fading
from greycells.inspector.gradients import by_distance
from greycells.inspector.rendering import render
from greycells.inspector.strand import Strand
from greycells.inspector.subject import Request, Subject
from greycells.layers.model import Model
from greycells.storage.atomic import write_atomically

MORE_EXAMPLES = 5_000  # are read from a stream, to put their words on the map

# By name, so that inspecting one kind of model imports nothing that only another needs.
_SUBJECTS = {
    "language": "language:Reading",
    "classify": "sequences:Classifying",
    "regress": "sequences:Regressing",
    "tag": "tags:Tagging",
    "forecast": "forecast:Forecasting",
    "translate": "translation:Translating",
    "recurrent": "layers:Layer",
    "chain": "chain:Imported",
}
_FACTS = ("cell", "chain", "layers", "hidden_size", "members", "parameters", "steps", "valid_loss")


class Report:
    """`data` has every number on the page, before the rounding that keeps the page small."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    @cached_property
    def html(self) -> str:
        """The whole page, which needs no other file and no network."""
        return render(self.data)

    def save(self, path: str | Path) -> None:
        write_atomically(path, self.html.encode())

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="greycells report" sandbox="allow-scripts" srcdoc="{escape(self.html)}"'
            ' style="width: 100%; height: 85vh; min-height: 640px; border: 0"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<report on {self.data['name']}: save(path) writes it>"


def inspect(
    model: Any,
    *inputs: Any,
    prompt: str | None = None,
    path: str | Path | None = None,
    output: str | Path | None = None,
    name: str | None = None,
    compare: Any = (),
    example: int = 0,
    member: int = 0,
    seed: int = 0,
) -> Report:
    """Run the model on one input, given as its `predict` or its call takes one or several.

    prompt:       the input, by name. Without any, a language model reads a sample of its own.
    path, output: where to save the page, if at once
    compare:      other models, or names and models, whose gradients go on the same axes
    example:      which of several inputs to read
    member:       which network of an ensemble to look inside
    """
    given = [item for item in (*inputs, prompt) if not (item is None or isinstance(item, Model))]
    if len(given) > 1:
        raise InputError(f"inspect reads one input, but got {len(given)}. Pass only one.")
    example, source = whole_number("example", example, least=0), given[0] if given else None
    request = Request(
        list(islice(source, example + MORE_EXAMPLES)) if isinstance(source, Iterator) else source,
        example=example,
        member=whole_number("member", member, least=0),
        seed=whole_number("seed", seed, least=0),
    )
    others = _named([item for item in inputs if isinstance(item, Model)]) + _named(compare)
    with np.errstate(all="ignore"):  # a network that overflows is just what people come to see
        subject = _subject(model, request)
        name = name or _name(model)
        compared = [(title, _subject(other, subject.for_others())) for title, other in others]
        report = Report(_measured(model, name, subject, compared))
    for place in filter(None, (path, output)):
        report.save(place)
    return report


def _subject(model: Any, request: Request) -> Subject:
    return resolve_name(f"greycells.inspector.subjects.{_SUBJECTS[model.kind]}")(model, request)


def _named(models: Any) -> list[tuple[str, Any]]:
    if isinstance(models, Mapping):
        models = models.items()
    elif isinstance(models, str) or not isinstance(models, Iterable):
        models = [models]
    pairs = [item if isinstance(item, tuple) else (None, item) for item in models]
    for _, model in pairs:
        if not isinstance(model, Model):
            raise InputError(f"compare takes models, but got {model!r:.60}. A file needs load.")
    return [(str(name or _name(model)), model) for name, model in pairs]


def _name(model: Any) -> str:
    cell = model.info().get("cell")
    return type(model).__name__ + (f" ({cell})" if cell else "")


def _measured(
    model: Any, name: str, subject: Subject, compared: list[tuple[str, Subject]]
) -> dict[str, Any]:
    info = model.info()
    layers = [layer for strand in subject.strands for layer in strand.layers]
    if not all(np.isfinite(values).all() for layer in layers for values in layer.signals.values()):
        subject.notes.append(
            "Some gates or states are not finite in float32, and the page cannot show them: "
            "NaN is drawn as 0, and infinity as 1e38."
        )
    return {
        "name": name,
        "role": subject.role,
        "facts": {fact: info[fact] for fact in _FACTS if info.get(fact) is not None},
        "strands": [_described(strand) for strand in subject.strands],
        "influence": subject.influence(),
        "gradients": [
            {"name": f"{title}: {strand.name}" if len(each.strands) > 1 else title}
            | by_distance(strand)
            for title, each in [(name, subject), *compared]
            for strand in each.strands
        ],
        "predictions": subject.predictions(),
        "embeddings": subject.embeddings(),
        "training": getattr(model, "training_", {}).get("history", []),
        "notes": subject.notes,
    }


def _described(strand: Strand) -> dict[str, Any]:
    cell = strand.stack.cell
    return {
        "name": strand.name,
        "tokens": strand.text.tokens,
        "style": strand.text.style,
        "cell": {
            "name": cell.name,
            "states": [{"name": state.name, "start": state.start} for state in cell.states],
            "equations": equations(cell),
            "diagram": diagram(cell),
        },
        "x": strand.x,
        "layers": [
            {"level": layer.level, "reverse": layer.reverse, "signals": layer.signals}
            for layer in strand.layers
        ],
        "fading": fading(strand),
    }
