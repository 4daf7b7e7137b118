"""What each operation becomes in a stream."""

from collections.abc import Callable
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.stages import Fourier, Piece, Stage, Window
from greycells.errors import InputError
from greycells.graph.cell import MAX_ARGUMENTS
from greycells.graph.lowering import Extras
from greycells.graph.node import Node, ordered
from greycells.graph.operations import if_positive, log, maximum, minimum
from greycells.graph.program import Buffer, Program, Rows
from greycells.layers.heads import HeadDirection
from greycells.layers.stack import Stack
from greycells.networks import operations as ops
from greycells.networks.operations.elementwise import argument
from greycells.networks.operations.inputs import INPUT_CLIP
from greycells.networks.operations.log_mel import FLOOR
from greycells.networks.streaming.builder import (
    OUTPUT,
    AffineMap,
    Clock,
    Clocked,
    LayerStates,
    RingBuffer,
    StreamBuilder,
    Value,
)

LARGEST_GROUPED = 2**25  # weights, of the block-diagonal matrix of a convolution with groups
_TICK = Buffer("tick", Rows.INPUT, 0)


class Context(NamedTuple):
    """What a rule knows beside its operation and the arguments."""

    stream: StreamBuilder
    weights: Any  # what the operation declared
    width: int  # of its first argument
    clock: Clock | None  # of that argument's axis, if it has a stride


def _standardize(at: Context, op: ops.Standardize, x: Value) -> Value:
    """The centre is taken off before the stream, in float64, and `Rescale`'s put back after it."""
    return at.stream.elementwise(
        lambda x, spread: minimum(maximum(x / spread, -INPUT_CLIP), INPUT_CLIP),
        [x, AffineMap({}, op.spread)],
    )


def _rescale(at: Context, op: ops.Rescale, x: Value) -> Value:
    if isinstance(x, AffineMap):
        return x.times(op.spread)
    return at.stream.elementwise(lambda x, spread: x * spread, [x, AffineMap({}, op.spread)])


def _linear(at: Context, op: ops.Linear, x: Value) -> Value:
    return at.stream.affine(x, *at.weights.arrays)


def _recurrence(at: Context, op: object, x: Value) -> Value:
    stack: Stack = at.weights
    firsts = []
    for (direction,) in stack.layers:
        if isinstance(direction, HeadDirection):
            x = at.stream.heads(direction, x, at.clock)
        else:
            x = at.stream.recurrent(direction, x, at.clock)
        firsts.append(at.stream.next_state - len(at.stream.stages[-1].state_widths))
    for place in range(len(stack.cell.states)):
        at.stream.states.append(LayerStates([first + place for first in firsts]))
    return x


def _norm(at: Context, op: ops.Norm, x: Value) -> Value:
    ((direction,),) = at.weights.layers
    program = Program(direction.step.program(Extras()).stores[:1])
    sources = {direction.step.input: at.stream.source(x)}
    return at.stream.add(Stage(program, direction.sizes, sources))


def _stride(at: Context, op: ops.Stride, x: Value) -> Clock:
    """A counter of the steps since the latest that was kept, which ticks when it is zero."""
    stream, state = at.stream, Buffer("lag", Rows.STATE, 0)
    old = state.load()
    new = if_positive(op.stride - 1.5 - old, old + 1, 0.0)
    new = if_positive(_TICK.load(), new, old) if at.clock else new
    program = Program(((OUTPUT.slot(), new), (state.slot(), new)))
    stream.states.append(LayerStates([stream.next_state]))
    lag = stream.add(Stage(program, (1,), {_TICK: at.clock.tick} if at.clock else {}))
    ticks = at.clock[:1] if at.clock else ()
    tick = stream.elementwise(lambda lag, tick=1.0: if_positive(lag, 0.0, tick), [lag, *ticks])
    return _clock(at, tick, lag)


def _clock(at: Context, tick: int, lag: int) -> Clock:
    started = Buffer("started", Rows.STATE, 0).slot()
    due = if_positive(started.load(), _TICK.load(), 1.0)
    program = Program(((OUTPUT.slot(), due), (started, maximum(started.load(), 1.0))))
    begun = at.clock.begun if at.clock else None
    return Clock(tick, lag, at.stream.add(Stage(program, (1,), {_TICK: tick})), begun)


def _window(at: Context, x: Value, depth: int, **options: Any) -> int:
    source = at.stream.source(x)
    at.stream.states.append(RingBuffer(at.stream.next_state))
    tick = at.clock.tick if at.clock else None
    return at.stream.add(Window(source, at.width, depth, tick=tick, **options))


