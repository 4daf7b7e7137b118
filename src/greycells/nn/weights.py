"""Recurrent stacks that own no weights: each call binds a module's tensors to them.

They cache nothing that is derived from the weights, because a change made through `.data` leaves no
trace by which to notice it.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from greycells.backends.arrays import add, copied, copy, zeros
from greycells.backends.protocol import Array, Backend
from greycells.exports.blocks import Order
from greycells.graph.cell import INPUT, Cell
from greycells.graph.program import Matrix
from greycells.layers.direction import Direction
from greycells.layers.parameters import Parameter, Parameters
from greycells.layers.stack import Stack


class Sizes(NamedTuple):
    input_size: int
    hidden_size: int
    layers: int
    bidirectional: bool
    heads: int = 1


def weight_of(module: Any, name: str) -> Any:
    """`attrgetter(name)(module)`, which would take a microsecond for each part of the name."""
    for part in name.split("."):
        own = module._modules if part in module._modules else module._parameters
        module = own[part] if part in own else getattr(module, part)
    return module


class _BoundParameters(threading.local, Parameters):
    """Each thread binds its own values."""

    def __init__(self, backend: Backend) -> None:
        Parameters.__init__(self, backend)

    def bind(self, values: Any, derived: dict[Hashable, Any]) -> None:
        self.values, self._derived = values, derived


class ModuleStack(ABC):
    """A `Stack`, and the conversions between its weights and those of a PyTorch module."""

    shapes: dict[str, tuple[int, ...]]  # of the module's weights, in its order

    def __init__(self, backend: Backend, cell: Cell, sizes: Sizes) -> None:
        self.backend, self.parameters = backend, _BoundParameters(backend)
        self.stack = Stack(self.parameters, cell, *sizes[:-1], heads=sizes.heads)
        first, shapes = self.stack.layers[0][0].name, self.stack.trace_shapes
        self.state_shapes = [shapes[f"{first}.{state.name}"] for state in cell.states]

    @contextmanager
    def bound(self, values: Any, derived: dict[Hashable, Any]) -> Iterator[Stack]:
        """The stack, with these values. What it derives from them is kept in `derived`."""
        self.parameters.bind(values, derived)
        try:
            yield self.stack
        finally:
            self.parameters.bind(None, {})

    @abstractmethod
    def values(self, weights: Sequence[Array]) -> Any:
        """The module's weights as the stack reads them."""

    @abstractmethod
    def zeros(self) -> Any:
        """Gradients for the stack to add to."""

    @abstractmethod
    def gradients(self, gradients: Any) -> list[Array]:
        """The same gradients as a list, in the shapes and the order of the module's weights."""


class NamedStack(ModuleStack):
    """Weights under the names that a layer's state dict has, gathered into its flat buffer."""

    def __init__(self, backend: Backend, cell: Cell, sizes: Sizes) -> None:
        super().__init__(backend, cell, sizes)
        # Kept here, because `parameters` is empty on every other thread.
        self.declared, self.size = self.parameters.declared, self.parameters.size
        self.shapes = {name: tuple(view.shape) for name, view in self._named(self.zeros()).items()}

    def _named(self, flat: Array) -> dict[str, Array]:
        return {name: view for p in self.declared for name, view in p.named(flat).items()}

    def values(self, weights: Sequence[Array]) -> Array:
        flat = self.backend.empty(self.size)
        for view, weight in zip(self._named(flat).values(), weights, strict=True):
            view[...] = weight
        return flat

    def zeros(self) -> Array:
        return zeros(self.backend, self.size)

    def gradients(self, gradients: Array) -> list[Array]:
        return list(self._named(gradients).values())


@dataclass(frozen=True, eq=False)
class _Rows(Parameter):
    """Rows of one of PyTorch's arrays. Values and gradients are dicts of those, by name."""

    array: str = ""

    def of(self, flat: Any) -> Array:
        rows, columns = self.shape
        if self.is_vector:
            return flat[self.array][None, self.start : self.start + columns]
        return flat[self.array][self.start : self.start + rows]


class TorchStack(ModuleStack):
    """Weights as torch.nn stacks them: packed from there, their gradients written in that shape.

    `blocks` names the linear, or the two, that each block of the stacked matrices belongs to.
    Every conversion is an operation of the backend, so that a call can be recorded.
    """

    def __init__(
        self,
        backend: Backend,
        cell: Cell,
        sizes: Sizes,
        blocks: Order,
        bias: bool,
    ) -> None:
        self._rows = rows = len(blocks) * sizes.hidden_size
        self._starts = {n: i * sizes.hidden_size for i, names in enumerate(blocks) for n in names}
        # Linears are fused in the order of the cell's gates, so make that PyTorch's.
        gates = sorted(cell.gates, key=lambda gate: self._starts[gate[0]])
        super().__init__(backend, replace(cell, gates=tuple(gates)), sizes)
        self._summed: list[tuple[str, str, slice]] = []  # where two biases act as one
        self._absent: list[str] = []
        self.shapes = {}
        for level in self.stack.layers:
            for direction in level:
                assert isinstance(direction, Direction)
                at, widths = direction.name, direction.state_widths
                biases = [f"bias_ih_{at}", f"bias_hh_{at}"]
                self.shapes[f"weight_ih_{at}"] = rows, direction.step.input.columns(direction.sizes)
                self.shapes[f"weight_hh_{at}"] = rows, widths[0]
                if bias:
                    self.shapes |= dict.fromkeys(biases, (rows,))
                else:
                    self._absent += biases
                if widths[0] != sizes.hidden_size:
                    self.shapes[f"weight_hr_{at}"] = widths[0], sizes.hidden_size
                self._redirect(direction)

    def _redirect(self, direction: Direction) -> None:
        """Have the direction look for each fused linear in PyTorch's arrays."""
        at = direction.name
        for index, fused in enumerate(direction.step.fused_linears):
            start = self._starts.get(fused.linears[0].name)
            if start is None:  # the projection
                halves = ["hr"]
            else:
                halves = ["ih" if argument is INPUT else "hh" for argument in fused.arguments]
            for argument, half in enumerate(halves):
                whole, _ = direction.matrices[Matrix(index, argument)]
                name = f"weight_{half}_{at}"
                shape = whole.shape[0], self.shapes[name][1]
                block = _Rows(start or 0, shape, whole.pieces, False, array=name)
                direction.matrices[Matrix(index, argument)] = block, slice(None)
            if fused.bias and start is not None:
                whole, names = direction.vectors[fused.bias], [f"bias_{h}_{at}" for h in halves]
                direction.vectors[fused.bias] = _Rows(
                    start, whole.shape, whole.pieces, True, array=names[0]
                )
                if len(names) == 2:
                    self._summed.append((names[0], names[1], slice(start, start + whole.shape[1])))

    def values(self, weights: Sequence[Array]) -> dict[str, Array]:
        values = dict(zip(self.shapes, weights, strict=True))
        if self._absent:
            return values | dict.fromkeys(self._absent, zeros(self.backend, self._rows))
        for first, second, rows in self._summed:
            values[first] = copied(self.backend, values[first])
            self.backend.apply(add, values[first][rows], values[second][rows])
        return values

    def zeros(self) -> dict[str, Array]:
        gradients = {name: zeros(self.backend, *shape) for name, shape in self.shapes.items()}
        return gradients | {name: zeros(self.backend, self._rows) for name in self._absent}

    def gradients(self, gradients: dict[str, Array]) -> list[Array]:
        for first, second, rows in self._summed:
            self.backend.apply(copy, gradients[second][rows], gradients[first][rows])
        return [gradients[name] for name in self.shapes]
