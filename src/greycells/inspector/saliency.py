"""How much each step of an input mattered to a prediction: by its gradient, or by occlusion.

The figures are exact. A large network only gets fewer of them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.inspector.activations import ROWWISE, Activations, norms
from greycells.inspector.budget import MOST_ACTIVATIONS, evenly_spaced, flops, state_size
from greycells.inspector.traces import LayerTrace
from greycells.layers.direction import Direction
from greycells.networks import operations as ops
from greycells.networks.tape import Steps, Tape, Tensor

WORK = 2e11  # floating-point operations, a second or two
SHORTEST_REACH, LONGEST_REACH = 4, 100
POSITIONS, MOST_POSITIONS = 8_192, 100_000  # of copies: at a time, and in all

Gradients = Callable[[Array, Array], Array]


class Targets(NamedTuple):
    """Predictions, each a function of one row of one of the network's values.

    `gradients(rows, which)` gives those of the predictions `which`, for their rows of the value.
    """

    value: int
    quantity: str  # what that function is, in words
    names: Sequence[str]
    rows: Array  # (predictions,)
    gradients: Gradients


class Saliency(TypedDict):
    """Of one input. Column j of `sizes`, (predictions, reach), is for step `first[row] + j`."""

    input: int
    names: list[str]
    made_at: tuple[int, list[int]] | None  # an input, and the step at which each prediction is made
    first: list[int]
    sizes: Array
    measure: str  # the title of an axis
    signed: bool
    note: str


def of_log_probability(answers: Array) -> Gradients:
    def gradients(logits: Array, which: Array) -> Array:
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        shares /= -shares.sum(axis=1, keepdims=True)
        # 1 - p is the sum of the others, which keeps its digits where p is almost 1.
        shares[np.arange(len(which)), answers[which]] = 0
        shares[np.arange(len(which)), answers[which]] = -shares.sum(axis=1)
        return shares

    return gradients


def of_columns(columns: Array, scales: Array | float = 1.0) -> Gradients:
    return lambda rows, which: (columns[which, None] == np.arange(rows.shape[1])) * scales


def of_norm(rows: Array, which: Array) -> Array:
    return rows / np.maximum(norms(rows), 1e-30)[:, None]


def by_gradient(
    activations: Activations, traces: Sequence[LayerTrace], targets: Targets
) -> list[Saliency]:
    """For each input, the norm of each prediction's gradient for the vector read at each step."""
    graph, end = activations.graph, activations.before_head(targets.value)
    sources = activations.sources([end])
    path = graph.needed([end], sources)
    by_step = graph.types[end].axis.is_time and len(targets.rows) == len(activations[end].value)
    can_cut = all(
        isinstance(each, ROWWISE)
        or (isinstance(each, ops.Recurrence) and each.direction == "forward")
        or (isinstance(each, ops.Broadcast) and each.shared)
        for _, each in graph.all(ops.Operation, path)
    )
    # A layer with heads keeps its state only at some steps, so its cuts cannot move.
    on_path = [trace for trace in traces if trace.value in path]
    can_cut &= all(isinstance(d, Direction) for t in on_path for d, *_ in t.stack.layers)
    if by_step and can_cut:
        found = _in_windows(activations, on_path, sources, targets)
    else:
        found = _by_copies(activations, sources, targets)
    follows, steps = activations.origins(end)
    note = f"Saliency is the norm of the gradient that a step gets from {targets.quantity}."
    return [
        Saliency(
            input=index,
            names=[targets.names[row] for row in found.chosen],
            made_at=(follows, steps[found.chosen].tolist()) if by_step else None,
            first=found.first.tolist(),
            sizes=sizes.astype(np.float32),
            measure="gradient norm",
            signed=False,
            note=f"{note} {found.limit}".strip(),
        )
        for index, sizes in sorted(found.sizes.items())
    ]


class _Found(NamedTuple):
    chosen: Array  # the predictions that were measured
    first: Array
    sizes: dict[int, Array]  # for each input
    limit: str


