"""What a model tells the exporters: its network, and what its inputs and outputs mean."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from greycells.networks.executor import Executor

if TYPE_CHECKING:
    from greycells.exports.onnx.writer import Writer


@dataclass(frozen=True)
class Exportable:
    """Only the first two fields are needed. Axes are given by their names.

    metadata:     plain data, for whoever prepares the inputs and reads the outputs
    importable:   whether the file describes its network, so that it can be imported again
    carried:      the axes along which one call may go on from another, whose layers' states are
                  inputs and outputs; by default all, if the network is causal
    every_state:  whether the other states are inputs and outputs too, as in a `Network`'s call
    aliases:      what to call a layer in the names of its states
    unpadded:     the axes that take no lengths
    raw_dtype:    of outputs in the user's units; in float32, targets near 1e9 would be all alike
    onnx_outputs: writes an ONNX graph's outputs, where they are not just the network's
    name:         of the model's class, for messages
    stream:       the model's own, whose outputs the formats that run a step at a time give
    """

    kind: str
    executor: Executor
    metadata: Mapping[str, Any] = field(default_factory=dict)
    importable: bool = False
    carried: Collection[str] | None = None
    every_state: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)
    unpadded: Collection[str] = ()
    raw_dtype: type[np.floating] = np.float64
    onnx_outputs: Callable[[Writer], None] | None = None
    name: str = "Network"
    stream: Callable[[], Any] | None = None

    def carries(self, axis: str) -> bool:
        if self.carried is None:
            return self.every_state or not self.executor.graph.looks_ahead()
        return axis in self.carried

    @property
    def why_stateless(self) -> str | None:
        """Why it cannot be called on a sequence in pieces, in words; None if it can."""
        if self.carried is not None:
            return None if self.carried else "each call answers from its own inputs alone"
        if not self.executor.plan().states:
            return "none of its layers remembers earlier steps"
        return self.executor.graph.looks_ahead()
