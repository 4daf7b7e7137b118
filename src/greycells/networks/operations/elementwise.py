"""Arithmetic in a cell's language, fused into one kernel forward and one backward."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import add
from typing import Annotated, NamedTuple, Self

import numpy as np
from msgspec import Meta

from greycells.backends.arrays import contiguous
from greycells.backends.protocol import Array, Backend
from greycells.graph.cell import MAX_ARGUMENTS, MAX_NODES
from greycells.graph.formula import Formula
from greycells.graph.node import CellError, Node, lift, ordered, substitute
from greycells.graph.operations import ELEMENTWISE
from greycells.layers.parameters import Parameter, Parameters
from greycells.networks.operations.base import Initialised, Name, Operation, Start
from greycells.networks.tape import SHARED_ROW, Tape, Tensor
from greycells.networks.types import SHARED, Type, common_axis, require_kind
from greycells.storage.structs import Count, Size, Struct, require, require_array


class Vector(Initialised, frozen=True):
    """A learned vector, which starts between `low` and `high`."""

    name: Name
    size: Size
    low: Start = 0.0
    high: Start = 0.0

    def type(self) -> Type:
        return Type(self.size, SHARED)

    def declare(self, parameters: Parameters) -> tuple[Parameters, Parameter]:
        pieces = self.piece(self.name, self.low, self.high)
        return parameters, parameters.vector(pieces, self.size, trainable=self.trainable)

    def forward(self, tape: Tape, weights: tuple[Parameters, Parameter]) -> Tensor:
        parameters, vector = weights

        def backward(gradient: Array) -> None:
            if tape.gradients is not None and self.trainable:
                tape.backend.add_rows(vector.of(tape.gradients), gradient)

        return tape.record(vector.of(parameters.values), SHARED_ROW, backward)


class Constant(Operation, frozen=True):
    """A vector that is not learned."""

    values: np.ndarray

    def type(self) -> Type:
        require_array("values", self.values, np.float32, None)
        return Type(len(self.values), SHARED)

    def declare(self, parameters: Parameters) -> Array:
        backend = parameters.backend
        return backend.asarray(np.array(self.values, backend.dtype, ndmin=2))

    def forward(self, tape: Tape, row: Array) -> Tensor:
        return Tensor(row)


class Term(Struct, frozen=True, omit_defaults=True):
    """An "argument" by its number, a "constant", or an operation on earlier terms."""

    op: str
    args: tuple[Count, ...] = ()
    value: float = 0.0


def argument(place: int) -> Node:
    return Node("load", detail=place)


class Elementwise(Operation, frozen=True):
    """The last term is the result. The arguments are equally wide; some may be shared."""

    terms: Annotated[tuple[Term, ...], Meta(min_length=1, max_length=MAX_NODES)]
    label: Annotated[str, Meta(max_length=100)] = ""  # what to call it, such as "elu(1)"

    @classmethod
    def of(cls, result: Node, arguments: Sequence[Node], label: str = "") -> Self:
        """The arithmetic that leads from the arguments to the result."""
        places = {node: place for place, node in enumerate(arguments)}
        index: dict[Node, int] = {}
        terms: list[Term] = []
        for node in ordered([result], stop=places.__contains__):
            index[node] = len(terms)
            if node in places:
                terms.append(Term("argument", (places[node],)))
            elif node.op == "constant":
                terms.append(Term("constant", value=node.detail))
            else:
                terms.append(Term(node.op, tuple(index[arg] for arg in node.args)))
        return cls(tuple(terms), label)

    def expression(self, arguments: Sequence[Node]) -> Node:
        """The inverse of `of`."""
        nodes: list[Node] = []
        for term in self.terms:
            match term.op, term.args:
                case "argument", (place,) if place < len(arguments):
                    nodes.append(arguments[place])
                case "constant", ():
                    nodes.append(lift(term.value))
                case op, args if op in ELEMENTWISE and len(args) == ELEMENTWISE[op].arity:
                    require(max(args) < len(nodes), "A term reads a later one.")
                    nodes.append(Node(op, *(nodes[arg] for arg in args)))
                case _:
                    raise CellError(f"There is no operation {term.op!r:.40} of these arguments.")
        return nodes[-1]

    def type(self, first: Type, *others: Type) -> Type:
        args = first, *others
        require_kind("Arithmetic", "numbers", *args)
        if len(args) > MAX_ARGUMENTS or len(self.terms) > MAX_NODES:
            raise CellError(
                f"One expression may have {MAX_NODES:,} operations on {MAX_ARGUMENTS} values, but "
                f"this has {len(self.terms):,} on {len(args)}. Use fewer, wider values."
            )
        axis = common_axis(*args)
        fits = all(x.width == first.width and x.axis in (axis, SHARED) for x in args)
        require(fits, "Arithmetic got values of unlike shapes.")
        self.expression(list(map(argument, range(len(args)))))
        return Type(first.width, axis)

    def declare(self, parameters: Parameters, *args: Type) -> list[bool]:
        """Which arguments are one row that serves all the result's."""
        return [x.axis != common_axis(*args) for x in args]

    def forward(self, tape: Tape, is_shared: list[bool], *args: Tensor) -> Tensor:
        backend, like = tape.backend, args[is_shared.index(False)]
        shape = like.value.shape
        values = [
            np.broadcast_to(x.value, shape) if shared else x.value
            for x, shared in zip(args, is_shared, strict=True)
        ]
        (result,) = _applied(backend, _forward(self.terms, len(args)), values)

        def backward(gradient: Array) -> None:
            rule = backward_rule(self.terms, tuple(x.needs_gradient for x in args))
            found = _applied(backend, rule.formula, [gradient, result, *values])
            shares = dict.fromkeys(rule.unchanged, gradient)
            shares.update(zip(rule.computed, found, strict=True))
            for place, share in shares.items():
                if is_shared[place]:
                    backend.add_rows(tape.gradient_of(args[place]), share)
                else:
                    tape.send(args[place], share, borrowed=share is gradient)

        return tape.record(result, like.steps, backward)


