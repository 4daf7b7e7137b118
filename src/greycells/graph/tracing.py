"""Turn a Python function into a cell, by calling it once on symbols."""

import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any, Literal

from greycells.checks import whole_number
from greycells.graph.cell import (
    INPUT,
    MAX_ARGUMENTS,
    MAX_SIZE,
    Cell,
    Conv,
    Init,
    Linear,
    State,
    Vector,
)
from greycells.graph.inits import (
    InitLike,
    affine_inits,
    array_shape,
    as_init,
    as_range,
    finite,
    first_bias,
)
from greycells.graph.mistakes import at_the_users_line, name_used_twice, shows_usage
from greycells.graph.node import CellError, Node, in_user_code, lift, ordered, outside_user_code
from greycells.graph.operations import ACTIVATIONS


class CellParameters:
    """The `p` of a cell: where it asks for what it learns, and names what it wants to show."""

    OFFERS = (
        "A cell has p.linear, p.conv, p.vector, p.matrix and p.gate. Whole layers, such as "
        "p.recurrent and p.embedding, belong in a network around the cell."
    )

    def __init__(self, states: int) -> None:
        self._learned: set[str] = set()
        self._states = states
        self.gates: dict[str, Node] = {}
        self.inits: dict[str, Init] = {}
        self.pasts: list[State] = []  # of the convolutions

    @shows_usage
    def linear(
        self,
        name: str,
        *values: Node,
        size: int | None = None,
        bias: InitLike | None = 0.0,
        init: InitLike | None = None,
        shared: bool = False,
        trainable: bool = True,
    ) -> Node:
        """A learned affine map from the values, side by side, to the head's width or to `size`.

        `init` gives the weight's first values and `bias` the bias's; None leaves the bias out.
        One that is `shared` is the same for all heads.
        """
        self._claim(name)
        size, start = self._affine(name, size, init, bias)
        return linear(name, values, size, start, bool(shared), bool(trainable))

    @shows_usage
    def conv(
        self,
        name: str,
        value: Node,
        size: int | None = None,
        kernel: int = 3,
        *,
        dilation: int = 1,
        groups: int | Literal["depthwise"] = 1,
        bias: InitLike | None = 0.0,
        init: InitLike | None = None,
        stride: int = 1,
        causal: bool = True,
    ) -> Node:
        """A convolution over the value's latest steps, which it keeps as one more state."""
        if stride != 1 or not causal:
            raise CellError(
                "A cell takes every step, in order, so its convolution has no stride and is "
                "causal. Put this one in a network, before the cell."
            )
        self._claim(name)
        detail = conv(name, *self._affine(name, size, init, bias), kernel, dilation, groups)
        if not detail.reach:
            return Node("conv", value, detail=detail)
        past = Node("state", detail=self._states + len(self.pasts))
        self.pasts.append(State(f"{name}_past", 0.0, Node("past", value, past, detail=detail)))
        return Node("conv", value, past, detail=detail)

    @shows_usage
    def vector(
        self, name: str, init: InitLike = 0.0, *, size: int | None = None, trainable: bool = True
    ) -> Node:
        """A learned vector, as wide as what it meets unless it has a `size`.

        `init` is a number, a (low, high) range, an array, or a function `(shape, rng)`.
        """
        return self._array(name, init, (size,), trainable)

    @shows_usage
    def matrix(
        self,
        name: str,
        init: InitLike = 0.0,
        *,
        shape: tuple[int | None, int | None] = (None, None),
        trainable: bool = True,
    ) -> Node:
        """A learned matrix, with the options of `vector`."""
        rows, columns = shape
        return self._array(name, init, (rows, columns), trainable)

    def _array(
        self, name: str, init: InitLike, shape: tuple[int | None, ...], trainable: bool
    ) -> Node:
        self._claim(name)
        if (bounds := as_range(init)) is None:
            self.inits[name], bounds = as_init(init), (0.0, 0.0)
        return learned(name, *bounds, array_shape(init, shape), bool(trainable))

    def _affine(
        self, name: str, size: int | None, init: InitLike | None, bias: InitLike | None
    ) -> tuple[int | None, float | None]:
        size, start, inits = affine_inits(name, size, init, bias)
        self.inits |= inits
        return size, start

    @shows_usage
    def gate(self, name: str, value: Node) -> Node:
        """Return the value, and show it under this name in traces."""
        if checked_name(name) in self.gates:
            raise CellError(name_used_twice(name))
        self.gates[name] = lift(value)
        return value

    def _claim(self, name: str) -> None:
        if checked_name(name) in self._learned:
            raise CellError(name_used_twice(name))
        self._learned.add(name)


