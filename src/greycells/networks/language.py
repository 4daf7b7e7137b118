"""The layers and operations that a network's function can use, beside a cell's arithmetic."""

from __future__ import annotations

from copy import copy
from typing import Any, Literal

from greycells import checks
from greycells.cells import CellLike, find_cell
from greycells.checks import one_of, whole_number
from greycells.graph.cell import MAX_SIZE
from greycells.graph.inits import InitLike, affine_inits, array_shape, as_init, as_range, first_bias
from greycells.graph.mistakes import name_used_twice, shows_usage
from greycells.graph.node import CellError, Node, is_in_user_code, lift, outside_user_code
from greycells.graph.operations import concat as concat
from greycells.graph.tracing import check_linear_values, checked_name
from greycells.layers.stack import MAX_LAYERS
from greycells.networks import operations as ops
from greycells.networks.builder import Builder, applied
from greycells.networks.history import MAX_HISTORY
from greycells.networks.operations.embedding import MOST_IN_TABLE
from greycells.networks.types import MAX_WIDTH, Type


def dropout(value: Node, rate: float) -> Node:
    """In training, zero a share `rate` of the features and scale up the rest."""
    return applied(ops.Dropout(share), value) if (share := checks.rate("rate", rate)) else value


def softmax(value: Node) -> Node:
    """Probabilities, from logits."""
    return applied(ops.Softmax(), value)


def pool(value: Node, kind: str, window: int | None = None) -> Node:
    """One value for each sequence: its "last" step, or the "mean" or "max" of its steps.

    With a `window`, only so many of the last steps count. A stream pools the steps so far.
    """
    one_of("pool's kind", kind, ("last", "mean", "max"))
    window = None if window is None else whole_number("window", window, most=MAX_HISTORY)
    return applied(ops.Last() if kind == "last" else ops.Pool("", kind, window), value)  # type: ignore[arg-type]


