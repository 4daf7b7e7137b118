"""A sequential network in the making, to which every importer adds the layers that it finds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.exports.blocks import Weights, side_suffixes
from greycells.exports.limits import check_count
from greycells.graph.cell import Cell
from greycells.models.network import Network
from greycells.networks.activations import Activation
from greycells.networks.graph import Graph
from greycells.networks.sequential import (
    MAX_LINKS,
    Affine,
    Link,
    Lookup,
    Recurrence,
    graph_of,
    prefixes,
)

WIDEST_SCALING = 2_048  # features; scaling that has no dense layer to join becomes a matrix


@contextmanager
def at(place: str) -> Iterator[None]:
    """Say in which layer or node a refusal arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {error}") from error


class Imported(Protocol):
    """What an importer has read."""

    def network(self, **options: Any) -> Network: ...


class Draft:
    def __init__(self) -> None:
        self.links: list[Link] = []
        self.weights: list[Weights] = []
        self.input_size = self.width = 0  # until a layer says

    def add(self, link: Link, weights: Weights | None = None) -> None:
        check_count("layers", len(self.links) + 1, MAX_LINKS)
        if link != Activation("linear"):
            self.links.append(link)
            self.weights.append(weights or {})

    def embedding(self, table: Array, skips_zero: bool = False) -> None:
        tokens, size = table.shape
        self.add(Lookup(tokens, size, skips_zero), {"weight": table})
        self.input_size = self.width = size

    def dense(self, weight: Array, bias: Array | None = None) -> None:
        """`weight` is (outputs, inputs)."""
        outputs, inputs = weight.shape
        self._resize(inputs, outputs)
        bias = np.zeros(outputs) if bias is None else bias
        self.add(Affine(outputs), {"weight": weight, "bias": bias})

    def scale(self, factor: Array, offset: Array) -> None:
        """Multiply and then shift each feature."""
        self._resize(len(factor), len(factor))
        if not (self.links and isinstance(self.links[-1], Affine)):
            check_count("features to scale", len(factor), WIDEST_SCALING)
            self.dense(np.eye(len(factor), dtype=np.float32))
        last = self.weights[-1]
        last |= {"weight": last["weight"] * factor[:, None], "bias": last["bias"] * factor + offset}

    def recurrent(
        self, cell: Cell, sides: Sequence[Weights], input_size: int, reverse: bool = False
    ) -> None:
        """One layer, with weights for each direction. It joins a like layer before it."""
        hidden_size = len(next(a for name, a in sides[0].items() if name.endswith(".bias")))
        output_size = len(sides[0].get("projection.weight", ())) or hidden_size
        self._resize(input_size, output_size * len(sides))
        direction = "both" if len(sides) == 2 else "reverse" if reverse else "forward"
        link = Recurrence(cell, hidden_size, 1, direction)
        last = self.links[-1] if self.links else None
        if isinstance(last, Recurrence) and replace(last, layers=1) == link:
            self.links[-1] = link = replace(last, layers=last.layers + 1)
        else:
            self.add(link)
        for suffix, weights in zip(side_suffixes(len(sides) == 2), sides, strict=True):
            self.weights[-1] |= {f"l{link.layers - 1}{suffix}.{k}": a for k, a in weights.items()}

    def _resize(self, inputs: int, outputs: int) -> None:
        if self.width not in (0, inputs):
            raise InputError(f"It reads {inputs} features, but the layer before has {self.width}.")
        self.input_size, self.width = self.input_size or inputs, outputs

    def network(self, **options: Any) -> Network:
        named = zip(prefixes(self.links), self.weights, strict=True)
        weights = {prefix + name: array for prefix, own in named for name, array in own.items()}
        return checked_network(graph_of(self.links, self.input_size), weights, **options)


def checked_network(graph: Graph, weights: Weights, **options: Any) -> Network:
    for name, array in weights.items():
        if not (np.abs(array) <= np.finfo(np.float32).max).all():
            raise InputError(f"The weight {name} is not finite. Save the model again.")
    return Network(graph, weights=weights, **options)
