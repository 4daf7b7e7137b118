"""`inspect`, as users call it, and the report that it returns."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from html import escape
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.inspector.diagram import diagram
from greycells.inspector.equations import equations
from greycells.inspector.fading import fading
from greycells.inspector.gradients import by_distance
from greycells.inspector.packing import TRACES
from greycells.inspector.rendering import render
from greycells.inspector.subject import Inspectable, Request, Subject
from greycells.inspector.traces import LayerTrace, by_steps
from greycells.networks.outline import described
from greycells.storage.atomic import write_atomically

MORE_EXAMPLES = 5_000  # are read from a stream, to put their words on the map

_FACTS = ("cell", "layers", "hidden_size", "members", "parameters", "steps", "valid_loss")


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
    model: Inspectable,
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
    given = [x for x in (*inputs, prompt) if not (x is None or isinstance(x, Inspectable))]
    if len(given) > 1:
        raise InputError(
            f"inspect reads one input, but got {len(given)}. Pass only one; for a network with "
            "several inputs, pass them as a tuple."
        )
    example, source = whole_number("example", example, least=0), given[0] if given else None
    request = Request(
        list(islice(source, example + MORE_EXAMPLES)) if isinstance(source, Iterator) else source,
        example=example,
        member=whole_number("member", member, least=0),
        seed=whole_number("seed", seed, least=0),
    )
    others = _named([item for item in inputs if isinstance(item, Inspectable)]) + _named(compare)
    with np.errstate(all="ignore"):  # a network that overflows is just what people come to see
        subject = model.subject(request)
        name = name or _name(model)
        compared = [(title, other.subject(subject.for_others())) for title, other in others]
        report = Report(_measured(name, subject, compared))
    for place in filter(None, (path, output)):
        report.save(place)
    return report


def _named(models: Any) -> list[tuple[str, Inspectable]]:
    if isinstance(models, Mapping):
        models = models.items()
    elif isinstance(models, str) or not isinstance(models, Iterable):
        models = [models]
    pairs = [item if isinstance(item, tuple) else (None, item) for item in models]
    for _, model in pairs:
        if not isinstance(model, Inspectable):
            raise InputError(f"compare takes models, but got {model!r:.60}. A file needs load.")
    return [(str(name or _name(model)), model) for name, model in pairs]


def _name(model: Inspectable) -> str:
    cell = model.info().get("cell")
    return type(model).__name__ + (f" ({cell})" if cell else "")


def _measured(
    name: str, subject: Subject[Any], compared: list[tuple[str, Subject[Any]]]
) -> dict[str, Any]:
    info = subject.model.info()
    traces = [_recurrent(subject, trace) for trace in subject.traces]
    traces += [
        _named_values(subject, group) for group in by_steps(subject.activations, subject.named)
    ]
    signals = [a for each in traces for layer in each["layers"] for a in layer["signals"].values()]
    if not all(np.isfinite(values).all() for values in signals):
        subject.notes.append(
            "Some gates or states are not finite in float32, and the page cannot show them: "
            "NaN is drawn as 0, and infinity as 1e38."
        )
    return {
        "name": name,
        "role": subject.role,
        "answer": subject.answer(),
        "facts": {fact: info[fact] for fact in _FACTS if info.get(fact) is not None},
        "outline": _outline(subject),
        "inputs": [labels._asdict() for labels in subject.labels],
        TRACES: traces,
        "saliency": subject.saliency(),
        "gradients": [
            _gradients(title, each, trace)
            for title, each in [(name, subject), *compared]
            for trace in each.traces
        ],
        "predictions": subject.predictions(),
        "embeddings": subject.embeddings(),
        "training": info.get("history", []),
        "notes": subject.notes,
    }


def _outline(subject: Subject[Any]) -> list[dict[str, str]]:
    """The layers, in the order in which they run."""
    graph, layers = subject.graph, []
    for value in graph.needed(subject.outputs):
        if words := described(graph, value):
            has_weights = getattr(graph.vertices[value].operation, "name", None) in graph.names
            name = subject.short(graph.name_of(value) or "") if has_weights else ""
            layers.append({"name": "" if words.startswith(name) else name, "layer": words})
    return layers


def _gradients(title: str, subject: Subject[Any], trace: LayerTrace) -> dict[str, Any]:
    windows, read = subject.gradient_windows(trace)
    name = f"{title}: {subject.title(trace)}" if len(subject.traces) > 1 else title
    return {"name": name, "read": read} | by_distance(subject.original, trace.operation, windows)


def _steps(subject: Subject[Any], value: int) -> dict[str, Any]:
    """Which steps of which input a value has, and their labels."""
    index, origins = subject.activations.origins(value)
    labels = subject.labels[index]
    tokens = [labels.tokens[step] for step in origins]
    return {"input": index, "origins": origins.tolist(), "tokens": tokens, "style": labels.style}


def _recurrent(subject: Subject[Any], trace: LayerTrace) -> dict[str, Any]:
    cell = trace.stack.cell
    return _steps(subject, trace.value) | {
        "name": subject.title(trace),
        "cell": {
            "name": cell.name,
            "states": [{"name": state.name, "start": state.start} for state in cell.states],
            "has_readout": cell.readout is not None,
            "equations": equations(cell),
            "diagram": diagram(cell),
        },
        "x": trace.x,
        "layers": [layer._asdict() for layer in trace.layers],
        "fading": fading(trace),
    }


def _named_values(subject: Subject[Any], group: dict[str, int]) -> dict[str, Any]:
    signals = {
        name: subject.activations[value].value.astype(np.float32) for name, value in group.items()
    }
    return _steps(subject, next(iter(group.values()))) | {
        "name": ", ".join(group),
        "cell": None,
        "layers": [{"level": 0, "reverse": False, "signals": signals, "matrices": {}}],
    }
