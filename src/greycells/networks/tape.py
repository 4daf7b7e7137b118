"""One pass through a network: its tensors, and the backward functions that it records.

Every operation keeps one convention. It computes its value with backend calls, and records a
function that gets the value's gradient and `send`s a share of it to each argument.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from numpy.typing import NDArray

from greycells.backends.arrays import add, copied, zeros
from greycells.backends.protocol import Array, Backend, Indices, RuntimeScalar
from greycells.backends.randomness import new_seed
from greycells.backends.sequences import Sequences
from greycells.layers.noise import Noise
from greycells.layers.parameters import Parameter

_ALL = slice(None)
_NO_LENGTHS = np.empty(0, np.int64)


@dataclass(eq=False, slots=True)
class Steps:
    """The rows of one axis in one batch, whose sequences lie end to end.

    earlier: the lengths of the batch's sequences that earlier ranks hold, so that dropout's
             masks go on from there
    resets:  (positions, 1), positive where the state starts afresh before the step
    origins: for each sequence, the one that it belongs to on other axes, if not the same number;
             in a beam search, many hypotheses have one source
    padded:  how many steps a padded array has, if more than the longest sequence
    """

    sequences: Sequences
    earlier: NDArray[np.int64] = field(default_factory=lambda: _NO_LENGTHS)
    resets: Array | None = None
    origins: Indices | None = None
    padded: int = 0

    @property
    def first_row(self) -> int:
        return int(self.earlier.sum()) if len(self.earlier) else 0

    @property
    def owners(self) -> Indices:
        """For each position, its sequence's number on other axes."""
        owners = self.sequences.owners
        return owners if self.origins is None else self.origins[owners]

    def each(self, steps: int = 1) -> Steps:
        """The same sequences with so many steps each. With one, they are a row a sequence."""
        return Steps(
            Sequences.equal(self.sequences.batch, steps), np.full_like(self.earlier, steps)
        )


SHARED_ROW = Steps(Sequences.equal(1, 1))


@dataclass(eq=False, slots=True)
class Tensor:
    """A (rows, width) value, and the gradient that has reached it. A state has three axes."""

    value: Array
    steps: Steps = SHARED_ROW
    needs_gradient: bool = True
    gradient: Array | None = None
    owns_gradient: bool = False  # whether it may be added to in place
    tokens: Indices | None = None  # if the value is a table, each position's row in it
    state: Sequence[Tensor] = ()  # of the operation that made it, after each sequence's last step
    row_shape: tuple[int, ...] = ()  # of a trace, as users see it; a matrix has three axes


