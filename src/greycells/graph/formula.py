"""Elementwise arithmetic on whole arrays, written in the same language as cells."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from greycells.graph.node import Node, lift, outline


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """New values for the first arguments. A load's detail is an argument's place."""

    results: tuple[Node, ...]
    numbers: tuple[bool, ...]  # for each argument, whether it is one number and not an array

    def __repr__(self) -> str:
        return f"Formula({outline(self.results)}, {self.numbers})"


def formula(function: Callable[..., Node | tuple[Node | float, ...]]) -> Formula:
    """Trace a function whose results replace its first arguments, in place.

    The arguments are arrays of one shape, and then, keyword-only, numbers.
    """
    arguments = inspect.signature(function).parameters.values()
    result = function(**{a.name: Node("load", detail=i) for i, a in enumerate(arguments)})
    results = result if isinstance(result, tuple) else (result,)
    return Formula(tuple(map(lift, results)), tuple(a.kind is a.KEYWORD_ONLY for a in arguments))
