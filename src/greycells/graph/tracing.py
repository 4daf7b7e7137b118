"""Turn a Python function into a cell, by calling it once on symbols."""

import inspect
import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real

from greycells.errors import InputError
from greycells.graph.cell import (
    INPUT,
    MAX_SIZE,
    Cell,
    Linear,
    State,
    Vector,
    located,
    name_used_twice,
)
from greycells.graph.node import CellError, Node, in_user_code, lift, ordered, outside_user_code
from greycells.graph.operations import ACTIVATIONS
from greycells.graph.widths import Widths


class CellParameters:
    """The `p` of a cell: where it asks for what it learns, and names what it wants to show."""

    def __init__(self) -> None:
        self._learned: set[str] = set()
        self.gates: dict[str, Node] = {}

    def linear(
        self, name: str, *values: Node, size: int | None = None, bias: float | None = 0.0
    ) -> Node:
        """A learned affine map from the values, side by side, to the hidden size or to `size`.

        `bias` is the bias's initial value; None leaves the bias out.
        """
        node = linear(name, values, size, bias)
        self._claim(name)
        return node

    def vector(self, name: str, init: float | tuple[float, float] = 0.0) -> Node:
        """A learned vector that starts at `init`, or uniformly within a (low, high) range."""
        node = vector(name, *(init if isinstance(init, tuple | list) else (init, init)))
        self._claim(name)
        return node

    def gate(self, name: str, value: Node) -> Node:
        """Return the value, and show it under this name in traces."""
        if checked_name(name) in self.gates:
            raise CellError(name_used_twice(name))
        self.gates[name] = lift(value)
        return value

    def _claim(self, name: str) -> None:
        if name in self._learned:
            raise CellError(name_used_twice(name))
        self._learned.add(name)


def cell(step: Callable[..., Node | tuple[Node, ...]]) -> Cell:
    """Make a cell from `step(p, x, *states)`, which returns the new states, the output first."""
    if not inspect.isfunction(step):
        raise CellError(f"A cell is made from a function step(p, x, h), but got {step!r}.")
    with at_the_users_line(step), outside_user_code():
        traced = _trace(step)
        Widths(traced)  # so that widths that can never agree are reported at once
    return traced


@contextmanager
def at_the_users_line(function: Callable[..., object] | None) -> Iterator[None]:
    """Report whatever goes wrong at the last line that ran in the function's file."""
    try:
        yield
    except Exception as error:
        if function is None or (isinstance(error, CellError) and error.is_located):
            raise
        code = function.__code__
        lines = [(code.co_filename, code.co_firstlineno)] + [
            (frame.filename, frame.lineno or 0)
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == code.co_filename
        ]
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise located(f"{kind}{error}", lines[-1]) from error


def _trace(step: Callable[..., Node | tuple[Node, ...]]) -> Cell:
    arguments = list(inspect.signature(step).parameters.values())[2:]
    if not arguments or any(a.kind is not a.POSITIONAL_OR_KEYWORD for a in arguments):
        raise CellError("A cell takes p, x and then one plain argument for each state: (p, x, h).")
    p = CellParameters()
    with in_user_code():
        result = step(p, INPUT, *(Node("state", detail=index) for index in range(len(arguments))))
    if result is None:  # a forgotten return
        result = ()
    new = list(result) if isinstance(result, tuple | list) else [result]
    if len(new) != len(arguments):
        raise CellError(
            f"{step.__name__} takes {len(arguments)} state(s) "
            f"({', '.join(a.name for a in arguments)}) but returns {len(new)} value(s). "
            "Return one new value for each state, in the same order."
        )
    states = tuple(
        State(a.name, 0.0 if a.default is a.empty else finite(a.default, a.name), lift(value))
        for a, value in zip(arguments, new, strict=True)
    )
    gates = dict(p.gates) or _activated_linears([state.new for state in states])
    for state in states:  # a trace shows every state anyway, under its own name
        if gates.pop(state.name, state.new) is not state.new and p.gates:
            raise CellError(f"The name {state.name!r} is used twice, for a gate and for a state.")
    return Cell(step.__name__, states, tuple(gates.items()))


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


def linear(name: str, values: tuple[Node, ...], size: int | None, bias: float | None) -> Node:
    """A `linear` node, checked."""
    checked_name(name)
    if not values:
        raise CellError(f"p.linear({name!r}, ...) needs values to read, such as x and h.")
    if size is not None and not (isinstance(size, Integral) and 0 < size <= MAX_SIZE):
        raise CellError(f"size must be a whole number from 1 to {MAX_SIZE:,}, but got {size!r}.")
    start = None if bias is None else finite(bias, "bias")
    return Node("linear", *values, detail=Linear(name, size and int(size), start))


def vector(name: str, *bounds: float) -> Node:
    """A `vector` node, checked."""
    if len(bounds) != 2 or finite(bounds[0], "init") > finite(bounds[1], "init"):
        raise CellError(f"init must be a number or a (low, high) range, but got {bounds!r}.")
    return Node("vector", detail=Vector(checked_name(name), *map(float, bounds)))


def checked_name(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier()):
        got = repr(name) if isinstance(name, str) else f"a {type(name).__name__}"
        raise CellError(f"Expected a name of letters, digits and underscores, but got {got}.")
    return name


def finite(number: object, role: str) -> float:
    if isinstance(number, bool) or not (isinstance(number, Real) and math.isfinite(number)):
        raise CellError(f"{role} must start at a finite number, but got {number!r}.")
    return float(lift(number).detail)
