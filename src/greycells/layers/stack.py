"""Recurrent layers on top of each other, each in one direction or both, with their dropout."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.arrays import copy, zeros
from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.graph.cell import Cell
from greycells.graph.heads.lowering import head_step
from greycells.graph.lowering import Extras, step_of
from greycells.graph.widths import is_plain
from greycells.layers.direction import Backward, Direction, Input, Run
from greycells.layers.heads import HeadDirection
from greycells.layers.noise import Noise
from greycells.layers.parameters import Parameters
from greycells.layers.recomputation import vjp_in_segments

MAX_LAYERS = 256

StackState = Sequence[Array]  # for each of the cell's states, (layers * directions, batch, width)


class Pass(NamedTuple):
    """`backward(d_outputs, d_final, gradients)` adds to any gradients; gives d_x, d_initial."""

    outputs: Array  # (positions, directions * width)
    final: StackState
    traces: dict[str, Array]  # (positions, width), by names such as "l0.forget"
    backward: Callable[[Array, StackState | None, Array | None], tuple[Array, StackState]]


def plain_sizes(
    cell: Cell, input_size: int, hidden_size: int, heads: int
) -> tuple[int, ...] | None:
    """The sizes for a `Direction`; None if the cell needs a `HeadDirection`."""
    if heads > 1 or not is_plain(cell):
        return None
    return step_of(cell).widths.resolve(input_size, hidden_size)


class CellShapes(NamedTuple):
    """In one layer and direction: (width,) for a vector, or (heads, rows, columns)."""

    output: int
    shown: dict[str, tuple[int, ...]]  # of each gate and state


def cell_shapes(cell: Cell, input_size: int, hidden_size: int, heads: int) -> CellShapes:
    if sizes := plain_sizes(cell, input_size, hidden_size, heads):
        step = step_of(cell)
        shown = {name: (trace.columns(sizes),) for name, trace in step.traces.items()}
        return CellShapes(step.output.columns(sizes), dict(shown))
    head = head_step(cell, input_size, hidden_size, heads)
    return CellShapes(head.output.columns(heads), head.shown_shapes)


class Stack:
    def __init__(
        self,
        parameters: Parameters,
        cell: Cell,
        input_size: int,
        hidden_size: int,
        layers: int = 1,
        bidirectional: bool = False,
        prefix: str = "",
        heads: int = 1,
    ) -> None:
        self.parameters, self.cell = parameters, cell
        self.layers: list[list[Direction | HeadDirection]] = []
        self.trace_shapes: dict[str, tuple[int, ...]] = {}
        suffixes = ("", "_reverse") if bidirectional else ("",)
        for layer in range(layers):
            names = [f"{prefix}l{layer}{suffix}" for suffix in suffixes]
            sizes = plain_sizes(cell, input_size, hidden_size, heads)
            level = [
                Direction(parameters, name, cell, sizes, hidden_size)
                if sizes
                else HeadDirection(parameters, name, cell, input_size, hidden_size, heads)
                for name in names
            ]
            self.layers.append(level)
            shapes = cell_shapes(cell, input_size, hidden_size, heads).shown
            self.trace_shapes |= {f"{n}.{key}": shapes[key] for n in names for key in shapes}
            input_size = level[0].output_width * len(level)
        self.output_size = input_size
        self.state_widths = self.layers[0][0].state_widths
        self.depth = layers * len(suffixes)

    def start(self, batch: int) -> StackState:
        """The state before any input."""
        return [
            self.parameters.backend.full(state.start, self.depth, batch, width)
            for state, width in zip(self.cell.states, self.state_widths, strict=True)
        ]

    def __call__(
        self,
        x: Input,
        sequences: Sequences,
        initial: StackState | None = None,
        *,
        saving: bool = False,
        noise: Noise | None = None,
        resets: Array | None = None,
        trace: bool = False,
        segment: int | None = None,
        to_input: bool = True,
    ) -> Pass:
        """Run every layer. Only a pass that is `saving` can go backward.

        `resets` is (positions, 1), and positive where the state starts afresh before the step.
        With `segment`, the backward pass holds only so many steps at a time and runs them again.
        Without `to_input`, it spares itself that gradient.
        """
        backend = self.parameters.backend
        initial = self.start(sequences.batch) if initial is None else initial
        final = [backend.empty(*state.shape) for state in initial]
        traces: dict[str, Array] = {}
        backwards: list[tuple[list[Backward], Callable[[Array], Array] | None]] = []
        place = 0
        for level in self.layers:
            drop = noise.mask(backend, noise.dropout) if noise and place else None
            x = Input(drop(x.rows)) if drop else x
            width = level[0].output_width
            outputs = backend.empty(sequences.positions, width * len(level))
            level_backwards: list[Backward] = []
            backwards.append((level_backwards, drop))
            for side, direction in enumerate(level):
                run = Run(
                    x,
                    sequences.reversed if side else sequences,
                    [state[place] for state in initial],
                    outputs[:, side * width : (side + 1) * width],
                    [state[place] for state in final],
                    to_input=to_input or level is not self.layers[0],
                )
                if noise or trace or resets is not None:
                    run = self._with_extras(direction, run, noise, resets, trace)
                    shown = direction.step.traces.items() if trace else ()
                    traces |= {f"{direction.name}.{name}": run.traces[b] for name, b in shown}
                if not saving:
                    direction.forward(run)
                elif segment and segment < sequences.steps:
                    level_backwards.append(vjp_in_segments(direction, run, segment))
                else:
                    level_backwards.append(direction.vjp(run))
                place += 1
            x = Input(outputs)

        def backward(
            d_outputs: Array, d_final: StackState | None, gradients: Array | None
        ) -> tuple[Array, StackState]:
            if d_final is None:
                d_final = [zeros(backend, *state.shape) for state in final]
            d_initial = [backend.empty(*state.shape) for state in final]
            for layer, (level, drop) in reversed(list(enumerate(backwards))):
                d_x, width = None, self.layers[layer][0].output_width
                for side, side_backward in enumerate(level):
                    place = layer * len(level) + side
                    d_side = d_outputs[:, side * width : (side + 1) * width]
                    d_x, d_state = side_backward(
                        d_side, [d[place] for d in d_final], gradients, d_x
                    )
                    for out, value in zip(d_initial, d_state, strict=True):
                        backend.apply(copy, out[place], value)
                assert d_x is not None
                d_outputs = drop(d_x) if drop else d_x
            return d_outputs, d_initial

        return Pass(x.rows, final, traces, backward)

    def _with_extras(
        self,
        direction: Direction | HeadDirection,
        run: Run,
        noise: Noise | None,
        resets: Array | None,
        trace: bool,
    ) -> Run:
        backend, step, sequences = self.parameters.backend, direction.step, run.sequences
        masks: dict[Any, Array] = {}

        def draw(buffer: Any, rows: int, rate: float, noise: Noise) -> None:
            ones = backend.full(1.0, 1, direction.columns(buffer))
            drop = noise.mask(backend, rate, per_sequence=buffer is step.dropout_mask)
            masks[buffer] = drop(np.broadcast_to(ones, (rows, ones.size)))

        if noise and noise.recurrent_dropout:
            draw(step.dropout_mask, sequences.batch, noise.recurrent_dropout, noise)
        if noise and noise.zoneout:
            for mask in step.zoneout_masks:
                draw(mask, sequences.positions, noise.zoneout, noise)
        if resets is not None:
            masks[step.resets] = _mirrored(resets, sequences) if sequences.stride < 0 else resets
        shown: list[Any] = list(step.traces.values()) if trace else []
        traces = {b: backend.empty(sequences.positions, direction.columns(b)) for b in shown}
        extras = Extras(
            recurrent_dropout=step.dropout_mask in masks,
            zoneout=step.zoneout_masks[0] in masks,
            resets=resets is not None,
            trace=trace,
        )
        return replace(run, extras=extras, masks=masks, traces=traces)


def _mirrored(resets: Array, backwards: Sequences) -> Array:
    """A reset cuts between a step and the one before it, so a reverse pass meets it one step on."""
    shifted = np.roll(resets, backwards.stride, axis=0)
    shifted[backwards.starts[backwards.lengths > 0]] = 0
    return shifted
