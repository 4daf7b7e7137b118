"""The operations that a backend provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from greycells.backends.sequences import Sequences
from greycells.graph.formula import Formula
from greycells.graph.heads.program import HeadBuffer, HeadProgram
from greycells.graph.program import Buffer, Matrix, Program

Array = NDArray[Any]  # in the backend's dtype, each row contiguous
Indices = NDArray[np.int32]  # contiguous, and in range: kernels check no bounds
Packed = Any  # a matrix in the backend's own layout


@dataclass(slots=True)
class Scan:
    """A program, and all that it needs to run over a batch of sequences."""

    program: Program
    sizes: tuple[int, ...]  # the units in each width class
    sequences: Sequences
    reads: Mapping[Buffer, Array]  # what it loads; for a state, the initial value
    matrices: Mapping[Matrix, Packed]
    tokens: Indices | None = None  # the input's row for each position, if not the position's own
    tables: Mapping[Matrix, Array] = field(default_factory=dict)  # the input times its matrices
    writes: Mapping[Buffer, Array] = field(default_factory=dict)  # any results that have a place


@dataclass(slots=True)
class HeadScan:
    """A head's program, and all that it needs to run on every head of a batch of sequences."""

    program: HeadProgram
    heads: int
    sequences: Sequences
    reads: Mapping[HeadBuffer, Array]  # for a state, the initial value
    writes: Mapping[HeadBuffer, Array]  # for a total, a row for each thread, to be added to
    saved: Any = None  # for a backward program, what its forward scan returned


@dataclass(slots=True)
class RuntimeScalar:
    """A number that may be set anew between the repeats of `repeatable` work. It keeps its type."""

    value: Any


@dataclass(frozen=True)
class Sampling:
    """How to choose a token. A temperature of 0 takes the likeliest; a `top_k` of 0 is no limit."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0


class Backend(Protocol):
    """Array work. Arguments are not checked: that is the job of whoever takes users' input.

    A backend's arrays may lie in a GPU's memory. They can be sliced, reshaped, transposed, copied
    and assigned to, and `np.asarray` reads them. Every operation takes NumPy's arrays as well.
    """

    dtype: type[np.floating[Any]]
    precision: str
    threads: int

    def empty(self, *shape: int) -> Array:
        """A new array, whose memory may be used again once nothing refers to it."""

    def full(self, value: float, *shape: int) -> Array:
        """A new array, filled."""

    def asarray(self, values: Array) -> Array:
        """The array itself if it lies where this backend works, and otherwise a copy there."""

    def pack(self, matrix: Array, slots: int = 1) -> Packed:
        """Lay out a (depth, columns) matrix, or the transposed view of one, for multiplying by.

        For a scan, `slots` says how many equally wide results lie side by side in the columns.
        """

    def matmul(
        self, left: Array, right: Array | Packed, add: Array | None = None, out: Array | None = None
    ) -> Array:
        """left @ right + add. A factor may be a transposed view; `add`, one row or `out`."""

    def scan(self, scan: Scan) -> dict[Buffer, Array]:
        """Run over every step. Returns what was written, and the states after the last step.

        A total comes back as several rows, which are yet to be summed.
        """

    def scan_heads(self, scan: HeadScan, saving: bool = False) -> Any:
        """Run over every step. If `saving`, returns what a backward scan needs of the states."""

    def apply(
        self,
        formula: Formula,
        *arguments: Array | float | RuntimeScalar,
        rows: Indices | None = None,
    ) -> None:
        """Evaluate a formula in place, over vectors, matrices, or some rows of matrices."""

    def take_rows(self, source: Array, rows: Indices) -> Array:
        """source[rows], but zeros where a row is -1."""

    def add_rows(self, out: Array, source: Array, rows: Indices | None = None) -> None:
        """out[rows[i]] += source[i] for each i in turn; without `rows`, all go to out[0]."""

    def add_scaled_rows(
        self, out: Array, rows: Indices, source: Array, source_rows: Indices, scales: Array
    ) -> None:
        """out[rows[i]] += scales[i] * source[source_rows[i]] for each i in turn."""

    def dot_rows(self, left: Array, left_rows: Indices, right: Array, right_rows: Indices) -> Array:
        """left[left_rows[i]] @ right[right_rows[i]] for each i."""

    def sum_of_squares(self, values: Array) -> float:
        """Of a one-dimensional array."""

    def dropout(
        self, values: Array, rate: float, seed: RuntimeScalar, salt: int, first_row: int = 0
    ) -> Array:
        """Zero a share `rate` of the values and scale up the rest. Seed and salt decide which.

        The values are the rows from `first_row` on of a larger batch.
        """

    def softmax(self, logits: Array, logarithms: bool) -> None:
        """Turn each row into probabilities, or their logarithms, in place."""

    def cross_entropy(
        self, logits: Array, targets: Indices, scale: float | None = None, smoothing: float = 0.0
    ) -> Array:
        """Each row's loss in nats. With `scale`, `logits` becomes the gradient of scale * loss.

        In that gradient alone, label `smoothing` spreads a share of each target over all classes.
        """

    def draw(self, logits: Array, sampling: Sampling, seeds: Indices, out: Indices) -> None:
        """Choose a token for each row of `logits`, which is overwritten.

        Each row's seed advances by one, and its token goes to `out[0]`. The rest of `out` is a
        ring of the latest tokens: `out[1 + seed % (len(out) - 1)]` gets the token too.
        """

    def repeatable(self, work: Callable[[], object]) -> Callable[[int], None]:
        """A function that does the backend operations of `work` a given number of times.

        `work` may be called just once, to record them, so it must do nothing else to arrays.
        """