class NetworkParameters:
    """The `p` of a network: where it asks for its layers. A `size` of None is the hidden size."""

    OFFERS = (
        'A network has p.linear, p.conv, p.recurrent(name, x, "lstm"), p.embedding, p.vector, '
        "p.gate, p.width and p.scope. dropout, pool, softmax and the activations are functions to "
        "import from greycells, and p.matrix belongs in a cell."
    )

    def __init__(self, builder: Builder) -> None:
        self._builder, self._prefix = builder, ""
        self.names: dict[str, Node] = {}
        self.shown: dict[str, Node] = {}

    @shows_usage
    def linear(
        self,
        name: str,
        *values: Node,
        size: int | None = None,
        bias: InitLike | None = 0.0,
        init: InitLike | None = None,
        trainable: bool = True,
    ) -> Node:
        """A learned affine map of the values, side by side, with a cell's options."""
        name = self.key(name)
        check_linear_values(name, values)
        size, start, inits = affine_inits(name, size, init, bias)
        layer = ops.Linear(name, self._size(size), start, trainable=bool(trainable))
        return self.layer(layer.starting_from(inits), concat(*values))

    @shows_usage
    def vector(
        self, name: str, init: InitLike = 0.0, *, size: int | None = None, trainable: bool = True
    ) -> Node:
        """A learned vector, as wide as what it meets, with a cell's options."""
        name, bounds, (size,) = self.key(name), as_range(init), array_shape(init, (size,))
        inits = {} if bounds else {name: as_init(init)}

        def sized(width: int) -> ops.Vector:
            vector = ops.Vector(name, width, *(bounds or ()), trainable=bool(trainable))
            return vector.starting_from(inits)

        node = Node("vector", detail=sized) if size is None else applied(sized(self._size(size)))
        return self._register(name, node)

    @shows_usage
    def recurrent(
        self,
        name: str,
        x: Node,
        cell: CellLike = "gru",
        size: int | None = None,
        layers: int = 1,
        bidirectional: bool = False,
        **options: Any,
    ) -> Node:
        """Recurrent layers of any cell, with the options of `Recurrent`."""
        known = "cell", "size", "layers", "bidirectional", *(recurrence.__kwdefaults__ or ())
        for option in options:
            one_of("An option of p.recurrent", option, known)
        with outside_user_code():
            layer = recurrence(
                self.key(name), cell, self._size(size), layers, bidirectional, **options
            )
        return self.layer(layer, x)

    @shows_usage
    def conv(
        self,
        name: str,
        x: Node,
        size: int | None = None,
        kernel: int = 3,
        stride: int = 1,
        dilation: int = 1,
        groups: int | Literal["depthwise"] = 1,
        causal: bool = True,
        bias: float | None = 0.0,
    ) -> Node:
        """A convolution over time, with zeros before the start. Its weight is as PyTorch's.

        Unless it is `causal`, half of the zeros come after the end, so it looks both ways.
        """
        if groups == "depthwise":
            size, groups = size or self.width(x), self.width(x)
        layer = ops.Convolution(
            self.key(name),
            self._size(size),
            whole_number("kernel", kernel, most=MAX_HISTORY),
            whole_number("stride", stride, most=MAX_HISTORY),
            whole_number("dilation", dilation, most=MAX_HISTORY),
            whole_number("groups", groups, most=MAX_WIDTH),
            bool(causal),
            first_bias(bias),
        )
        return self.layer(layer, x)

    @shows_usage
    def embedding(self, name: str, ids: Node, tokens: int, size: int | None = None) -> Node:
        """A learned vector for each of so many tokens. `ids` is an input of the network."""
        tokens = whole_number("tokens", tokens, most=MAX_WIDTH)
        self._builder.holds_tokens(lift(ids), tokens)
        layer = ops.Embedding(
            self.key(name), tokens, self._size(size), sparse=tokens > MOST_IN_TABLE
        )
        return self.layer(layer, ids)

    @shows_usage
    def gate(self, name: str, value: Node) -> Node:
        """Return the value, and show it under this name in traces."""
        if (key := self.key(name)) in self.shown:
            raise CellError(name_used_twice(key))
        self.shown[key] = lift(value)
        return value

    @shows_usage
    def width(self, value: Node) -> int:
        """How many features a value has."""
        with outside_user_code():
            return self.type(value).width or self._size(None)

    @shows_usage
    def scope(self, name: str) -> NetworkParameters:
        """A `p` whose names begin with this one, so that a network can call another twice."""
        inner = copy(self)
        inner._prefix = f"{self.key(name)}."
        return inner

    def key(self, name: str) -> str:
        """A name of this scope, as the whole network knows it."""
        return self._prefix + checked_name(name)

    def name(self, name: str, value: Node) -> Node:
        """Return the value, which the executor can then give, or be given, under this name."""
        self._register(self.key(name), lift(value))
        with outside_user_code():
            self._builder.value(value)
        return value

    def layer(self, operation: Any, *args: Node) -> Node:
        """Any operation that has a name, for the options that the methods above leave out."""
        return self._register(operation.name, applied(operation, *args))

    def type(self, value: Node) -> Type:
        return self._builder.type(lift(value))

    def _register(self, key: str, node: Node) -> Node:
        if key in self.names:
            raise CellError(f"{name_used_twice(key)} To call a network twice, use p.scope(name).")
        self.names[key] = node
        return node

    def _size(self, size: int | None) -> int:
        return self._builder.size(
            None if size is None else whole_number("size", size, most=MAX_WIDTH)
        )


def recurrence(
    name: str,
    cell: CellLike,
    size: int,
    layers: int = 1,
    bidirectional: bool = False,
    *,
    heads: int = 1,
    projection_size: int | None = None,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    zoneout: float = 0.0,
    recompute_every: int | None = None,
) -> ops.Recurrence:
    """The operation for a user's options, each of which is checked."""
    if is_in_user_code():
        raise CellError(
            "A Recurrent cannot be built inside a network. Write p.recurrent(name, x, cell, size)."
        )
    if projection_size is not None:
        projection_size = whole_number("projection_size", projection_size, most=MAX_SIZE)
    if recompute_every is not None:
        recompute_every = whole_number("recompute_every", recompute_every)
    return ops.Recurrence.of(
        name,
        find_cell(cell),
        whole_number("hidden_size", size, most=MAX_SIZE),
        layers=whole_number("layers", layers, most=MAX_LAYERS),
        direction="both" if bidirectional else "forward",
        heads=whole_number("heads", heads, most=MAX_SIZE),
        projection_size=projection_size,
        dropout=checks.rate("dropout", dropout),
        recurrent_dropout=checks.rate("recurrent_dropout", recurrent_dropout),
        zoneout=checks.rate("zoneout", zoneout),
        recompute_every=recompute_every,
    )
