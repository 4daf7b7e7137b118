"""One-sided SOAP (Vyas et al., 2024) with gradient clipping, fused into one pass over memory.

SOAP is AdamW (Loshchilov and Hutter, 2019) in the eigenbasis of the gradients' covariance.
A recurrent matrix reads a state whose units move together, so its gradient is far stronger in a
few directions than in the rest, and Adam's scaling, which goes axis by axis, cannot even that
out. Rotating such a matrix along its inputs costs two small products a step, and saves most of
the steps.
"""

import math
from collections.abc import Callable, Mapping

from greycells.backends.arrays import fill
from greycells.backends.protocol import Array, Indices, RuntimeScalar
from greycells.graph.formula import formula
from greycells.graph.node import Node
from greycells.graph.operations import sqrt
from greycells.layers.parameters import Parameter, Parameters
from greycells.training.basis import Basis

SQUARE_DECAY = 0.99
MAX_GRADIENT_NORM = 1.0
EPSILON = 1e-8
ROUNDING = 1e-5  # of the gradient's norm; along an axis with less, Adam would only magnify noise


def _adam(
    gradient: Node,
    mean: Node,
    square: Node,
    momentum: Node,
    lookahead: Node,
    rate: Node,
    unbias: Node,
    floor: Node,
) -> tuple[Node, ...]:
    """The change to make, and the new running means of the gradient and its square."""
    mean = momentum * mean + (1 - momentum) * gradient
    square = SQUARE_DECAY * square + (1 - SQUARE_DECAY) * gradient * gradient
    direction = mean + lookahead * (gradient - mean)
    return -rate * direction / (sqrt(square * unbias) + floor), mean, square


@formula
def _plain_update(
    weight: Node,
    gradient: Node,
    mean: Node,
    square: Node,
    *,
    clip: Node,
    keep: Node,
    momentum: Node,
    lookahead: Node,
    rate: Node,
    unbias: Node,
    floor: Node,
) -> tuple[Node | float, ...]:
    numbers = momentum, lookahead, rate, unbias, floor
    change, mean, square = _adam(gradient * clip, mean, square, *numbers)
    return keep * weight + change, 0.0, mean, square


@formula
def _rotated_update(
    weight: Node,
    gradient: Node,
    mean: Node,
    square: Node,
    rotated: Node,
    *,
    clip: Node,
    keep: Node,
    momentum: Node,
    lookahead: Node,
    rate: Node,
    unbias: Node,
    floor: Node,
) -> tuple[Node | float, ...]:
    """As `_plain_update`, but the change is left in `rotated`, to be turned back and added."""
    numbers = momentum, lookahead, rate, unbias, floor
    change, mean, square = _adam(rotated * clip, mean, square, *numbers)
    return keep * weight, 0.0, mean, square, change


def _is_rotated(parameter: Parameter, up_to: int) -> bool:
    rows, columns = parameter.shape
    is_large_table = parameter.by_token and rows > up_to
    return parameter.trainable and columns <= up_to and not (parameter.is_vector or is_large_table)


