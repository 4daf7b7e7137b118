"""Truncated backpropagation through time, by which `Network.fit` learns from long sequences."""

from collections.abc import Callable

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.batches import BpttBatches, Places, Spans
from greycells.errors import InputError
from greycells.models.arrays import Arrays
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.tape import Tensor
from greycells.networks.types import SHARED
from greycells.training.bptt import BpttObjective
from greycells.training.objective import StepOutput
from greycells.training.validation import Validation

LONG = 16_384  # targets of one sequence, past which backpropagation is truncated by default
WINDOW = 256  # steps, by default
WINDOWS_IN_A_ROW = 32  # that the state is carried through, before a row starts afresh elsewhere
MOST_HELD_OUT = 100_000  # steps


def chosen_window(graph: Graph, arrays: Arrays, given: int | None) -> int | None:
    """The steps that a gradient goes back; None for whole sequences. The graph ends in losses."""
    longest, counts = arrays.sequences.steps, arrays.answer_counts(np.arange(len(arrays)))
    is_long = np.average(counts, weights=counts + 1) > LONG
    window = given or (WINDOW if is_long else longest)
    if window >= longest:
        return None
    axes = {graph.types[value].axis for value in graph.needed(graph.outputs)} - {SHARED}
    reason = graph.looks_ahead() or (len(axes) > 1 and "it lacks a target for each step of X")
    if reason:
        raise InputError(
            f"Sequences of up to {longest:,} steps would be learned in windows of {window:,}, by "
            f"truncated backpropagation through time, but this network cannot be: {reason}. Cut X "
            f"and y into shorter sequences, or pass window={longest} to learn from them whole."
        )
    return int(window)


def without_ends(arrays: Arrays) -> tuple[Arrays, Arrays]:
    """The sequences without their last tenth or less; and those ends, to validate on."""
    lengths = arrays.sequences.lengths
    ends = (lengths * min(0.1, MOST_HELD_OUT / lengths.sum())).astype(np.int64)
    return arrays.between(0 * lengths, lengths - ends), arrays.between(lengths - ends, lengths)


class Windows(BpttObjective):
    """The executor's outputs are the losses, whose means add up."""

    def __init__(
        self,
        executor: Executor,
        arrays: Arrays,
        which: Array,
        shape: tuple[int, int],
        seed: int,
        validate: Callable[[], Validation],
    ) -> None:
        """`which` are the sequences to learn from, in batches of the `shape` (rows, window)."""

        def read(places: Places, rng: np.random.Generator) -> list[Tensor]:
            return [Tensor(column.rows.values[places]) for column in arrays.columns]

        spans = Spans(np.empty(0), arrays.sequences.starts, arrays.sequences.lengths)[which]
        batches = BpttBatches(spans, *shape, seed, WINDOWS_IN_A_ROW * shape[1])
        plans = [executor.plan([loss]) for loss in executor.graph.outputs]
        super().__init__(executor, plans, batches, read, validate)

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> StepOutput:
        output = super().learn(step, rng, gradients)
        return output._replace(loss=output.loss * len(self.plans))