class _Windows(Sequences):
    """One sequence cut into windows, whose cuts can move between one backward pass and the next."""

    def __init__(self, steps: int, reach: int) -> None:
        self._ends = 1 + reach * np.arange(-(-steps // reach) + 1)
        self.positions = steps
        self.end_first_at(reach - 1)

    def end_first_at(self, step: int) -> None:
        ends = np.minimum(self._ends + step, self.positions)
        moved = Sequences.end_to_end(np.diff(ends, prepend=0))
        self.__dict__ = vars(moved) | {"_ends": self._ends}


def _in_windows(
    activations: Activations,
    traces: Sequence[LayerTrace],
    sources: Mapping[int, int],
    targets: Targets,
) -> _Found:
    """For a prediction at every step, where only causal recurrent layers lead from step to step.

    There is one forward pass, whose windows run side by side from the states in the traces. Each
    backward pass has windows that end at other steps, so a single one serves many predictions,
    and no gradient leaks from one window into the next.
    """
    executor, steps = activations.executor, len(targets.rows)
    end = activations.before_head(targets.value)
    plan = executor.plan([end], list(sources))
    affordable = WORK / flops(executor, plan.values)
    reach = min(affordable / steps, (affordable / 12) ** 0.5)  # few windows make a slow batch
    reach = min(steps, int(np.clip(reach, SHORTEST_REACH, LONGEST_REACH)))

    windows, tape = _Windows(steps, reach), Tape(executor.backend, records=True)
    given = [Tensor(activations[source].value, Steps(windows)) for source in sources]
    state = [part for trace in traces for part in trace.states_before(windows.starts)]
    (output,) = plan(tape, *given, state=state).outputs
    backward, gradients = tape.retained(), _through_head(activations, targets, np.arange(steps))
    sizes = {index: np.zeros((steps, reach)) for index in sources.values()}
    for offset in range(reach):
        windows.end_first_at(offset)
        ends, seed = np.arange(offset, steps, reach), np.zeros_like(gradients)
        seed[ends] = gradients[ends]
        backward([(output, seed)])
        for index, found in _taken_gradients(activations, tape, sources, given).items():
            found = np.pad(found[: ends[-1] + 1], (reach - 1 - offset, 0))
            sizes[index][ends] = found.reshape(-1, reach)
    limit = f"It is followed {reach - 1} steps back." if reach < steps else ""
    return _Found(np.arange(steps), np.arange(steps) + 1 - reach, sizes, limit)


def _by_copies(activations: Activations, sources: Mapping[int, int], targets: Targets) -> _Found:
    """For any network: a batch of copies of the whole input, each of which serves a prediction.

    There is one forward pass, and as many backward passes as the predictions need.
    """
    executor, count = activations.executor, len(targets.rows)
    plan = executor.plan([activations.before_head(targets.value)], list(sources))
    steps = max(len(activations[source].value) for source in sources)
    affordable = min(WORK / 2 / flops(executor, plan.values), MOST_POSITIONS)
    chosen = evenly_spaced(count, affordable / steps)
    size = steps * sum(executor.graph.types[value].width for value in plan.values)
    size += state_size(executor.graph, plan.values)
    room = max(1, min(POSITIONS // steps, MOST_ACTIVATIONS // max(size, 1)))
    batches = np.array_split(chosen, -(-len(chosen) // room))

    tape, copies, pieces = Tape(executor.backend, records=True), len(batches[0]), []
    given = [activations.copies(source, copies) for source in sources]
    (output,) = plan(tape, *given).outputs
    backward = tape.retained()
    for batch in batches:
        seed = np.zeros(output.value.shape, np.float32)
        starts = np.arange(len(batch)) * (len(seed) // copies)
        seed[starts + targets.rows[batch]] = _through_head(activations, targets, batch)
        backward([(output, seed)])
        found = _taken_gradients(activations, tape, sources, given)
        pieces.append({i: own.reshape(copies, -1)[: len(batch)] for i, own in found.items()})
    sizes = {
        index: np.concatenate([piece[index] for piece in pieces]) for index in sources.values()
    }
    limit = f"It was measured for {len(chosen):,} of the {count:,} predictions."
    return _Found(chosen, np.zeros(len(chosen), int), sizes, limit * (len(chosen) < count))


def _through_head(activations: Activations, targets: Targets, chosen: Array) -> Array:
    """The chosen predictions' gradients, for the rows that the network's head reads."""
    gradients, rows = [], targets.rows[chosen]
    for which, tape, x, output in activations.head(targets.value, rows, records=True):
        tape.send(output, targets.gradients(output.value, chosen[which]).astype(np.float32))
        tape.backward()
        gradients.append(tape.gradient_of(x))
    return np.concatenate(gradients)


def _taken_gradients(
    activations: Activations, tape: Tape, sources: Mapping[int, int], given: Sequence[Tensor]
) -> dict[int, Array]:
    """Their norms for each input: step by step, or feature by feature if it has no steps."""
    graph, sizes = activations.graph, dict[int, Array]()
    for (source, index), tensor in zip(sources.items(), given, strict=True):
        gradient, tensor.gradient = tape.gradient_of(tensor), None
        has_steps = graph.types[source].axis.is_time or source not in graph.inputs
        own = norms(gradient) if has_steps else np.abs(gradient).ravel()
        sizes[index] = np.hypot(sizes.get(index, 0), own)
    return sizes


def by_occlusion(
    words: Sequence[str],
    scores: Callable[[list[list[str]]], Array],
    names: list[str],
    measure: str,
    most: float,
) -> Saliency:
    """How far each prediction's score falls without each word; or group, if there are too many.

    `scores` gives (texts, predictions) for texts that are lists of words.
    """
    size = -(-len(words) // max(1, int(most)))
    starts = range(0, len(words), size)
    found = scores([list(words), *([*words[:at], *words[at + size :]] for at in starts)])
    return Saliency(
        input=0,
        names=names,
        made_at=None,
        first=[0] * len(names),
        sizes=(found[0] - found[1:]).T.repeat(size, axis=1)[:, : len(words)],
        measure=f"change in {measure}",
        signed=True,
        note=f"A word's saliency is how much lower the {measure} would be without it, so orange "
        "words push this prediction up and blue words push it down."
        + f" In so long a text, {size} words are left out at a time."
        * (size > 1),
    )
