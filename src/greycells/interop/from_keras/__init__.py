"""Read a .keras file, without Keras."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from greycells.errors import InputError
from greycells.interop.draft import Draft
from greycells.interop.from_keras.archive import read_archive
from greycells.interop.from_keras.layers import Importer
from greycells.interop.from_keras.settings import check_stock
from greycells.networks.sequential import FinalOutput, Link, Lookup, Recurrence


def draft_of(path: Path) -> Draft:
    model, tensors = read_archive(path)
    if model["class_name"] not in ("Sequential", "Functional"):
        raise InputError(
            f"It holds a {model['class_name']}, whose forward pass is code. "
            "Save a Sequential or a functional model."
        )
    check_stock(model)
    layers = model["config"]["layers"]
    if model["class_name"] == "Functional":
        _check_one_path(layers, model["config"]["output_layers"])
    importer = Importer(tensors)
    importer.add_all(layers)
    if stray := list(tensors):
        raise InputError(f"No layer has a place for the tensor {stray[0]!r}.")
    _check_mask(importer.draft.links)
    return importer.draft


def _check_mask(links: list[Link]) -> None:
    """Releases of Keras 3 differ on whether a mask outlives the first recurrent layer."""
    match links:
        case [Lookup(), Recurrence(layers=1), FinalOutput(), *_]:
            pass
        case [Lookup(skips_zero=True), *_]:
            raise InputError(
                "mask_zero=True is honoured only before one recurrent layer that returns its last "
                "output. Save the model without the mask, and pass lengths."
            )


def _check_one_path(layers: list[Any], outputs: Any) -> None:
    """Each layer is called once, on the first output of the layer before it and on nothing else."""
    source: list[Any] = []
    names = {layer["name"] for layer in layers}
    for layer in layers:
        calls = layer["inbound_nodes"]
        options = [(k, v) for call in calls for k, v in call["kwargs"].items() if v]
        # Keras notes a mask that it passes on by itself as an argument, too, but not as a layer's.
        options = [(k, v) for k, v in options if k != "mask" or names & {s[0] for s in _sources(v)}]
        if options or list(_sources([call["args"] for call in calls])) != source:
            reason = f"is called with {options[0][0]}" if options else "is part of a branch"
            raise InputError(
                f"The {layer['class_name']} layer {layer['name']!r} {reason}. "
                "Only a chain of layers, one after the other, can be imported."
            )
        source = [[layer["name"], 0, 0]]
    if list(_sources(outputs)) != source:
        raise InputError(f"Its outputs are {outputs}, but only its last layer's can be imported.")


def _sources(value: Any) -> Iterator[list[Any]]:
    """Every [layer, call, output] that is named within."""
    if isinstance(value, dict):
        yield from _sources(
            value["config"]["keras_history"] if "config" in value else [*value.values()]
        )
    elif value and isinstance(value[0], str):
        yield value
    else:
        for item in value:
            yield from _sources(item)
