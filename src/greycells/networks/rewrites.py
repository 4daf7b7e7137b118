"""Faster ways to compute the same values, which hold where nobody asks for what they skip."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from greycells.networks.operations import Embedding, Linear, Operation, Recurrence
from greycells.networks.operations.embedding import MOST_IN_TABLE, WholeTable
from greycells.networks.operations.losses import CrossEntropy, LinearCrossEntropy
from greycells.networks.types import Type


class Call(NamedTuple):
    """A vertex, ready to run."""

    operation: Operation
    weights: Any
    args: tuple[int, ...]


def rewrite(calls: dict[int, Call], types: list[Type], wanted: Collection[int]) -> None:
    """Change the calls, which are by their values, in place."""
    uses = Counter([*wanted, *(arg for call in calls.values() for arg in call.args)])
    for value, call in list(calls.items()):
        first = call.args[0] if call.args else -1
        if uses[first] != 1 or first not in calls:
            continue
        before = calls[first]
        match before.operation, call.operation:
            case Embedding(tokens=tokens, trainable=True), Recurrence() if tokens <= MOST_IN_TABLE:
                if types[before.args[0]].kind == "tokens":
                    calls[first] = before._replace(operation=WholeTable())
            case Linear(bias=float()), CrossEntropy(smoothing=smoothing):
                calls[value] = Call(
                    LinearCrossEntropy(smoothing), before.weights, (*before.args, call.args[1])
                )
                del calls[first]