class Tape:
    """Without arguments it only predicts, and remembers nothing.

    gradients: the flat buffer to which the backward pass adds the weights' gradients
    rng:       the source of dropout's masks; without it, nothing is dropped
    records:   whether to record a backward pass though there are no `gradients`, or none yet
    traces:    a dict, to be filled with every gate and state of the recurrent layers
    """

    def __init__(
        self,
        backend: Backend,
        gradients: Array | None = None,
        rng: np.random.Generator | None = None,
        *,
        records: bool = False,
        traces: dict[str, Tensor] | None = None,
    ) -> None:
        self.backend, self.gradients, self.traces = backend, gradients, traces
        self.records = records or gradients is not None
        self.seed = None if rng is None else RuntimeScalar(new_seed(rng))
        self.keeps_state = True  # if not, an operation may leave its final state out
        self._rows: dict[Parameter, list[Indices] | None] = {}
        self._salts = count()
        self._backward: list[tuple[Sequence[Tensor], Callable[[], None]]] = []

    def noise(self, steps: Steps, rates: tuple[float, float, float] = (0, 0, 0)) -> Noise | None:
        """Masks that are the same for a row whichever rank holds it; None unless training."""
        if self.seed is None:
            return None
        return Noise(self.seed, *rates, steps.first_row, len(steps.earlier), self._salts)

    def record(self, value: Array, steps: Steps, backward: Callable[[Array], None]) -> Tensor:
        """An operation's result. `backward` gets its gradient, if any, and must not change it."""
        result = Tensor(value, steps)
        if self.records:

            def step() -> None:
                if result.gradient is not None:
                    backward(result.gradient)

            self._backward.append(((result,), step))
        return result

    def record_step(self, results: Sequence[Tensor], backward: Callable[[], None]) -> None:
        """For several results, or a loss: `backward` always runs, and reads their gradients."""
        if self.records:
            self._backward.append((results, backward))

    def send(self, tensor: Tensor, gradient: Array, borrowed: bool = False) -> None:
        """Add to a tensor's gradient. Unless it is `borrowed`, the array is the tensor's now."""
        if not tensor.needs_gradient:
            return
        if tensor.gradient is None:
            tensor.gradient, tensor.owns_gradient = gradient, not borrowed
        elif borrowed or tensor.owns_gradient:
            self.backend.apply(add, _rows(self.gradient_of(tensor)), _rows(gradient))
        else:
            self.backend.apply(add, _rows(gradient), _rows(tensor.gradient))
            tensor.gradient, tensor.owns_gradient = gradient, True

    def gradient_of(self, tensor: Tensor) -> Array:
        """What has reached the tensor so far, to read or to add to in place."""
        if tensor.gradient is None:
            tensor.gradient = zeros(self.backend, *tensor.value.shape)
        elif not tensor.owns_gradient:
            tensor.gradient = copied(self.backend, _rows(tensor.gradient)).reshape(
                tensor.value.shape
            )
        tensor.owns_gradient = True
        return tensor.gradient

    def take(self, x: Tensor, rows: Indices, steps: Steps, columns: slice = _ALL) -> Tensor:
        """Rows of a tensor, or zeros for -1."""
        backend = self.backend

        def backward(gradient: Array) -> None:
            if not x.needs_gradient:
                return
            d_x, real = self.gradient_of(x)[:, columns], np.flatnonzero(rows >= 0).astype(np.int32)
            if len(real) == len(rows):
                backend.add_rows(d_x, gradient, rows)
            else:
                ones = np.ones(len(real), backend.dtype)
                backend.add_scaled_rows(d_x, rows[real], gradient, real, ones)

        return self.record(backend.take_rows(x.value[:, columns], rows), steps, backward)

    def backward(self) -> None:
        """Run the backward pass, freeing each step's arrays as it goes."""
        while self._backward:
            self._backward.pop()[1]()

    def retained(self) -> Callable[[Iterable[tuple[Tensor, Array]]], None]:
        """The backward pass as a function that can run many times, from tensors' gradients.

        The tape lets go of it. They would form a cycle, whose arrays could not be used again soon.
        """
        steps, self._backward = self._backward, []

        def backward(seeds: Iterable[tuple[Tensor, Array]]) -> None:
            for results, _ in steps:
                for result in results:
                    result.gradient = None
            for tensor, gradient in seeds:
                self.send(tensor, gradient, borrowed=True)
            for _, step in reversed(steps):
                step()

        return backward

    def use_rows(self, table: Parameter, rows: Indices | None) -> None:
        """Note which rows of a large table get a gradient; None is all of them."""
        earlier = self._rows.get(table, [])
        self._rows[table] = None if rows is None or earlier is None else [*earlier, rows]

    def sparse_rows(self) -> dict[Parameter, Indices]:
        """For the optimiser: the tables of which only some rows have a gradient, and those."""
        sparse = {}
        for table, uses in self._rows.items():
            if uses is not None:
                used = np.zeros(table.shape[0], bool)
                for rows in uses:
                    used[rows] = True
                sparse[table] = np.flatnonzero(used).astype(np.int32)
        return sparse


def _rows(array: Array) -> Array:
    """A state as a matrix, which is what kernels take."""
    return array.reshape(-1, array.shape[-1]) if array.ndim == 3 else array
