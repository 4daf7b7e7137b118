"""How much each input mattered: the length of a prediction's gradient for that input's vector.

Both ways of measuring give `sizes`, (predictions, reach), whose column j is for the input
`first[prediction] + j`. The figures are exact; a large network only gets fewer of them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.inspector.strand import NO_GRADIENTS, Strand, flops, lengths, spread
from greycells.layers.direction import Backward, Input, Run
from greycells.layers.stack import Pass, Stack
from greycells.layers.tape import Flow, Tape

WORK = 2e11  # floating-point operations, a second or two
SHORTEST_REACH, LONGEST_REACH = 4, 100
POSITIONS, MOST_POSITIONS = 8_192, 100_000  # of copies: at a time, and in all


class Questions(NamedTuple):
    """Predictions, each a function of one row of the network's output."""

    quantity: str  # what that function is, in words
    names: Sequence[str]
    rows: Array  # (predictions,)
    slopes: Array  # (predictions, width): its gradient for that row
    by_step: bool = False  # whether prediction t is made at the input's step t


def in_windows(strand: Strand, questions: Questions) -> dict[str, Any]:
    """For a one-way stack with a prediction at every step, each over the latest inputs.

    There is one pass forward. Each pass back cuts it into windows that end at other steps, so a
    single one serves many predictions, and no gradient leaks from one window into the next.
    """
    steps, backend = len(strand.x), strand.stack.parameters.backend
    affordable = WORK / flops(strand.stack)
    reach = min(affordable / steps, (affordable / 12) ** 0.5)  # few windows make a slow batch
    reach = min(steps, int(np.clip(reach, SHORTEST_REACH, LONGEST_REACH)))
    layers, sizes = _forward(strand, reach), np.zeros((steps, reach), np.float32)
    for offset in range(reach):
        ends = np.arange(offset, steps, reach)
        windows = Sequences.end_to_end(np.diff(np.union1d(ends, [steps - 1]), prepend=-1))
        gradient = zeros(backend, *questions.slopes.shape)
        gradient[ends] = questions.slopes[ends]
        for run, backward in reversed(layers):
            run.sequences = windows
            nothing = [zeros(backend, windows.batch, width) for width in strand.stack.state_widths]
            gradient, _ = backward(gradient, nothing, NO_GRADIENTS, None)
        found = lengths(gradient[: ends[-1] + 1])
        sizes[ends] = np.pad(found, (reach - 1 - offset, 0)).reshape(-1, reach)
    limit = f"Influence is followed {reach - 1} steps back." if reach < steps else None
    return _result(questions, np.arange(steps), np.arange(steps) + 1 - reach, sizes, limit)


def _forward(strand: Strand, piece: int) -> list[tuple[Run, Backward]]:
    """The states are known already, so pieces of the input can run side by side as a batch."""
    stack, x, layers = strand.stack, strand.x, []
    starts = np.arange(0, len(x), piece)
    pieces = Sequences(starts, np.diff(starts, append=len(x)), 1)
    states = strand.states_before(starts)
    for level, (direction,) in enumerate(stack.layers):
        outputs = stack.parameters.backend.empty(len(x), stack.output_size)
        initial = [state[level] for state in states]
        final = list(map(np.empty_like, initial))
        run = Run(Input(x), pieces, initial, outputs, final)
        layers.append((run, direction.vjp(run)))
        x = outputs
    return layers


class Watch:
    """Stands in for a stack in a network, and keeps the last input that came to it."""

    x: Array

    def __init__(self, stack: Stack) -> None:
        self.stack = stack

    @classmethod
    def over(cls, network: Any, attribute: str) -> "Watch":
        watch = cls(getattr(network, attribute))
        setattr(network, attribute, watch)
        return watch

    def __call__(self, x: Input, *arguments: Any, **options: Any) -> Pass:
        self.x = x.rows
        return self.stack(x, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stack, name)


class _WatchedTape(Tape):
    """Finds the flow that a watched stack read, whose gradient counts every path from it."""

    watch: Watch
    read: Flow

    def send(self, flow: Flow, gradient: Array) -> None:
        super().send(flow, gradient)
        if flow.value is self.watch.x:
            self.read = flow


def by_copies(
    network: Callable[[Tape, Array], Flow],
    watch: Watch,
    strands: Sequence[Strand],
    questions: Questions,
) -> dict[str, Any]:
    """For any network: a batch with a copy of the whole input for each prediction.

    `network(tape, which)` runs on the examples `which`, which are all the first.
    """
    steps, count = len(strands[0].x), len(questions.names)
    each = 2 * sum(len(strand.x) * flops(strand.stack) for strand in strands)
    chosen, sizes = spread(count, min(WORK / each, MOST_POSITIONS / steps)), []
    parameters = watch.stack.parameters
    unused = parameters.zeros()
    for batch in np.array_split(chosen, -(-len(chosen) * steps // POSITIONS)):
        tape = _WatchedTape(parameters.backend, unused)
        tape.watch = watch
        output = network(tape, np.zeros(len(batch), np.int64))
        gradient = zeros(tape.backend, *output.value.shape)
        starts = np.arange(len(batch)) * (len(gradient) // len(batch))
        gradient[starts + questions.rows[batch]] = questions.slopes[batch]
        tape.send(output, gradient)
        tape.backward()
        assert tape.read.gradient is not None
        sizes.append(lengths(tape.read.gradient).reshape(len(batch), steps))
    limit = f"Influence was measured for {len(chosen):,} of the {count:,} predictions."
    first = np.zeros(len(chosen), int)
    return _result(
        questions, chosen, first, np.vstack(sizes), limit if len(chosen) < count else None
    )


def of_log_probability(log_probabilities: Array, answers: Array) -> Array:
    """The gradient of each row's answer's log-probability, for that row's logits."""
    slopes = -np.exp(log_probabilities)
    slopes[np.arange(len(answers)), answers] += 1
    return slopes


def of_length(outputs: Array) -> Questions:
    """Where nothing says what the outputs mean, the prediction is their length."""
    names = [f"the output at step {step}" for step in range(len(outputs))]
    slopes = outputs / np.maximum(lengths(outputs), 1e-30)[:, None]
    return Questions("the length of", names, np.arange(len(outputs)), slopes, by_step=True)


def _result(
    questions: Questions, chosen: Array, first: Array, sizes: Array, limit: str | None
) -> dict[str, Any]:
    return {
        "quantity": questions.quantity,
        "names": [questions.names[index] for index in chosen],
        "steps": chosen.tolist() if questions.by_step else None,
        "first": first.tolist(),
        "sizes": sizes,
        "limit": limit,
    }
