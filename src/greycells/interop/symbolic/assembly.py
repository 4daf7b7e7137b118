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
from greycells.exports.blocks import Weights
from greycells.graph.node import Node
from greycells.interop.layers import Built
from greycells.interop.symbolic.fusion import frame_of
from greycells.interop.symbolic.sources import SHARED, TIME, Source, Sources
from greycells.interop.symbolic.symbol import Symbol, Value
from greycells.interop.symbolic.tracer import Tracer
from greycells.layers.stack import MAX_LAYERS
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters, concat
from greycells.networks.operations.base import dotted
from greycells.networks.operations.elementwise import argument
from greycells.networks.tracing import trace

WIDEST_SCALING = 2_048  # features; in a chain, scaling with no dense layer to join becomes one
MOST_PIECES = 16  # of an index map that is written as slices
_STEMS: dict[type, str] = {ops.Recurrence: "recurrent", ops.Linear: "dense"}


@dataclass(frozen=True, eq=False)
class Assembled(Built):
    """Two are equal if they compute the same. A chain has each layer after the one before."""

    is_chain: bool = False

    def __eq__(self, other: object) -> bool:
        def encoded(each: Any) -> bytes:
            return msgspec.msgpack.encode((each.graph, each.weights), enc_hook=np.ndarray.tobytes)

        return encoded(self) == encoded(other)


