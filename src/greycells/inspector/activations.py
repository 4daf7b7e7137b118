"""The activations of a network: any value of its graph, for one batch of inputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.networks import operations as ops
from greycells.networks.executor import Executor, Key
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import SHARED

ROWS = 128  # of a head at a time, since its result may be as wide as a vocabulary

# Each row of the result depends on the same row of the arguments, and on no other.
ROWWISE = (ops.Linear | ops.Elementwise | ops.Norm | ops.Softmax | ops.Dropout | ops.Rescale) | (
    ops.Slice | ops.Concat | ops.Repeat | ops.Vector | ops.Constant
)


class Activations:
    """Indexing computes a value from those that are known already, and keeps it."""

    def __init__(self, executor: Executor, known: Mapping[int, Tensor]) -> None:
        self.executor, self.graph, self.known = executor, executor.graph, dict(known)

    def __getitem__(self, key: Key) -> Tensor:
        self.compute([value := self.graph.value(key)])
        return self.known[value]

    def compute(self, values: Iterable[int], traces: dict[str, Tensor] | None = None) -> None:
        """In one pass, which also fills `traces` with the gates of the layers that it runs."""
        if wanted := [value for value in values if value not in self.known]:
            plan = self.executor.plan(wanted, list(self.known))
            found = plan(Tape(self.executor.backend, traces=traces), *self.known.values())
            self.known.update(zip(wanted, found.outputs, strict=True))

    def sources(self, outputs: Iterable[int]) -> dict[int, int]:
        """Where the inputs first are numbers on their way to the outputs, and which input each is.

        That is an input itself, or its embeddings, or its standardized values.
        """
        graph, found = self.graph, {}
        inputs = {value: index for index, value in enumerate(graph.inputs)}
        for value in graph.needed(outputs):
            args = graph.vertices[value].args
            if args and args[0] in inputs and args[0] not in found:
                inputs[value] = inputs[args[0]]
            if value in inputs and graph.types[value].kind == "numbers":
                found[value] = inputs[value]
        return found

    def origins(self, value: int) -> tuple[int, Array]:
        """Which input a value's steps follow, and for each of them its step in that input."""
        graph, count = self.graph, len(self[value].value)
        path = [value]
        while args := graph.vertices[path[-1]].args:
            axis = graph.types[path[-1]].axis
            varying = [arg for arg in args if graph.types[arg].axis != SHARED]
            path.append(next((a for a in varying if graph.types[a].axis == axis), varying[0]))
        steps = np.arange(self[path[-1]].steps.sequences.positions)
        for each, operation in graph.all(ops.Operation, reversed(path)):
            match operation:
                case ops.Unflatten(steps=made):
                    steps = steps[-1:].repeat(made)
                case ops.Flip():
                    steps = steps[::-1]
                case ops.Stride(stride=stride):
                    steps = steps[::stride]
                case ops.Taps(stride=stride):
                    steps = steps[operation.wait :: stride]
                case ops.KeptSteps():
                    steps = steps[self[each].value]
                case ops.Tail(steps=last):
                    steps = steps.take(np.arange(len(steps) - last, len(steps)), mode="clip")
        # What a pooled value has read ends at the last step.
        return graph.inputs.index(path[-1]), steps[len(steps) - count :]

    def before_head(self, value: int) -> int:
        """Where the row-by-row operations that end in this value begin."""
        graph = self.graph
        while isinstance(graph.vertices[value].operation, ROWWISE):
            varying = {a for a in graph.vertices[value].args if graph.types[a].axis != SHARED}
            if len(varying) > 1:
                break
            (value,) = varying
        return value

    def head(
        self, value: int, rows: Array, records: bool = False
    ) -> Iterator[tuple[Array, Tape, Tensor, Tensor]]:
        """Compute these rows of a value from `before_head`, a few at a time.

        Yields their indices in `rows`, the tape, and the head's input and output.
        """
        start = self.before_head(value)
        plan = self.executor.plan([value], [start])
        for first in range(0, len(rows), ROWS):
            which = np.arange(first, min(first + ROWS, len(rows)))
            tape = Tape(self.executor.backend, records=records)
            x = Tensor(self[start].value[rows[which]], Steps(Sequences.equal(len(which), 1)))
            yield which, tape, x, plan(tape, x).outputs[0]

    def prefixes(self, value: int, lengths: Sequence[int] | Array) -> Tensor:
        """A batch of the beginnings of a value that has one sequence."""
        sequences = Sequences.end_to_end(lengths)
        return Tensor(self[value].value[sequences.steps_in], Steps(sequences))

    def copies(self, value: int, count: int) -> Tensor:
        return self.prefixes(value, [len(self[value].value)] * count)


def as_sequence(rows: Array) -> Tensor:
    """A batch of one, from (time, features) numbers or (time,) token ids."""
    return Tensor(rows, Steps(Sequences.equal(1, len(rows))))


def norms(vectors: Array) -> Array:
    """Euclidean, along the last axis. Squares are summed in float64, so as not to underflow."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors, dtype=np.float64))
