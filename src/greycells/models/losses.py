"""The losses that `Network.fit` knows by name, and how any loss joins a network's graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from greycells.checks import one_of
from greycells.errors import InputError
from greycells.graph.mistakes import at_the_users_line, located
from greycells.graph.node import CellError, Node, in_user_code, lift, ordered
from greycells.graph.operations import ELEMENTWISE, softplus
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters
from greycells.networks.operations.ctc import Ctc
from greycells.networks.operations.elementwise import Term
from greycells.networks.operations.losses import CrossEntropy, MeanLoss
from greycells.networks.tracing import extended
from greycells.networks.types import SHARED

Function = Callable[[Any, Any], Any]
LossLike = str | Function | Sequence[str | Function]

# numbers:       one for each of the output's features
# probabilities: the same, from 0 to 1
# classes:       one id for each of the output's rows
# labels:        a list of ids for each sequence
# anything:      numbers of any width, for a user's function
Targets = Literal["numbers", "probabilities", "classes", "labels", "anything"]


def mse(outputs: Node, y: Node) -> Node:
    return (outputs - y) ** 2


def mae(outputs: Node, y: Node) -> Node:
    return abs(outputs - y)


def cross_entropy(logits: Node, y: Node) -> Node:
    return applied(CrossEntropy(), logits, y)


def binary_cross_entropy(logits: Node, y: Node) -> Node:
    return y * softplus(-logits) + (1 - y) * softplus(logits)


def ctc(logits: Node, y: Node) -> Node:
    return applied(Ctc(), logits, y)


NAMED: dict[Function, Targets] = {
    mse: "numbers",
    mae: "numbers",
    cross_entropy: "classes",
    binary_cross_entropy: "probabilities",
    ctc: "labels",
}


class Loss(NamedTuple):
    """A function, and the value of the graph that it reads."""

    function: Function
    value: int

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def targets(self) -> Targets:
        return NAMED.get(self.function, "anything")


def find_losses(graph: Graph, wanted: LossLike) -> list[Loss]:
    """One for each output."""
    count = len(graph.outputs)
    each = wanted if isinstance(wanted, tuple | list) else [wanted] * count
    if len(each) != count:
        raise InputError(
            f"loss has {len(each)} parts, but the network has {count} output(s). "
            "Give one loss for all, or one for each."
        )
    if any(graph.types[value].kind == "raw" for value in graph.outputs):
        raise InputError(
            "This network rescales its outputs for a task. Train that task further, with init=."
        )
    named = {function.__name__: function for function in NAMED}
    functions = [f if callable(f) else named[one_of("loss", f, tuple(named))] for f in each]
    return [
        Loss(function, _logits(graph, value, NAMED.get(function)))
        for function, value in zip(functions, graph.outputs, strict=True)
    ]


def _logits(graph: Graph, value: int, targets: Targets | None) -> int:
    """A network that ends by making probabilities, as imported ones do, has its logits before."""
    vertex = graph.vertices[value]
    match vertex.operation, targets:
        case ops.Softmax(), "classes" | "labels":
            return vertex.args[0]
        case ops.Elementwise(terms=(Term("argument"), Term("sigmoid"))), "probabilities":
            return vertex.args[0]
    return value


def with_losses(
    executor: Executor, losses: Sequence[Loss], targets: dict[str, ops.Input], together: bool
) -> Executor:
    """The same weights in a graph that also reads the targets, and whose outputs are the losses.

    A function that is to take the outputs `together` gets them, and the targets, as tuples. If it
    cannot take tuples, it gets each output in turn.
    """
    count = len(losses)

    def joint(p: NetworkParameters, *values: Node) -> list[Node]:
        y = values[count:]
        return _means(p, losses[0].function, values[:count], y if len(y) > 1 else y[0])

    def separate(p: NetworkParameters, *values: Node) -> list[Node]:
        pairs = zip(losses, values[:count], values[count:], strict=True)
        return [mean for loss, x, y in pairs for mean in _means(p, loss.function, x, y)]

    values, mistakes = [loss.value for loss in losses], []
    for function in [joint] * together + [separate] * (len(targets) == count):
        try:
            graph = extended(executor.graph, function, values, targets)
        except CellError as mistake:
            mistakes.append(mistake)
            continue
        if {*values}.isdisjoint(graph.needed(graph.outputs)):
            raise InputError("The loss does not read the outputs, so nothing can be learned.")
        return executor.extended(function, values, targets)
    raise mistakes[0]


def _means(p: NetworkParameters, function: Function, outputs: Any, y: Any) -> list[Node]:
    with at_the_users_line(function if inspect.isfunction(function) else None):
        with in_user_code():
            result = function(outputs, y)
        if result is None:
            raise CellError("The loss returns nothing. Return the values to average.")
        terms = list(map(lift, result if isinstance(result, tuple | list) else [result]))
        if any(p.type(term).axis == SHARED for term in terms):
            raise CellError("The loss returns a constant. Compute it from the outputs.")
        if function not in NAMED and isinstance(outputs, Node):
            _refuse_broadcast(p, terms, outputs, y)
        is_whole = function in (cross_entropy, ctc)  # which begin the backward pass themselves
        means = terms if is_whole else [applied(MeanLoss(), term) for term in terms]
        for mean in means:
            p.type(mean)  # so that a mistake is found while its function is known
        return means


def _refuse_broadcast(p: NetworkParameters, terms: list[Node], outputs: Node, y: Node) -> None:
    """One number combines with any width, which between these two is mostly a wrong shape of y."""
    for node in ordered(terms) if p.width(outputs) != p.width(y) else ():
        if node.op in ELEMENTWISE and {outputs, y} <= {*node.args}:
            raise located(
                f"The outputs are {p.width(outputs)} wide, but y is {p.width(y)}. Give y the "
                "outputs' shape, or make the widths equal with concat or a slice.",
                node.origin,
            )
