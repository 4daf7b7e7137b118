"""Checks on the numbers that users give as settings."""

import math
from contextlib import suppress
from numbers import Integral, Real

from greycells.errors import InputError


def whole_number(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, but got {value!r}.")
    return int(value)


def number(name: str, value: object, *, zero: bool = False, below: float = math.inf) -> float:
    """A finite number above zero, or from zero on if that is allowed."""
    real = math.nan
    if isinstance(value, Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            real = float(value)
    if not (0 < real < below or (zero and real == 0)):
        span = "at least 0" if zero else "above 0"
        if below < math.inf:
            span += f" and below {below:g}"
        raise InputError(f"{name} must be a number {span}, but got {value!r}.")
    return real


def rate(name: str, value: object) -> float:
    """A probability short of certainty."""
    return number(name, value, zero=True, below=1)


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, but got {value!r}.")
    return str(value)
