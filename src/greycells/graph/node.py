"""The nodes that every graph is made of, and the ways to walk them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self
from weakref import WeakValueDictionary

from greycells.errors import InputError
from greycells.forking import lock_for_forks

_TRACING_FOLDERS = tuple(str(Path(__file__).parents[1] / name) for name in ("graph", "networks"))
_LARGEST_FLOAT32 = (2 - 2**-23) * 2.0**127
FUNCTIONS = (
    "sigmoid, tanh, relu, silu, gelu, softplus, exp, log, sqrt, sin, cos, maximum, minimum, where, "
    "concat, layer_norm and rms_norm"
)

# While a user's function runs, `==` is a mistake. At other times it compares graphs.
_IN_USER_CODE = ContextVar("_IN_USER_CODE", default=False)


@contextmanager
def in_user_code(is_users: bool = True) -> Iterator[None]:
    token = _IN_USER_CODE.set(is_users)
    try:
        yield
    finally:
        _IN_USER_CODE.reset(token)


def is_in_user_code() -> bool:
    return _IN_USER_CODE.get()


def outside_user_code() -> AbstractContextManager[None]:
    return in_user_code(False)


class CellError(InputError):
    """A mistake in the equations of a cell or a network."""

    is_located = False  # whether the message names its line


class Node:
    """One operation: `op` applied to the nodes `args`, with `detail` for whatever is not a node.

    Equal nodes are the same object. So common subexpressions merge by themselves, and comparing
    or hashing a node costs the same however large the graph beneath it.
    """

    __slots__ = ("__weakref__", "args", "detail", "op", "origin")
    op: str
    args: tuple[Node, ...]
    detail: Any
    origin: tuple[str, int]  # the file and line that last wrote it, for error messages

    _interned: ClassVar[WeakValueDictionary[object, Any]] = WeakValueDictionary()
    _lock: ClassVar = lock_for_forks()

    def __new__(cls, op: str, *args: Node | float, detail: Any = None) -> Self:
        nodes = tuple(map(lift, args))
        key = (op, tuple(map(id, nodes)), detail)
        with cls._lock:
            node: Self = cls._interned.setdefault(key, super().__new__(cls))
            node.op, node.args, node.detail, node.origin = op, nodes, detail, _caller()
        return node

    def __add__(self, other: Node | float) -> Node:
        return Node("add", self, other)

    def __radd__(self, other: float) -> Node:
        return Node("add", other, self)

    def __sub__(self, other: Node | float) -> Node:
        return Node("subtract", self, other)

    def __rsub__(self, other: float) -> Node:
        return Node("subtract", other, self)

    def __mul__(self, other: Node | float) -> Node:
        return Node("multiply", self, other)

    def __rmul__(self, other: float) -> Node:
        return Node("multiply", other, self)

    def __truediv__(self, other: Node | float) -> Node:
        return Node("divide", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return Node("divide", other, self)

    def __neg__(self) -> Node:
        return Node("subtract", 0.0, self)

    def __abs__(self) -> Node:
        return Node("abs", self)

    def __pow__(self, power: object) -> Node:
        match power:
            case Real() if power == 0.5:
                return Node("sqrt", self)
            case Real() if -16 <= power < 0:  # type: ignore[operator]
                return 1 / self**-power
            case Real() if power in range(1, 17):
                return self if power == 1 else self * self ** (power - 1)
        return self.__rpow__(power)

    def __rpow__(self, base: object) -> NoReturn:
        raise CellError(
            "** takes a value to a fixed power: 0.5, or a whole number up to 16. "
            "For any other a ** b, write exp(b * log(a))."
        )

    def __matmul__(self, other: Node) -> Node:
        return Node("matmul", self, other)

    def __rmatmul__(self, other: float) -> Node:
        return Node("matmul", other, self)

    def sum(self, axis: int | None = None) -> Node:
        """Of all the elements, as a value of size 1; or along one axis of a matrix."""
        if axis not in (None, 0, 1, -1):
            raise CellError(f"A sum's axis is 0 or 1, not {axis!r}. A value has no batch axis.")
        return Node("sum", self, detail=None if axis is None else int(axis))

    def __getitem__(self, index: slice | tuple[slice | None, ...] | None) -> Node:
        match index:
            case (slice() as part, None):
                return Node("column", self[part])
            case (None, slice() as part):
                return Node("row", self[part])
            case None:
                return Node("row", self)
            case slice(start=None, stop=None, step=None):
                return self
            case slice(start=None | Integral(), stop=None | Integral(), step=None):
                ends = index.start, index.stop
                return Node("slice", self, detail=tuple(end and int(end) for end in ends))
        raise CellError(
            "A value is one step's features, of which a[start:stop] takes a part. For one "
            "feature write a[i:i + 1], for a matrix a[:, None] * b[None, :], and for a network's "
            "last step pool(a, 'last')."
        )

    def __gt__(self, other: Node | float) -> Node:
        return Node("if_positive", self - other, 1.0, 0.0)

    def __le__(self, other: Node | float) -> Node:
        return Node("if_positive", self - other, 0.0, 1.0)

    def __lt__(self, other: Node | float) -> Node:
        return lift(other) > self

    def __ge__(self, other: Node | float) -> Node:
        return lift(other) <= self

    def _refuse_branch(self, *_: object) -> NoReturn:
        raise CellError(
            "Python cannot compare or branch on a value, which is not known until the model "
            "runs. Use where(a > b, c, d), maximum or minimum."
        )

    @classmethod
    def _refuse_conversion(cls, *_: object, **__: object) -> NoReturn:
        raise CellError(
            "A traced value is not an array or a number, so NumPy, PyTorch and math cannot work on "
            f"it, nor can a built model. Use the layers of p, and greycells' own {FUNCTIONS}."
        )

    def __iter__(self) -> NoReturn:
        raise CellError(
            "One value cannot be unpacked or looped over. Take its parts with a[start:stop]. "
            "p.recurrent returns only its outputs, and a cell takes each state as an argument of "
            "its own: (p, x, h, c)."
        )

    def __repr__(self) -> str:
        return f"<traced value: {self.op}>"

    __bool__ = _refuse_branch
    __array__ = __float__ = __array_function__ = __torch_function__ = _refuse_conversion
    __array_priority__ = 1  # so that a NumPy scalar on the left defers to our arithmetic

    def __eq__(self, other: object) -> bool:
        return self._refuse_branch() if _IN_USER_CODE.get() else self is other

    __hash__ = object.__hash__


def lift(value: object) -> Node:
    """The value itself if it is a node, and a constant if it is a number."""
    if isinstance(value, Node):
        return value
    if isinstance(value, Real):
        if math.isnan(value):
            raise CellError("A constant is NaN, which would spread to every result. Use a number.")
        if _LARGEST_FLOAT32 < abs(float(value)) < math.inf:
            raise CellError(f"{value} is too large for float32. Use a number within 3.4e38.")
        return Node("constant", detail=float(value) + 0.0)  # -0.0 would overwrite the node of 0.0
    fix = (
        "Pass several values one by one, as in concat(a, b), and return them as a tuple."
        if isinstance(value, list | tuple | dict)
        else "Learned arrays come from p.linear and p.vector; for fixed ones, give those "
        "init=array and trainable=False."
    )
    raise CellError(f"Expected a traced value or a number, but got a {type(value).__name__}. {fix}")


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """Every node beneath the roots, arguments first, but none inside those where `stop` holds."""
    done: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, opened = pending.pop()
        if node in done:
            continue
        if opened or stop(node):
            done[node] = None
        else:
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return list(done)


def substitute(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The roots again, with each of the given nodes replaced."""
    roots = list(roots)
    new = dict(replacements)
    for node in ordered(roots, stop=replacements.__contains__):
        if node not in new:
            new[node] = rebuilt(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]


def rebuilt(node: Node, args: Iterable[Node]) -> Node:
    """The same operation on other arguments."""
    args = tuple(args)
    return node if args == node.args else Node(node.op, *args, detail=node.detail)


def outline(roots: Iterable[Node]) -> str:
    """Text that says all there is to say about a graph, and is the same in every process."""
    roots = list(roots)
    place = {node: index for index, node in enumerate(ordered(roots))}
    nodes = [(node.op, node.detail, [place[arg] for arg in node.args]) for node in place]
    return repr((nodes, [place[root] for root in roots]))


def _caller() -> tuple[str, int]:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_TRACING_FOLDERS):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