def cell(step: Callable[..., Node | tuple[Node, ...]]) -> Cell:
    """Make a cell from `step(p, x, *states)`, which returns the new states.

    The first value that it returns is the output, which may come before the states as one more.
    """
    if not inspect.isfunction(step):
        raise CellError(f"A cell is made from a function step(p, x, h), but got {step!r}.")
    with at_the_users_line(step), outside_user_code():
        return _trace(step)


def _trace(step: Callable[..., Node | tuple[Node, ...]]) -> Cell:
    arguments = list(inspect.signature(step).parameters.values())[2:]
    if not arguments or any(a.kind is not a.POSITIONAL_OR_KEYWORD for a in arguments):
        raise CellError("A cell takes p, x and then one plain argument for each state: (p, x, h).")
    p = CellParameters(len(arguments))
    with in_user_code():
        result = step(p, INPUT, *(Node("state", detail=index) for index in range(len(arguments))))
    if result is None:  # a forgotten return
        result = ()
    new = list(result) if isinstance(result, tuple | list) else [result]
    readout = lift(new.pop(0)) if len(new) == len(arguments) + 1 else None
    if len(new) != len(arguments):
        raise CellError(
            f"{step.__name__} takes {len(arguments)} state(s) "
            f"({', '.join(a.name for a in arguments)}) but returns {len(new)} value(s). "
            "Return one new value for each state, in the same order. An output that is not the "
            "first state comes before them."
        )
    states = tuple(
        State(a.name, 0.0 if a.default is a.empty else finite(a.default, a.name), lift(value))
        for a, value in zip(arguments, new, strict=True)
    )
    if clash := {past.name for past in p.pasts} & {state.name for state in states}:
        raise CellError(name_used_twice(clash.pop()))
    states += tuple(p.pasts)
    roots = [state.new for state in states] + ([] if readout is None else [readout])
    gates = dict(p.gates) or _activated_linears(roots)
    for state in states:  # a trace shows every state anyway, under its own name
        if gates.pop(state.name, state.new) is not state.new and p.gates:
            raise CellError(f"The name {state.name!r} is used twice, for a gate and for a state.")
    return Cell(step.__name__, states, tuple(gates.items()), readout, p.inits)


def _activated_linears(roots: list[Node]) -> dict[str, Node]:
    """Name each activation after the first `linear` that reaches it through no other activation."""
    source: dict[Node, str] = {}
    gates: dict[str, Node] = {}
    for node in ordered(roots):
        args = [node.args[node.detail]] if node.op == "layer_norm" else node.args
        name = next(filter(None, map(source.get, args)), None)
        if node.op == "linear":
            source[node] = node.detail.name
        elif name and node.op in ACTIVATIONS:
            gates.setdefault(name, node)
        elif name:
            source[node] = name
    return gates


def linear(
    name: str,
    values: tuple[Node, ...],
    size: int | None,
    bias: float | None,
    shared: bool = False,
    trainable: bool = True,
) -> Node:
    """A `linear` node, checked."""
    checked_name(name)
    check_linear_values(name, values)
    detail = Linear(name, _size(size), first_bias(bias), shared, trainable)
    return Node("linear", *values, detail=detail)


def check_linear_values(name: str, values: tuple[object, ...]) -> None:
    if not values or any(isinstance(value, Real) for value in values):
        raise CellError(
            f"p.linear({name!r}, ...) needs values to read, and takes its size by name, as in "
            f"p.linear({name!r}, x, size=8)."
        )


def conv(
    name: str, size: int | None, bias: float | None, kernel: int, dilation: int, groups: Any
) -> Conv:
    """The detail of a `conv` node, checked."""
    return Conv(
        checked_name(name),
        _size(size),
        first_bias(bias),
        whole_number("kernel", kernel, most=MAX_ARGUMENTS),
        whole_number("dilation", dilation, most=MAX_SIZE),
        groups if groups == "depthwise" else whole_number("groups", groups, most=MAX_SIZE),
    )


def learned(
    name: str, low: float, high: float, shape: tuple[int | None, ...], trainable: bool
) -> Node:
    """A `vector` or a `matrix` node, checked."""
    bounds = as_range((low, high))
    if bounds is None or len(shape) not in (1, 2):
        raise CellError(f"{name} is neither a vector nor a matrix.")
    detail = Vector(checked_name(name), *bounds, tuple(map(_size, shape)), trainable)
    return Node("vector" if len(shape) == 1 else "matrix", detail=detail)


def _size(size: int | None) -> int | None:
    return None if size is None else whole_number("size", size, most=MAX_SIZE)


def checked_name(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier()):
        raise CellError(
            f"Expected a name of letters, digits and underscores, but got {name!r:.60}. The name "
            'comes first, as in p.linear("hidden", x).'
        )
    return name