class Soap:
    """A matrix of up to `max_precondition_size` columns is preconditioned, so 0 gives plain AdamW.

    An embedding table is preconditioned only if it has as few tokens too. With `nesterov`, a step
    follows the running mean as it would be after one more such gradient (Dozat, 2016).
    """

    def __init__(
        self,
        parameters: Parameters,
        weight_decay: float,
        max_precondition_size: int = 0,
        momentum: float = 0.9,
        nesterov: bool = False,
    ) -> None:
        self._momentum, self._lookahead = momentum, (1 - momentum) * nesterov
        self.parameters, self.weight_decay = parameters, weight_decay
        self.gradients, self.means, self.squares = (parameters.zeros() for _ in range(3))
        self.steps = 0
        self._bases = {
            parameter: Basis(parameters.backend, parameter.shape[1])
            for parameter in parameters.declared
            if _is_rotated(parameter, max_precondition_size)
        }
        flat = (parameters.values, self.gradients, self.means, self.squares)
        self._views = {p: [p.of(buffer) for buffer in flat] for p in parameters.declared}
        self._clip, self._rate, self._unbias, self._keep = (RuntimeScalar(1.0) for _ in range(4))
        self._floor = RuntimeScalar(1.0)
        self._dense: Callable[[int], None] | None = None
        self._sparse: set[Parameter] = set()
        self._own_rows: Mapping[Parameter, slice] = {}

    @property
    def rotated(self) -> list[Parameter]:
        return list(self._bases)

    def share_out(self, own: Mapping[Parameter, slice], summed: Callable[[Array], Array]) -> None:
        """Leave these rotated matrices' other rows to other ranks, over whom `summed` adds up."""
        self._own_rows = own
        for parameter, rows in own.items():
            self._views[parameter] = [view[rows] for view in self._views[parameter]]
            self._bases[parameter].summed = summed

    def step(
        self,
        learning_rate: float,
        rows: Mapping[Parameter, Indices] = {},
        norm: float | None = None,
    ) -> float:
        """Apply `gradients` and clear them. Returns their norm; unless it is finite, nothing moves.

        Of a parameter in `rows`, only those rows, each named once, have a gradient and change.
        Once rows are shared out, the norm must be given.
        """
        backend = self.parameters.backend
        norm = math.sqrt(self._sum_of_squares(rows)) if norm is None else norm
        if not math.isfinite(norm):
            self.discard()
            return norm
        self.steps += 1
        self._clip.value = MAX_GRADIENT_NORM / max(norm, MAX_GRADIENT_NORM)
        rounding = ROUNDING * min(norm, MAX_GRADIENT_NORM) if self._bases else 0.0
        self._floor.value = EPSILON + rounding
        self._rate.value = float(learning_rate) / (1 - self._momentum**self.steps)
        self._unbias.value = 1 / (1 - SQUARE_DECAY**self.steps)
        self._keep.value = max(0.0, 1 - float(learning_rate) * self.weight_decay)
        for parameter, basis in self._bases.items():
            if basis.follow(self.steps, *self._views[parameter][1:]):
                self._dense = None
        # The same work on the same arrays at every step, so it is recorded and replayed.
        if self._dense is None or self._sparse != rows.keys():
            self._sparse = set(rows)
            self._dense = backend.repeatable(self._update_dense)
        self._dense(1)
        for parameter, chosen in rows.items():
            self._update(parameter, chosen)
        self.parameters.assign(self.parameters.values)
        return norm

    def _update_dense(self) -> None:
        for parameter in self._views:
            if parameter.trainable and parameter not in self._sparse:
                self._update(parameter, None)

    def _update(self, parameter: Parameter, rows: Indices | None) -> None:
        backend, views = self.parameters.backend, self._views[parameter]
        keep = 1.0 if parameter.is_vector else self._keep
        numbers = self._clip, keep, self._momentum, self._lookahead, self._rate, self._unbias
        if basis := self._bases.get(parameter):
            weight, gradient, _, _ = views
            change = backend.matmul(gradient, basis.forth)
            backend.apply(_rotated_update, *views, change, *numbers, self._floor)
            backend.matmul(change, basis.back, add=weight, out=weight)
            if parameter in self._own_rows:
                backend.apply(fill, parameter.of(self.gradients), 0.0)
        else:
            floor = self._floor if parameter.is_vector else EPSILON  # a rare token's row is faint
            backend.apply(_plain_update, *views, *numbers, floor, rows=rows)

    def discard(self) -> None:
        self.gradients[...] = 0

    def _sum_of_squares(self, rows: Mapping[Parameter, Indices]) -> float:
        backend = self.parameters.backend
        if not rows:
            return backend.sum_of_squares(self.gradients)
        parts = (
            backend.take_rows(gradient, rows[p]) if p in rows else gradient
            for p, (_, gradient, _, _) in self._views.items()
            if p.trainable
        )
        return sum(backend.sum_of_squares(part.reshape(-1)) for part in parts)

    def arrays(self) -> dict[str, Array]:
        """Views of all that a checkpoint must hold. After writing to them, call `restored`."""
        arrays: dict[str, Array] = {}
        for role, flat in (("mean", self.means), ("square", self.squares)):
            arrays |= {f"{role}/{name}": view for name, view in self.parameters.named(flat).items()}
        for parameter, basis in self._bases.items():
            name = next(iter(parameter.pieces))
            arrays |= {f"covariance/{name}": basis.covariance, f"axes/{name}": basis.axes}
        return arrays

    def restored(self, steps: int) -> None:
        self.steps, self._dense = steps, None
        for basis in self._bases.values():
            basis.pack()
