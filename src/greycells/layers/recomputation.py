"""Trade time for memory: keep only the state between segments, and rerun each going back."""

from dataclasses import replace

from greycells.backends.arrays import copy, fill, zeros
from greycells.backends.protocol import Array, Indices
from greycells.graph.program import Rows
from greycells.layers.direction import Backward, Direction, Input, Run, State
from greycells.layers.heads import HeadDirection


def vjp_in_segments(direction: Direction | HeadDirection, whole: Run, steps: int) -> Backward:
    """As `direction.vjp(whole)`, but saving for the backward pass only `steps` steps at a time."""
    direction = direction.frozen()
    backend = direction.parameters.backend

    def segment(first: int, initial: State) -> tuple[Run, Indices]:
        sequences, positions = whole.sequences.between(first, first + steps)
        rows, tokens = whole.x
        if tokens is None:
            x = Input(backend.take_rows(rows, positions))
        else:
            x = Input(rows, tokens[positions])
        run = replace(
            whole,
            x=x,
            sequences=sequences,
            initial=initial,
            outputs=backend.empty(len(positions), whole.outputs.shape[1]),
            final=[backend.empty(*state.shape) for state in initial],
            masks={
                buffer: backend.take_rows(mask, positions) if buffer.rows is Rows.POSITION else mask
                for buffer, mask in whole.masks.items()
            },
        )
        return run, positions

    starts = range(0, whole.sequences.steps, steps)
    states = [whole.initial]
    backend.apply(fill, whole.outputs, 0.0)
    for first in starts:
        run, positions = segment(first, states[-1])
        direction.forward(run)
        backend.add_rows(whole.outputs, run.outputs, positions)
        states.append(run.final)
    for out, state in zip(whole.final, states.pop(), strict=True):
        backend.apply(copy, out, state)

    def backward(
        d_outputs: Array, d_state: State, gradients: Array | None, d_rows: Array | None
    ) -> tuple[Array, State]:
        if d_rows is None:
            d_rows = zeros(backend, *whole.x.rows.shape)
        for first, initial in zip(reversed(starts), reversed(states), strict=True):
            run, positions = segment(first, initial)
            d_segment = backend.take_rows(d_outputs, positions)
            is_table = whole.x.tokens is not None
            d_x, d_state = direction.vjp(run)(
                d_segment, d_state, gradients, d_rows if is_table else None
            )
            if whole.to_input and not is_table:
                backend.add_rows(d_rows, d_x, positions)
        return d_rows, d_state

    return backward
