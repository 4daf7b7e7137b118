"""The interface that every operation implements."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from msgspec import Meta
from msgspec.structs import replace

from greycells.graph.cell import Init
from greycells.graph.inits import not_saved
from greycells.layers.parameters import Initialiser, Parameters, given, uniform
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import State, Type
from greycells.storage.structs import Struct

Name = Annotated[str, Meta(max_length=200, pattern=r"^[\w.]*\Z")]
Start = Annotated[float, Meta(ge=-3e38, le=3e38)]  # a weight's first value


class Operation(Struct, frozen=True, eq=False, dict=True, tag_field="op", tag=True):
    """Its fields are all that a model file holds of it. `type` must refuse whatever is unsafe.

    `forward` gets what `declare` returned, the arguments, and then the initial state if one is
    given. It leaves the final state with its result. It works through the backend alone, so that
    a training step can be recorded and replayed; an operation that must read values on the host
    is not `recordable`.
    """

    recordable: ClassVar[bool] = True

    def type(self, *args: Any) -> Type:
        """Of the result, from the arguments' types."""
        raise NotImplementedError

    def declare(self, parameters: Parameters, *args: Any) -> Any:
        """The weights, from the arguments' types."""
        return None

    def states(self, *args: Any) -> Sequence[State]:
        return ()

    def looks_ahead(self, *args: Any) -> str | None:
        """Why a step's result depends on later steps, in words; None if it is causal."""
        return None

    def forward(self, tape: Tape, weights: Any, *args: Any) -> Tensor:
        raise NotImplementedError


class Initialised(Operation, frozen=True, kw_only=True):
    """Its weights may start from arrays or functions, of which a file holds only the names."""

    inits: tuple[Name, ...] = ()
    trainable: bool = True

    def starting_from(self, inits: Mapping[str, Init]) -> Self:
        operation = replace(self, inits=tuple(inits))
        vars(operation)["given"] = dict(inits)
        return operation

    def piece(self, name: str, low: float, high: float) -> dict[str, Initialiser]:
        """A weight to declare, which starts within this range unless it has an init."""
        if name not in self.inits:
            return {name: uniform(low, high)}
        return {name: given(name, vars(self).get("given", {}).get(name, not_saved))}


def dotted(name: str, part: str) -> str:
    """A layer without a name has the keys of a bare `Recurrent`."""
    return f"{name}.{part}" if name else part
