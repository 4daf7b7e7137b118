"""Make a network of a trace: one `Frame`, or layers over time with what lies between them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.graph.node import Node
from greycells.interop.layers import Imported, Layers, build
from greycells.interop.symbolic.fusion import frame_of
from greycells.interop.symbolic.sources import SHARED, TIME, Source, Sources
from greycells.interop.symbolic.symbol import Symbol, Value
from greycells.interop.symbolic.tracer import Tracer
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import concat
from greycells.networks.operations.elementwise import argument

MAX_DIAGONAL = 2_048  # features; in a chain, scaling with no dense layer before it becomes one
MOST_PIECES = 16  # of an index map that is written as slices
_KINDS: dict[type, str] = {ops.Recurrence: "recurrent", ops.Linear: "dense"}


@dataclass(frozen=True)
class Assembled(Imported):
    is_chain: bool = False  # whether each layer reads only the one before it

    def is_same(self, other: "Assembled") -> bool:
        first, second = (
            msgspec.msgpack.encode(each.graph, enc_hook=np.ndarray.tobytes)
            for each in (self, other)
        )
        return first == second and all(
            np.array_equal(array, other.weights[key], equal_nan=True)
            for key, array in self.weights.items()
        )


def frame_model(
    tracer: Tracer, outputs: Sequence[Value], states: Sequence[tuple[Symbol, Value]] = ()
) -> Assembled:
    """A network whose step gives each output, flattened. `states` pairs inputs with next values."""
    sources, values = tracer.sources, [*outputs, *(new for _, new in states)]
    results = np.concatenate([tracer.lifted(value).ids.ravel() for value in values])
    carried = [sources.at(old.ids.min()) for old, _ in states]
    inputs = [source for source in sources if source.kind == "input" and source not in carried]
    needed = sources.needed(results)
    given = [s for s in inputs if s.detail is None] + [s for s in needed if s.kind == "layer"]
    if not (given and all(value.size for value in values)):
        raise InputError("It has no input of numbers, or one of its outputs is empty.")
    computed = [source for source in needed if source.kind in ("map", "maximum", "product")]
    _check_tokens(sources, computed, results)
    frame, weights = frame_of(
        sources,
        computed,
        addresses := np.concatenate([source.addresses for source in given]),
        dict(zip(_identifiers(carried), carried, strict=True)),
        results,
    )
    whole = Source("layer", frame.output_size, TIME, "", addresses, detail=frame, weights=weights)
    tracer.add(whole)
    ends = np.cumsum([value.size for value in outputs])[:-1]
    layers = [*(source for source in given if source.kind == "layer"), whole]
    return _Assembly(sources, inputs, layers, np.split(whole.addresses, ends)).finished("frame")


def sequence_model(tracer: Tracer, outputs: Sequence[Value]) -> Assembled:
    """Each output has its axes in any order; a step's or a sequence's features are flattened."""
    sources, results = tracer.sources, [_features(tracer, tracer.lifted(y)) for y in outputs]
    needed = sources.needed(np.concatenate(results))
    _check_tokens(sources, needed, np.concatenate(results))
    layers = [source for source in needed if source.kind not in ("constant", "input")]
    inputs = [source for source in sources if source.kind == "input"]
    return _Assembly(sources, inputs, layers, results).finished("recurrent")


def _features(tracer: Tracer, y: Symbol) -> Array:
    rows = tracer.by_row(y.ids.reshape(-1, 1))
    if rows.axis == SHARED or len(rows.places) < y.size:
        raise InputError("An output is constant, or goes past the end of a sequence.")
    firsts = rows.places.reshape(tracer.batch, tracer.steps[rows.axis], -1)
    features = rows.addresses[:, 0]
    if (np.diff(firsts, axis=0) > 0).all() and (np.diff(firsts, axis=1) > 0).all():
        return features
    if (np.diff(firsts, axis=0) > 0).all() and (np.diff(firsts, axis=1) < 0).all():
        flipped = tracer.layer(ops.Flip(), features, features.size, rows.axis)
        return tracer.located(flipped.ids[0, 0]).address
    raise InputError("An output has its steps or its sequences out of order.")


def _check_tokens(sources: Sources, readers: Sequence[Source], results: Array) -> None:
    read = [s.operands.ravel() for s in readers if not isinstance(s.detail, ops.Embedding)]
    for source in sources.owners(np.concatenate([results, *read])):
        if source.kind == "input" and source.detail is not None:
            raise InputError(
                f"Its input {source.name!r} is whole numbers, which only an embedding can read."
            )


def _identifiers(sources: Sequence[Source]) -> list[str]:
    names = [re.sub(r"\W", "_", source.name, flags=re.ASCII)[:150] for source in sources]
    return [f"{n}_{i}" if names.count(n) > 1 or not n else n for i, n in enumerate(names)]


class _Assembly:
    """Turn sources into layers. Scaling by constants is folded into the dense layer before it."""

    def __init__(
        self, sources: Sources, inputs: list[Source], layers: list[Source], results: list[Array]
    ) -> None:
        self.sources, self.inputs, self.results = sources, inputs, results
        self.is_chain = len(inputs) == len(results) == 1 and self._is_chain(layers)
        reads = (*results, *(source.operands for source in layers))
        self.uses = Counter(owner for addresses in reads for owner in sources.owners(addresses))
        self.layers: dict[Source, Source] = {}  # by the source whose value they give
        for source in layers:
            self._add(source)
        self.nodes: dict[Source, Node] = {}

    def _is_chain(self, layers: list[Source]) -> bool:
        for before, source in zip(self.inputs + layers, layers, strict=False):
            reads = [s for s in self.sources.owners(source.operands) if s.kind != "constant"]
            if source.kind == "map" and source.operands.shape[2] == 1:
                is_link = reads == [before] or bool(self._label(source) and reads[1:] == [before])
                is_link = is_link and bool(self._label(source) or self._scaling(source))
            else:
                is_link = self.sources.whole(source.operands) is before and source.kind != "map"
            if not is_link or isinstance(source.detail, ops.Taps | ops.Pool | ops.Frame):
                return False
        return True

    def _label(self, source: Source) -> str:
        reads = self.sources.owners(source.operands)
        is_skip = source.detail is argument(0) + argument(1) and reads[0] in self.inputs
        return "add input" if is_skip and len(reads) <= 2 else source.name

    def _scaling(self, source: Source) -> tuple[Array, Array, Array] | None:
        """The addresses of x, a factor and an offset, if the source is `factor * x + offset`."""
        root, ones = source.detail, np.ones(source.width)
        if source.kind != "map" or source.operands.shape[2] > 1 or source.name:
            return None
        assert isinstance(root, Node)
        parts: list[Any] = []
        for arg in root.args:
            addresses = source.operands[:, arg.detail, 0] if arg.op == "load" else np.empty(0, int)
            owners = self.sources.owners(addresses)
            if arg.op == "constant":
                parts.append(ones * arg.detail)
            elif [owner.kind for owner in owners] == ["constant"]:
                parts.append(owners[0].array.ravel()[addresses - owners[0].start] * ones)
            elif owners and self.sources.whole(addresses):
                parts.append([addresses])
            else:
                return None
        match root.op, parts:
            case ("add", [[x], np.ndarray() as c]) | ("add", [np.ndarray() as c, [x]]):
                return x, ones, c
            case ("multiply", [[x], np.ndarray() as c]) | ("multiply", [np.ndarray() as c, [x]]):
                return x, c, 0 * ones
            case "subtract", [[x], np.ndarray() as c]:
                return x, ones, -c
            case "subtract", [np.ndarray() as c, [x]]:
                return x, -ones, c
            case "divide", [[x], np.ndarray() as c]:
                return x, 1 / c, 0 * ones
        return None

    def _read_once(self, addresses: Array) -> Source | None:
        """The source that has just these features, if nothing else reads it."""
        source = self.sources.whole(addresses)
        return source if source in self.layers and self.uses[source] == 1 else None

    def _add(self, source: Source) -> None:
        layer = source
        if source.kind == "product" and source.operands.shape[:2] == (1, 1):
            layer = _dense(source, source.operands.ravel(), source.array[0], np.zeros(source.width))
        elif scaling := self._scaling(source):
            x, factor, offset = scaling
            before = self._read_once(x)
            if before and isinstance(self.layers[before].detail, ops.Linear):
                old = self.layers.pop(before)
                weight, bias = old.weights["weight"] * factor[:, None], old.weights["bias"] * factor
                layer = _dense(source, old.operands, weight, bias + offset)
            elif self.is_chain and source.width <= MAX_DIAGONAL:
                layer = _dense(source, x, np.diag(factor), offset)
        self.layers[source] = layer

    def finished(self, unnamed: str) -> Assembled:
        names = ["x"] if len(self.inputs) == 1 else _identifiers(self.inputs)
        inputs = {
            name: ops.Input(s.detail, "tokens") if isinstance(s.detail, int) else ops.Input(s.width)
            for name, s in zip(names, self.inputs, strict=True)
        }
        found = build(self._traced, inputs, unnamed=unnamed)
        return Assembled(found.graph, found.weights, is_chain=self.is_chain)

    def _traced(self, layers: Layers, *inputs: Node) -> list[Node]:
        self.nodes |= zip(self.inputs, inputs, strict=True)
        for source, layer in self.layers.items():
            self.nodes[source] = self._node(layers, layer)
            layers.p.type(self.nodes[source])
        return [self._gathered(layers, addresses) for addresses in self.results]

    def _node(self, layers: Layers, layer: Source) -> Node:
        if isinstance(operation := layer.detail, ops.Operation):
            return self._layer(layers, operation, layer, self._gathered(layers, layer.operands))
        axes = {owner.axis for owner in self.sources.owners(layer.operands)}
        if layer.kind != "map" or layer.operands.shape[2] > 1 or axes != {layer.axis}:
            return self._framed(layers, [layer], layer.addresses)
        assert isinstance(operation, Node)
        args = [self._gathered(layers, addresses) for addresses in layer.operands[..., 0].T]
        loads = list(map(argument, range(len(args))))
        return applied(ops.Elementwise.of(operation, loads, self._label(layer)), *args)

    def _layer(self, layers: Layers, operation: ops.Operation, source: Source, x: Node) -> Node:
        if isinstance(operation, ops.Taps):
            return layers.taps(x, operation)
        if isinstance(operation, ops.Recurrence) and source.weights:
            is_only_reader = self._read_once(source.operands) is not None
            return layers.stacked(x, operation, source.weights, is_only_reader)
        if not hasattr(operation, "name") or isinstance(operation, ops.Pool):
            return applied(operation, x)
        kind = _KINDS.get(type(operation), type(operation).__name__.lower())
        return layers.add(kind, operation, source.weights, x)

    def _gathered(self, layers: Layers, addresses: Array) -> Node:
        """These features: as a few slices side by side, or else through a frame's index map."""
        owners = self.sources.owners(addresses)
        is_first = np.isin(addresses[1:], [owner.start for owner in owners], kind="table")
        cuts = np.flatnonzero((np.diff(addresses) != 1) | is_first) + 1
        if len(cuts) >= max(MOST_PIECES, len(owners)) or any(s.axis == SHARED for s in owners):
            return self._framed(layers, [], addresses)
        pieces = []
        for run in np.split(addresses, cuts):
            node, first = self.nodes[owner := self.sources.at(run[0])], int(run[0] - owner.start)
            pieces.append(node if len(run) == owner.width else node[first : first + len(run)])
        return concat(*pieces)

    def _framed(self, layers: Layers, computed: list[Source], results: Array) -> Node:
        read = computed[0].operands if computed else results
        given = [owner for owner in self.sources.owners(read) if owner.kind != "constant"]
        if not given:
            raise InputError("It computes with constants in a way that was not folded.")
        addresses = np.concatenate([owner.addresses for owner in given])
        frame, weights = frame_of(self.sources, computed, addresses, {}, results)
        return layers.add("frame", frame, weights, concat(*(self.nodes[owner] for owner in given)))


def _dense(source: Source, x: Array, weight: Array, bias: Array) -> Source:
    operation, weights = ops.Linear("", len(weight)), {"weight": weight, "bias": bias}
    return replace(source, kind="layer", operands=x, detail=operation, weights=weights)
