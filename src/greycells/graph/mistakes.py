"""Report a mistake in a user's cell or network in plain words, at the line that made it."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from linecache import getline
from typing import ParamSpec, TypeVar

from greycells.errors import InputError
from greycells.graph.node import FUNCTIONS, CellError, Node

P = ParamSpec("P")
T = TypeVar("T")

_WHAT_A_VALUE_IS = (
    "It is one step's features, with no batch or time axis. It has + - * / ** @, comparisons, "
    f"a[start:stop] and a.sum(), and greycells has the functions {FUNCTIONS}. In a network, "
    "p.width(a) is its number of features, and pool(a, 'mean') is its mean over time."
)


def located(message: str, origin: tuple[str, int]) -> CellError:
    """An error that quotes the line at fault."""
    file, line = origin
    source = getline(file, line).strip()
    error = CellError(f"{file}, line {line}: {message}" + (f"\n    {source}" if source else ""))
    error.is_located = True
    return error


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
        raise located(_explained(error), lines[-1]) from error


def _explained(error: Exception) -> str:
    match error:
        case InputError():
            return str(error)
        case AttributeError(obj=Node()):
            return f"A value has no .{error.name}. {_WHAT_A_VALUE_IS}"
        case AttributeError(obj=object(OFFERS=str(offers))):
            return f"There is no p.{error.name} here. {offers}"
        case TypeError() if "'Node'" in str(error):
            return f"A value cannot be used in this way. {_WHAT_A_VALUE_IS}"
    return f"{type(error).__name__}: {error}"


def shows_usage(method: Callable[P, T]) -> Callable[P, T]:
    """For a method of `p`: arguments that do not fit it are refused with those that it takes."""

    @wraps(method)
    def checked(*args: P.args, **options: P.kwargs) -> T:
        try:
            return method(*args, **options)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # it came from inside
                raise
            _, *taken = inspect.signature(method).parameters.values()
            usage = inspect.Signature([each.replace(annotation=each.empty) for each in taken])
            problem = str(error).removeprefix(f"{method.__qualname__}() ")
            name = f"p.{method.__name__}"
            raise CellError(f"{name} {problem}. It is called as {name}{usage}.") from None

    return checked


def name_used_twice(name: str) -> str:
    return (
        f"The name {name!r} is used twice. Give each its own name, or keep the first result in a "
        "variable and use that again."
    )
