"""What is known of a network's values before it runs."""

from typing import Literal, NamedTuple

from greycells.graph.node import CellError

MAX_WIDTH = 2**24

# numbers: in the backend's precision
# raw:     float64 in the user's units, where NaN is a missing value; only inputs and outputs
# tokens:  one id, which is less than the width
# bags:    weighted ids, each less than the width
# steps:   nothing but the steps of an axis
Kind = Literal["numbers", "raw", "tokens", "bags", "steps"]


class Axis(NamedTuple):
    """What a value has a row for. Values on one axis of time have the same steps."""

    name: str
    steps: int | None = None  # where every sequence has so many

    @property
    def is_time(self) -> bool:
        return self.name not in ("sequence", "shared")

    def __str__(self) -> str:
        return {SEQUENCE: "each sequence", SHARED: "all"}.get(self, f"each step of {self.name}")


SEQUENCE = Axis("sequence")  # one row for each sequence
SHARED = Axis("shared")  # one row for the whole batch


class Type(NamedTuple):
    width: int
    axis: Axis
    kind: Kind = "numbers"


class State(NamedTuple):
    """A (depth, batch, width) array that an operation carries from one call to the next."""

    name: str
    depth: int
    width: int
    start: float = 0.0
    matrices: tuple[int, ...] = ()  # (heads, rows, columns), if that is what the width holds

    def shape(self, batch: int) -> tuple[int, ...]:
        """As users see it."""
        return self.depth, batch, *(self.matrices or [self.width])


def require_kind(user: str, kind: Kind, *types: Type) -> None:
    for found in types:
        if found.kind != kind:
            fix = " Pass them through p.embedding first." if found.kind == "tokens" else ""
            raise CellError(f"{user} reads {kind}, but got {found.kind}.{fix}")


def require_steps(user: str, found: Type, kind: Kind = "numbers") -> None:
    require_kind(user, kind, found)
    if not found.axis.is_time:
        raise CellError(
            f"{user} needs a value for each step, but got one for {found.axis}. Use it before pool."
        )


def common_axis(*types: Type) -> Axis:
    """The axis on which these values can meet: one for a sequence serves each of its steps."""
    axes = dict.fromkeys(found.axis for found in types)
    times = [axis for axis in axes if axis.is_time]
    if len(times) > 1:
        raise CellError(
            f"A value for {times[0]} meets one for {times[1]}. Give both the same stride, or "
            "pool one of them."
        )
    return times[0] if times else SEQUENCE if SEQUENCE in axes else SHARED
