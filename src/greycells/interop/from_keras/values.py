"""A Keras tensor, as a value of the network that is being built."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from greycells.errors import InputError
from greycells.graph.node import Node
from greycells.interop.layers import Layers
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.history import check_history
from greycells.networks.language import concat


@dataclass(frozen=True)
class Value:
    """Its shape is (batch, length, features) if it `has_time`, and else (batch, features).

    node:      its values; if it has time but the node has not, every step is the same
    mask:      1 at the steps that count and 0 at the others
    exclusive: whether just one layer reads it
    """

    node: Node
    has_time: bool
    length: int | None = None
    mask: Node | None = None
    exclusive: bool = True

    def with_node(self, node: Node) -> "Value":
        """Other features at the same steps."""
        return replace(self, node=node)

    def steps(self, layers: Layers) -> Node:
        """The node, with a row for each step."""
        if not self.has_time:
            raise InputError("It needs (batch, time, features), but gets (batch, features).")
        if layers.p.type(self.node).axis.is_time:
            return self.node
        assert self.length
        check_history(self.length, layers.p.width(self.node))
        return applied(ops.Unflatten(self.length), concat(*[self.node] * self.length))

    def require_last_axis(self, axis: Any) -> None:
        if (axis if isinstance(axis, list) else [axis]) not in ([-1], [1 + self.has_time]):
            raise InputError(f"axis={axis!r:.40} is not supported: only the last one is.")


Apply = Callable[..., Value | list[Value]]  # from `Layers` and a layer's inputs to its outputs