def _applied(backend: Backend, formula: Formula, values: list[Array]) -> list[Array]:
    results = [backend.empty(*values[0].shape) for _ in formula.results]
    arrays = results + values
    if results and values[0].shape[1] < 16:  # too narrow to fill a vector, so one long row
        arrays = [contiguous(backend, array).reshape(-1) for array in arrays]
    if results:
        backend.apply(formula, *arrays)
    return results


def _formula(results: Sequence[Node], arguments: int) -> Formula:
    """The results get arrays of their own, which come before the arguments."""
    moved = {argument(place): argument(len(results) + place) for place in range(arguments)}
    return Formula(tuple(substitute(results, moved)), (False,) * (len(results) + arguments))


@lru_cache(maxsize=1024)
def _forward(terms: tuple[Term, ...], count: int) -> Formula:
    return _formula([Elementwise(terms).expression(list(map(argument, range(count))))], count)


class BackwardRule(NamedTuple):
    formula: Formula  # of the result's gradient, the result, and the arguments
    computed: list[int]  # the arguments whose gradients it gives
    unchanged: list[int]  # those whose gradient is the result's


@lru_cache(maxsize=1024)
def backward_rule(terms: tuple[Term, ...], wanted: tuple[bool, ...]) -> BackwardRule:
    gradient, saved, *arguments = map(argument, range(2 + len(wanted)))
    result = Elementwise(terms).expression(arguments)
    shares: dict[Node, list[Node]] = defaultdict(list, {result: [gradient]})
    for node in reversed(ordered([result])):
        if node.op in ELEMENTWISE:
            parts = ELEMENTWISE[node.op].derivative(reduce(add, shares[node]), node, *node.args)
            for arg, part in zip(node.args, parts, strict=True):
                shares[arg].append(lift(part))
    totals = {
        place: reduce(add, shares[arg])
        for place, arg in enumerate(arguments)
        if wanted[place] and shares[arg]
    }
    computed = [place for place, total in totals.items() if total is not gradient]
    results = substitute((totals[place] for place in computed), {result: saved})
    unchanged = [place for place in totals if place not in computed]
    return BackwardRule(_formula(results, 2 + len(wanted)), computed, unchanged)