def _convolution(at: Context, op: ops.Convolution, x: Value, clock: Clock | None = None) -> Value:
    strided = {"lag": clock.lag, "due": clock.due} if clock else {}
    taps = _window(at, x, op.history, taps=op.kernel, dilation=op.dilation, **strided)
    weights, biases = zip(*(affine.arrays for affine in at.weights), strict=True)
    bias = np.zeros((1, op.size)) if op.bias is None else np.hstack(biases)
    if op.is_depthwise(at.width):
        if op.kernel <= MAX_ARGUMENTS:
            return _depthwise(at, op, taps, weights[0], bias)
        weights = tuple(weights[0].reshape(op.kernel, -1).T[:, None])
    # Groups are the blocks of one matrix.
    if op.groups > 1 and op.size * op.kernel * at.width > LARGEST_GROUPED:
        raise InputError(
            f"This network cannot stream: the groups of the convolution {op.name!r} would become "
            f"one matrix of over {LARGEST_GROUPED:,} weights. Make it narrower, or depthwise with "
            f"a kernel of up to {MAX_ARGUMENTS}."
        )
    whole = np.zeros((op.groups, op.size // op.groups, op.kernel, op.groups, at.width // op.groups))
    for group, weight in enumerate(weights):
        whole[group, :, :, group] = weight.reshape(len(weight), op.kernel, -1)
    return at.stream.affine(taps, whole.reshape(op.size, -1), bias)


def _taps(at: Context, op: ops.Taps, x: Value, *like: Value) -> Value | Clocked:
    """Where steps are lost, a counter runs down to the end of each window."""
    if op.keeps_steps:
        return _window(at, x, op.history, taps=op.kernel, dilation=op.dilation)
    stream, state = at.stream, Buffer("wait", Rows.STATE, 0)
    old = state.load()
    ahead = if_positive(op.stride - old, old, old - op.stride)
    new, left = (if_positive(ahead, old - 1, due) for due in (op.stride - 1.0, -1.0))
    if at.clock:
        new, left = (if_positive(_TICK.load(), each, old) for each in (new, left))
    program = Program(((OUTPUT.slot(), left), (state.slot(), new)))
    place = stream.next_state
    # The state's count, or -1 at the step that completes a window.
    wait = stream.add(Stage(program, (1,), {_TICK: at.clock.tick} if at.clock else {}))
    tick = stream.elementwise(lambda wait: if_positive(-wait, 1.0, 0.0), [wait])
    lag = stream.elementwise(
        lambda w: if_positive(-w, 0.0, maximum(op.stride - 1 - w, 0.0)), [wait]
    )
    begun = stream.elementwise(lambda wait: if_positive(op.stride - wait, 1.0, 0.0), [wait])
    clock = _clock(at, tick, lag)._replace(begun=begun)
    taps = _window(at, x, op.history, taps=op.kernel, dilation=op.dilation, lag=lag, due=clock.due)
    stream.states.append(LayerStates([place]))
    return Clocked(taps, clock)


def _kept_steps(at: Context, op: ops.KeptSteps, mask: Value) -> Clock:
    ticks = at.clock[:1] if at.clock else ()
    tick = at.stream.elementwise(
        lambda mask, tick=1.0: if_positive(mask, tick, 0.0), [at.stream.held(mask), *ticks]
    )
    return _clock(at, tick, lag=tick)  # only a stride's lag is ever read


def _depthwise(at: Context, op: ops.Convolution, taps: int, weight: Any, bias: Any) -> Value:
    x, w = Buffer("taps", Rows.INPUT, 0, op.kernel), Buffer("weight", Rows.SHARED, 0, op.kernel)
    b = Buffer("bias", Rows.SHARED, 0)
    terms = (x.slot(k).load() * w.slot(k).load() for k in range(op.kernel))
    program = Program(((OUTPUT.slot(), reduce(add, terms, b.load())),))
    return at.stream.add(Stage(program, (op.size,), {x: taps}, {w: weight, b: bias}))


def _log_mel(at: Context, op: ops.LogMel, x: Value, clock: Clock) -> Value:
    stream, mel, size = at.stream, op.mel, op.mel.window
    taps = _window(at, x, op.history, taps=size, lag=clock.lag, due=clock.due)
    turns = np.exp(-2j * np.pi * np.arange(size // 2) / size)
    frame = stream.elementwise(mul, [taps, AffineMap({}, mel.hann)])
    twiddles = AffineMap({}, np.concatenate([turns.real, turns.imag]))
    turning = stream.elementwise(lambda _, constant: constant, [taps, twiddles])  # when it is due
    spectrum = stream.add(Fourier(frame, turning, size))
    parts = [[Piece(spectrum, start, start + size)] for start in (0, size)]
    power = stream.elementwise(lambda re, im: re * re + im * im, parts)
    bit_reversed = np.arange(size).reshape([2] * (size.bit_length() - 1)).T.ravel()
    filters = np.pad(mel.filters, ((0, size // 2), (0, 0)))[bit_reversed]
    return stream.elementwise(
        lambda bands, centre, spread: (log(bands + FLOOR) - centre) / spread,
        [stream.affine(power, filters.T, None), AffineMap({}, op.centre), AffineMap({}, op.spread)],
    )


def _pool(at: Context, op: ops.Pool, x: Value) -> Value:
    if not op.window:
        return _recurrence(at, op, x)
    result = _window(at, x, op.window, pooling=op.kind)
    at.stream.states.append(LayerStates([at.stream.next_state - 1]))
    return result


def _elementwise(at: Context, op: ops.Elementwise, *args: Value) -> Value:
    return folded(op, args) or at.stream.elementwise(lambda *loads: op.expression(loads), args)


def folded(op: ops.Elementwise, args: tuple[Value, ...]) -> AffineMap | None:
    """A sum of affine maps, or one times constants, as one map. An ensemble's mean is such."""
    if not all(isinstance(arg, AffineMap) for arg in args):
        return None
    known: dict[Node, Any] = {argument(place): arg for place, arg in enumerate(args)}
    for node in ordered([result := op.expression(list(known))]):
        match node.op, [known[arg] for arg in node.args]:
            case "load", _:
                pass
            case "constant", _:
                known[node] = AffineMap({}, np.full(1, node.detail))
            case "add", (a, b):
                known[node] = a + b
            case "subtract", (a, b):
                known[node] = a + b.times(-np.ones(1))
            case "multiply", (a, b) if not (a.matrices and b.matrices):
                known[node] = a.times(b.bias) if a.matrices else b.times(a.bias)
            case "divide", (a, b) if not b.matrices and b.bias.all():
                known[node] = a.times(1 / b.bias)
            case _:
                return None
    return known[result]


def _frame(at: Context, op: ops.Frame, x: Value) -> Value:
    if at.clock and op.carried:
        raise InputError("This network cannot stream: a frame with states follows a stride.")
    source = at.stream.source(x)
    at.stream.states += [LayerStates([at.stream.next_state + i]) for i in range(len(op.carried))]
    return at.stream.add(op.stage(at.weights, source))


def _slice(at: Context, op: ops.Slice, x: Value) -> Value:
    return [Piece(at.stream.source(x), op.start, op.stop)]


def _concat(at: Context, op: ops.Concat, *parts: Value) -> Value:
    return [piece for part in parts for piece in at.stream.pieces(part)]


def _sum(at: Context, op: ops.Sum, x: Value) -> Value:
    return at.stream.affine(x, np.ones((1, at.width)), None)


def _repeat(at: Context, op: ops.Repeat, x: Value) -> Value:
    return [Piece(at.stream.source(x), 0, at.width, op.times)]


def _softmax(at: Context, op: ops.Softmax, x: Value) -> Value:
    return at.stream.softmax(x, op.log)


def _unchanged(at: Context, op: object, x: Value, *like: Value) -> Value:
    return x


# Inputs, their embeddings and shared values need no rule: the stream is given them.
RULES: dict[type, Callable[..., Any]] = {
    ops.Standardize: _standardize,
    ops.Rescale: _rescale,
    ops.Linear: _linear,
    ops.Recurrence: _recurrence,
    ops.Stride: _stride,
    ops.Convolution: _convolution,
    ops.LogMel: _log_mel,
    ops.Taps: _taps,
    ops.KeptSteps: _kept_steps,
    ops.TakeSteps: _unchanged,
    ops.HoldSteps: _unchanged,  # between its steps, a recurrent layer holds its output
    ops.Pool: _pool,
    ops.Elementwise: _elementwise,
    ops.Norm: _norm,
    ops.Softmax: _softmax,
    ops.Frame: _frame,
    ops.Slice: _slice,
    ops.Concat: _concat,
    ops.Repeat: _repeat,
    ops.Sum: _sum,
    ops.Dropout: _unchanged,
    ops.Last: _unchanged,
    ops.Broadcast: _unchanged,
}