def frame_model(
    tracer: Tracer, outputs: Sequence[Value], states: Sequence[tuple[Symbol, Value]] = ()
) -> Assembled:
    """A step gives each output flattened. A state is one of the inputs, with its next value."""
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
    """First each source becomes a layer, and then each layer joins the one before it if it can."""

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
        self.weights: Weights = {}
        self.nodes: dict[Source, Node] = {}
        self.counts, self.first_on_axis = Counter[str](), dict[int, Node]()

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
        """What is read, a factor and an offset, if this is arithmetic of a value and a constant."""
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

    def _only_read(self, addresses: Array) -> Source | None:
        """The source that has just these features, if nothing else reads it."""
        source = self.sources.whole(addresses)
        return source if source in self.layers and self.uses[source] == 1 else None

    def _add(self, source: Source) -> None:
        layer = source
        if source.kind == "product" and source.operands.shape[:2] == (1, 1):
            layer = _dense(source, source.operands.ravel(), source.array[0], np.zeros(source.width))
        elif scaling := self._scaling(source):
            x, factor, offset = scaling
            before = self._only_read(x)
            if before and isinstance(self.layers[before].detail, ops.Linear):
                old = self.layers.pop(before)
                weight, bias = old.weights["weight"] * factor[:, None], old.weights["bias"] * factor
                layer = _dense(source, old.operands, weight, bias + offset)
            elif self.is_chain and source.width <= WIDEST_SCALING:
                layer = _dense(source, x, np.diag(factor), offset)
        elif isinstance(source.detail, ops.Recurrence) and source.weights:
            before = self._only_read(source.operands)
            if before and (stack := _stacked(self.layers[before], source)):
                del self.layers[before]
                layer = stack
        self.layers[source] = layer

    def finished(self, bare: str) -> Assembled:
        """The first layer of the `bare` kind has no name, so its keys have no prefix."""
        self.bare = bare
        names = ["x"] if len(self.inputs) == 1 else _identifiers(self.inputs)
        inputs = {
            name: ops.Input(s.detail, "tokens") if isinstance(s.detail, int) else ops.Input(s.width)
            for name, s in zip(names, self.inputs, strict=True)
        }
        return Assembled(trace(self._traced, inputs), self.weights, is_chain=self.is_chain)

    def _traced(self, p: NetworkParameters, *inputs: Node) -> list[Node]:
        self.nodes |= zip(self.inputs, inputs, strict=True)
        for source, layer in self.layers.items():
            self.nodes[source] = self._node(p, layer)
            self.first_on_axis.setdefault(layer.axis, self.nodes[source])
            p.type(self.nodes[source])
        return [self._gathered(p, addresses) for addresses in self.results]

    def _node(self, p: NetworkParameters, layer: Source) -> Node:
        if isinstance(operation := layer.detail, ops.Operation):
            args = [self._gathered(p, layer.operands)]
            if isinstance(operation, ops.Taps) and not operation.keeps_steps:
                args += [self.first_on_axis[layer.axis]] if layer.axis in self.first_on_axis else []
            return self._applied(p, operation, layer.weights, *args)
        axes = {owner.axis for owner in self.sources.owners(layer.operands)}
        if layer.kind != "map" or layer.operands.shape[2] > 1 or axes != {layer.axis}:
            return self._framed(p, [layer], layer.addresses)
        assert isinstance(operation, Node)
        args = [self._gathered(p, addresses) for addresses in layer.operands[..., 0].T]
        loads = list(map(argument, range(len(args))))
        return applied(ops.Elementwise.of(operation, loads, self._label(layer)), *args)

    def _applied(self, p: NetworkParameters, operation: Any, weights: Weights, *args: Node) -> Node:
        if not hasattr(operation, "name") or isinstance(operation, ops.Pool):
            return applied(operation, *args)
        stem = _STEMS.get(type(operation), type(operation).__name__.lower())
        name = f"{stem}_{self.counts[stem]}" if self.counts[stem] else stem
        self.counts[stem] += 1
        operation = msgspec.structs.replace(operation, name="" if name == self.bare else name)
        self.weights |= {dotted(operation.name, key): array for key, array in weights.items()}
        return p.layer(operation, *args)

    def _gathered(self, p: NetworkParameters, addresses: Array) -> Node:
        owners = self.sources.owners(addresses)
        is_first = np.isin(addresses[1:], [owner.start for owner in owners], kind="table")
        runs = np.split(addresses, np.flatnonzero((np.diff(addresses) != 1) | is_first) + 1)
        if len(runs) > max(MOST_PIECES, len(owners)) or any(s.axis == SHARED for s in owners):
            return self._framed(p, [], addresses)
        pieces = []
        for run in runs:
            node, first = self.nodes[owner := self.sources.at(run[0])], int(run[0] - owner.start)
            pieces.append(node if len(run) == owner.width else node[first : first + len(run)])
        return concat(*pieces)

    def _framed(self, p: NetworkParameters, computed: list[Source], results: Array) -> Node:
        read = computed[0].operands if computed else results
        given = [owner for owner in self.sources.owners(read) if owner.kind != "constant"]
        if not given:
            raise InputError("It computes with constants in a way that was not folded.")
        addresses = np.concatenate([owner.addresses for owner in given])
        frame, weights = frame_of(self.sources, computed, addresses, {}, results)
        return self._applied(p, frame, weights, concat(*(self.nodes[owner] for owner in given)))


def _dense(source: Source, x: Array, weight: Array, bias: Array) -> Source:
    operation, weights = ops.Linear("", len(weight)), {"weight": weight, "bias": bias}
    return replace(source, kind="layer", operands=x, detail=operation, weights=weights)


def _stacked(lower: Source, upper: Source) -> Source | None:
    """Like recurrent layers in a row are one stack, with one state."""
    below, above = lower.detail, upper.detail
    if not (isinstance(below, ops.Recurrence) and isinstance(above, ops.Recurrence)):
        return None
    is_alike = (below.cell, below.size, below.direction) == (
        above.cell,
        above.size,
        above.direction,
    )
    if not is_alike or below.layers == MAX_LAYERS:
        return None
    more = {f"l{below.layers}{key.removeprefix('l0')}": a for key, a in upper.weights.items()}
    operation = msgspec.structs.replace(below, layers=below.layers + 1)
    return replace(upper, operands=lower.operands, detail=operation, weights=lower.weights | more)
