"""Recurrent stacks on a tape: a state for every position, or one summary of each sequence."""

import numpy as np

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array, RuntimeScalar
from greycells.backends.randomness import new_seed
from greycells.backends.sequences import Sequences
from greycells.graph.node import Node
from greycells.graph.operations import maximum
from greycells.graph.tracing import CellParameters, cell
from greycells.layers.direction import Input
from greycells.layers.noise import Noise
from greycells.layers.parameters import Parameters
from greycells.layers.stack import Stack, StackState
from greycells.layers.tape import Flow, Tape


def run_stack(
    tape: Tape,
    stack: Stack,
    x: Flow,
    sequences: Sequences,
    state: StackState | None = None,
    dropout: float = 0.0,
) -> tuple[Flow, Flow, StackState]:
    """The output at every position; each sequence's last output in each direction; the state."""
    noise = (
        Noise(RuntimeScalar(new_seed(tape.rng)), dropout, first_row=tape.first_row)
        if tape.rng
        else None
    )
    result = stack(Input(x.value), sequences, state, saving=tape.learns, noise=noise)
    directions = len(stack.layers[-1])
    outputs, ends = Flow(result.outputs), Flow(np.hstack(list(result.final[0][-directions:])))

    def backward() -> None:
        d_outputs, d_final = outputs.gradient, None
        if d_outputs is None:
            d_outputs = np.broadcast_to(zeros(tape.backend, stack.output_size), outputs.value.shape)
        if ends.gradient is not None:
            d_final = [zeros(tape.backend, *part.shape) for part in result.final]
            d_final[0][-directions:] = np.hsplit(ends.gradient, directions)
        tape.send(x, result.backward(d_outputs, d_final, tape.gradients)[0])

    tape.on_the_way_back(backward)
    return outputs, ends, result.final


@cell
def running_maximum(p: CellParameters, x: Node, largest: Node | float = -1e30) -> Node:
    return maximum(largest, x)


class Summary:
    """Each unit's largest value over a sequence, beside the last outputs. Pooling is a cell too."""

    def __init__(self, parameters: Parameters, name: str, stack: Stack) -> None:
        self.stack, width = stack, stack.output_size
        self.pool = Stack(parameters, running_maximum, width, width, prefix=f"{name}.")
        self.output_size = 2 * width

    def __call__(self, tape: Tape, x: Flow, sequences: Sequences, dropout: float) -> Flow:
        outputs, ends, _ = run_stack(tape, self.stack, x, sequences, dropout=dropout)
        return tape.join(run_stack(tape, self.pool, outputs, sequences)[1], ends)


def restart(stack: Stack, state: StackState, rows: Array | slice) -> None:
    """Put some rows of a carried state back to the start."""
    for spec, array in zip(stack.cell.states, state, strict=True):
        array[:, rows] = spec.start
