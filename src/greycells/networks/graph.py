"""A network's graph: typed, serialisable, and checked as it is made, whoever wrote it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar

from msgspec import Meta, field

from greycells.forking import cached_property
from greycells.graph.node import CellError
from greycells.networks.operations import Input, Operation, Stored, Tail, Unflatten
from greycells.networks.operations.base import Name
from greycells.networks.types import MAX_WIDTH, SHARED, State, Type
from greycells.storage.structs import Count, Struct, require

MAX_OPERATIONS = 4_096

Kind = TypeVar("Kind", bound=Operation)


class Vertex(Struct, frozen=True):
    """An operation on earlier vertices' values. A value's number is its vertex's place."""

    operation: Stored
    args: tuple[Count, ...] = ()


class Graph(Struct, frozen=True, eq=False, dict=True):
    """`names` has the inputs, the layers' results and whatever else was given a name."""

    vertices: Annotated[tuple[Vertex, ...], Meta(max_length=MAX_OPERATIONS)]
    outputs: Annotated[tuple[Count, ...], Meta(min_length=1)]
    names: dict[Name, Count]
    shown: dict[Name, Count] = field(default_factory=dict)  # in a trace, beside the cells' gates

    def __post_init__(self) -> None:
        results = *self.outputs, *self.shown.values()
        require(max((*results, *self.names.values())) < len(self.types), "A value is missing.")
        require(set(self.names.values()) >= set(self.inputs), "An input has no name.")
        layers = [v.operation.name for v in self.vertices if hasattr(v.operation, "name")]
        require(len(set(layers)) == len(layers), "Two layers have one name.")
        for found in (self.types[value] for value in results):
            if found.kind not in ("numbers", "raw") or found.axis == SHARED:
                raise CellError("A network returns numbers that depend on its input.")

    @cached_property
    def types(self) -> list[Type]:
        types: list[Type] = []
        axes = set()
        for vertex in self.vertices:
            require(all(arg < len(types) for arg in vertex.args), "A value is read too early.")
            args = [types[arg] for arg in vertex.args]
            types.append(found := result_type(vertex.operation, args))
            # One axis is one set of lengths, so only one operation may decide them, but for
            # those that fix the number of steps.
            is_new = args and found.axis.is_time and all(x.axis != found.axis for x in args)
            is_clash = (
                is_new and found.axis in axes and not isinstance(vertex.operation, Tail | Unflatten)
            )
            require(not is_clash, f"{found.axis.name} is made twice.")
            axes.add(found.axis)
        return types

    @cached_property
    def inputs(self) -> list[int]:
        return [value for value, _ in self.all(Input)]

    def all(self, kind: type[Kind], among: Iterable[int] | None = None) -> list[tuple[int, Kind]]:
        """The operations of one kind, with their values."""
        values = range(len(self.vertices)) if among is None else among
        operations = ((value, self.vertices[value].operation) for value in values)
        return [(value, each) for value, each in operations if isinstance(each, kind)]

    def value(self, name: str | int) -> int:
        """A named value's number. A number stands for itself."""
        if isinstance(name, str) and name not in self.names:
            raise CellError(f"The network has no value named {name!r}.")
        return self.names[name] if isinstance(name, str) else name

    def type_of(self, name: str | int) -> Type:
        return self.types[self.value(name)]

    def name_of(self, value: int) -> str | None:
        return next((name for name, own in self.names.items() if own == value), None)

    def argument_types(self, value: int) -> list[Type]:
        return [self.types[arg] for arg in self.vertices[value].args]

    def needed(self, wanted: Iterable[int], given: Iterable[int] = ()) -> list[int]:
        """The values to compute, in order, to get from the given ones to those wanted."""
        pending, known, found = set(wanted), set(given), []
        for value in range(max(pending), -1, -1):
            if value in pending and value not in known:
                found.append(value)
                pending.update(self.vertices[value].args)
        return found[::-1]

    def states_of(self, value: int) -> list[State]:
        return list(self.vertices[value].operation.states(*self.argument_types(value)))

    def looks_ahead(self, among: Iterable[int] | None = None) -> str | None:
        """Why the network is not causal, in words; None if it is."""
        values = self.needed(self.outputs) if among is None else among
        reasons = (self.vertices[v].operation.looks_ahead(*self.argument_types(v)) for v in values)
        return next(filter(None, reasons), None)

    def __iter__(self) -> Iterator[tuple[int, Operation, tuple[int, ...]]]:
        """Each value, with its operation and its arguments."""
        return ((value, v.operation, v.args) for value, v in enumerate(self.vertices))


def result_type(operation: Any, args: list[Type]) -> Type:
    try:
        found: Type = operation.type(*args)
    except TypeError:
        raise CellError(f"{type(operation).__name__} cannot read {len(args)} value(s).") from None
    if not 0 < found.width <= MAX_WIDTH:
        raise CellError(f"A value is {found.width:,} wide, and the limit is {MAX_WIDTH:,}.")
    return found
