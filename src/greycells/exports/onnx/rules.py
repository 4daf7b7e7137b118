"""What each operation becomes in ONNX."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from greycells.exports.blocks import Weights
from greycells.exports.onnx.arithmetic import affine, elementwise, normalised
from greycells.exports.onnx.builder import Builder
from greycells.exports.onnx.frames import frame_rows, frame_scan
from greycells.exports.onnx.stacks import run_stack
from greycells.exports.onnx.steps import Steps
from greycells.exports.scaling import OuterScaling
from greycells.graph.node import ordered
from greycells.networks import operations as ops
from greycells.networks.operations.bags import TINY
from greycells.networks.operations.elementwise import argument
from greycells.networks.operations.inputs import INPUT_CLIP
from greycells.networks.operations.log_mel import FLOOR
from greycells.networks.operations.states import NO_SUCH_STATE
from greycells.networks.types import SEQUENCE, Axis, Type
from greycells.storage.structs import require

VECTOR = ":vector"  # ends the name of a network's learned vector, which an input may have too


class Bags(NamedTuple):
    ids: str  # (time, batch, features), or (batch, features) with one bag for each sequence
    scales: str


class Kept(NamedTuple):
    times: str  # (time, batch): the steps that a mask keeps, and then the others
    counts: str  # (time, batch): how many it has kept so far


class Raw(NamedTuple):
    x: str
    outer: OuterScaling  # what the caller has done to it


@dataclass
class RuleContext:
    """A rule sets `final` if its operation has states, and adds to `axes` if it makes an axis."""

    onnx: Builder
    weights: Weights  # the whole network's
    declared: Any  # what the operation declared
    arguments: list[Type]
    result: Type
    axes: dict[Axis, Steps]
    raw_dtype: type[np.floating]
    initial: list[str]  # each (depth, batch, width)
    final: list[str] = field(default_factory=list)

    @property
    def steps(self) -> Steps:
        """Of the first argument."""
        return self.axes[self.arguments[0].axis]

    @property
    def width(self) -> int:
        return self.arguments[0].width

    def weight(self, name: str) -> str:
        return self.onnx.constant(self.weights[name], name)

    def counter(self, place: int) -> str:
        """An initial state that counts steps, as (batch,) integers."""
        return self.onnx.cast(self.onnx("Reshape", self.initial[place], [-1]), np.int64)

    def as_state(self, counts: str) -> str:
        """The inverse of `counter`."""
        return self.onnx("Unsqueeze", self.onnx.cast(counts, np.float32), [0, 2])


def _standardize(at: RuleContext, op: ops.Standardize, raw: Raw) -> str:
    onnx, (x, outer) = at.onnx, raw
    centred = onnx("Sub", x, outer.apply(op.centre))
    standard = onnx("Div", centred, (op.spread / outer.spread).astype(np.float32))
    return onnx("Where", onnx("IsNaN", x), 0.0, onnx("Clip", standard, -INPUT_CLIP, INPUT_CLIP))


def _rescale(at: RuleContext, op: ops.Rescale, x: str) -> str:
    spread, centre = op.spread.astype(at.raw_dtype), op.centre.astype(at.raw_dtype)
    return at.onnx("Add", at.onnx("Mul", at.onnx.cast(x, at.raw_dtype), spread), centre)


def _vector(at: RuleContext, op: ops.Vector) -> str:
    return at.onnx("Unsqueeze", at.onnx.constant(at.weights[op.name], op.name + VECTOR), [0])


def _constant(at: RuleContext, op: ops.Constant) -> str:
    return at.onnx.constant(op.values[None])


def _embedding(at: RuleContext, op: ops.Embedding, ids: str | Bags) -> str:
    onnx, table = at.onnx, at.weight(f"{op.name}.weight")
    if isinstance(ids, str):
        return onnx("Gather", table, ids)
    sums = onnx("MatMul", onnx("Unsqueeze", ids.scales, [-2]), onnx("Gather", table, ids.ids))
    return onnx("Squeeze", sums, [-2])


def _bag_slice(at: RuleContext, op: ops.BagSlice, x: Bags) -> Bags:
    onnx, ids = at.onnx, at.onnx("Sub", x.ids, op.start)
    kept = onnx("And", onnx("GreaterOrEqual", ids, 0), onnx("Less", x.ids, op.stop))
    return Bags(onnx("Where", kept, ids, 0), onnx("Where", kept, x.scales, 0.0))


def _tf_idf(at: RuleContext, op: ops.TfIdf, x: Bags) -> Bags:
    """Each occurrence of an id keeps its place, and gets its share of the id's weight."""
    onnx, steps = at.onnx, at.steps
    ids, scales = (onnx("Flatten", onnx.swap(each)) for each in (x.ids, steps.masked(x.scales)))
    rows = onnx("Unsqueeze", onnx("Range", 0, onnx("Squeeze", steps.batch), 1), [1])
    keys = onnx("Reshape", onnx("Add", ids, onnx("Mul", rows, at.width)), [-1])
    distinct, _, places = onnx.several(3, "Unique", keys)
    zeros, flat = onnx("Expand", 0.0, onnx("Shape", distinct)), onnx("Reshape", scales, [-1])
    totals = onnx("ScatterElements", zeros, places, flat, reduction="add")
    totals = onnx("Reshape", onnx("Gather", totals, places), onnx("Shape", ids))

    idf = onnx("Gather", np.append(op.idf, np.float32(0))[at.declared], ids)
    weighted = onnx("Mul", scales, idf)
    squared_length = onnx("ReduceSum", onnx("Mul", weighted, idf), [1])
    divisor = onnx("Mul", onnx("Add", totals, TINY), onnx("Add", squared_length, TINY))
    terms = onnx("Gather", at.declared.clip(0), ids)
    return Bags(terms, onnx("Div", weighted, onnx("Sqrt", divisor)))


def _skip_zeros(at: RuleContext, op: ops.SkipZeros, ids: str) -> str:
    """The padding is zeros already."""
    return at.onnx("GatherElements", ids, _kept_first(at, at.onnx("Greater", ids, 0)).times)


def _linear(at: RuleContext, op: ops.Linear, x: str) -> str:
    y = affine(at.onnx, at.weights, x, op.name, op.tied)
    if at.result.axis.is_time and x in at.steps.zero_padded:
        at.steps.finite_padded.add(y)
    return y


def _stride(at: RuleContext, op: ops.Stride, x: str) -> str:
    """Its value is the first step of each row that it keeps."""
    onnx, steps = at.onnx, at.steps
    lags = at.counter(0)
    passed = onnx("Add", steps.lengths, lags)
    shown = onnx("Div", onnx("Add", steps.shown, onnx("ReduceMax", lags)), op.stride)
    time = onnx("Max", shown, 1)  # Conv and the recurrent operators refuse a sequence of no steps
    lengths = onnx("Div", passed, op.stride)
    at.axes[at.result.axis] = Steps(onnx, steps.batch, time, lengths, steps.carried, shown)
    at.final = [at.as_state(onnx("Mod", passed, op.stride))]
    return onnx("Sub", op.stride - 1, lags)


def _convolution(at: RuleContext, op: ops.Convolution, x: str, firsts: str | None = None) -> str:
    onnx, steps = at.onnx, at.steps
    if op.causal:
        x = _after_past(at, x, op.history, op.reach)
    else:
        x = onnx("Pad", steps.masked(x), [op.reach // 2, 0, 0, op.reach - op.reach // 2, 0, 0])
    if firsts:
        x = _from_first(at, x, firsts, op.reach)
    y = onnx(
        "Conv",
        onnx("Transpose", x, perm=[1, 2, 0]),
        at.weight(f"{op.name}.weight"),
        *([] if op.bias is None else [at.weight(f"{op.name}.bias")]),
        strides=[op.stride],
        dilations=[op.dilation],
        group=op.groups,
    )
    return onnx("Transpose", y, perm=[2, 0, 1])


def _log_mel(at: RuleContext, op: ops.LogMel, x: str, firsts: str) -> str:
    """The transform is a convolution, since few runtimes have ONNX's own STFT."""
    onnx, mel = at.onnx, op.mel
    waves = mel.spectrum(np.eye(mel.window)).T[:, None]
    kernel = onnx.constant(np.concatenate([waves.real, waves.imag]).astype(np.float32))
    x = _from_first(at, _after_past(at, x, op.history, mel.window - 1), firsts, mel.window - 1)
    parts = onnx("Conv", onnx("Transpose", x, perm=[1, 2, 0]), kernel, strides=[mel.stride])
    squares = onnx("Transpose", onnx("Mul", parts, parts), perm=[2, 0, 1])
    power = onnx("MatMul", squares, np.tile(mel.filters, (2, 1)).astype(np.float32))
    centred = onnx("Sub", onnx("Log", onnx("Add", power, FLOOR)), op.centre.astype(np.float32))
    return onnx("Div", centred, op.spread.astype(np.float32))


def _after_past(at: RuleContext, x: str, depth: int, reach: int) -> str:
    """x, after as many steps of a state of this depth as a causal window reaches back."""
    history = at.onnx.concat([at.initial[0], x], 0)
    at.final = [at.steps.latest(history, depth)]
    return at.onnx.part(history, 0, depth - reach)


def _from_first(at: RuleContext, x: str, firsts: str, reach: int) -> str:
    """Each row from the first window that a stride keeps."""
    stride = at.arguments[1].width
    span = at.onnx("Mul", at.axes[at.result.axis].time, stride)
    return at.steps.stretch(x, firsts, at.onnx("Add", span, reach + 1 - stride))


def _taps(at: RuleContext, op: ops.Taps, x: str, *like: str) -> str:
    onnx, steps = at.onnx, at.steps
    waits = firsts = onnx("Expand", op.wait, steps.batch)
    if op.after:
        history = onnx("Pad", steps.masked(x), [op.history, 0, 0, op.history, 0, 0])
    else:
        history = onnx.concat([at.initial[0], x], 0)
        at.final = [steps.latest(history, op.history)]
    if at.initial[1:]:
        count = at.counter(1)
        is_first = onnx.cast(onnx("GreaterOrEqual", count, op.stride), np.int64)
        waits = firsts = onnx("Sub", count, onnx("Mul", is_first, op.stride))
    if op.centred:
        spare = onnx("Mod", onnx("Sub", steps.lengths, 1), op.stride)
        firsts = onnx(
            "Sub", op.before, onnx("Div", onnx("Max", onnx("Sub", op.reach, spare), 0), 2)
        )

    def windows(lengths: str) -> str:
        spans = onnx("Max", onnx("Sub", lengths, waits), 0)
        return onnx("Div", onnx("Add", spans, op.stride - 1), op.stride)

    own = at.axes.setdefault(at.result.axis, steps.fewer(windows))
    if at.initial[1:]:
        strides = onnx("Mul", onnx("Max", own.lengths, is_first), op.stride)
        passed = onnx("Sub", steps.lengths, strides)
        at.final.append(at.as_state(onnx("Sub", waits, passed)))
    offsets = np.arange(op.kernel)[:, None] * op.dilation - op.reach + op.after + op.history
    times = onnx("Add", onnx("Unsqueeze", onnx("Mul", own.numbers, op.stride), [1, 2]), firsts)
    times = onnx("Min", onnx("Add", times, offsets), onnx("Sub", onnx("Shape", history, end=1), 1))
    taps = onnx("Transpose", steps.at(history, times), perm=[0, 2, 1, 3])
    return onnx("Reshape", taps, [0, 0, at.result.width])


def _kept_steps(at: RuleContext, op: ops.KeptSteps, mask: str) -> Kept:
    return _kept_first(at, at.onnx("Greater", at.onnx("Squeeze", at.steps.masked(mask), [2]), 0.0))


def _kept_first(at: RuleContext, is_kept: str) -> Kept:
    """Make the axis of the steps that a (time, batch) mask keeps. TopK is a stable sort."""
    onnx, steps = at.onnx, at.steps
    kept = onnx.cast(is_kept, np.int64)
    lengths = onnx("ReduceSum", kept, [0], keepdims=0)
    at.axes[at.result.axis] = Steps(onnx, steps.batch, steps.time, lengths, steps.carried)
    return Kept(onnx.several(2, "TopK", kept, steps.time, axis=0)[1], onnx("CumSum", kept, 0))


def _take_steps(at: RuleContext, op: ops.TakeSteps, x: str, kept: Kept) -> str:
    return at.steps.at(x, kept.times)


def _hold_steps(at: RuleContext, op: ops.HoldSteps, x: str, kept: Kept, mask: str) -> str:
    return at.steps.at(at.onnx("Pad", x, [1, 0, 0, 0, 0, 0]), kept.counts)


def _started_recurrence(at: RuleContext, op: ops.StartedRecurrence, x: str, *initial: str) -> str:
    at.initial = [at.onnx("Unsqueeze", part, [0]) for part in initial]
    outputs, at.final = _recurrence(at, op, x), []
    return outputs


def _final_state(at: RuleContext, op: ops.FinalState, outputs: str) -> str:
    require(op.part < len(finals := at.steps.finals.get(outputs, [])), NO_SUCH_STATE)
    return at.onnx("Squeeze", finals[op.part], [0])


def _unflatten(at: RuleContext, op: ops.Unflatten, x: str) -> str:
    onnx, carried = at.onnx, any(steps.carried for steps in at.axes.values())
    at.axes[at.result.axis] = Steps(onnx, at.steps.batch, onnx.constant([op.steps]), None, carried)
    return onnx.swap(onnx("Reshape", x, [0, op.steps, at.result.width]))


def _recurrence(at: RuleContext, op: ops.Recurrence, x: str) -> str:
    reverse = op.direction == "reverse"
    outputs, at.final = run_stack(at.steps, at.declared, at.weights, x, at.initial, reverse)
    at.steps.finals[outputs] = at.final
    return outputs


def _attention(at: RuleContext, op: ops.Attention, queries: str, keys: str, values: str) -> str:
    onnx, source = at.onnx, at.axes[at.arguments[1].axis]
    keys, values = (onnx.swap(source.masked(each)) for each in (keys, values))
    scores = onnx("MatMul", onnx.swap(queries), onnx("Transpose", keys, perm=[0, 2, 1]))
    shares = onnx("Softmax", onnx("Add", scores, source.attention_mask))
    return onnx.swap(onnx("MatMul", shares, values))


def _elementwise(at: RuleContext, op: ops.Elementwise, *args: str) -> str:
    values = {argument(place): arg for place, arg in enumerate(args)}
    for node in ordered([result := op.expression(list(values))]):
        if node not in values:
            values[node] = elementwise(at.onnx, node, [values[arg] for arg in node.args])
    return values[result]


def _norm(at: RuleContext, op: ops.Norm, x: str) -> str:
    return normalised(at.onnx, op.kind, x)


def _softmax(at: RuleContext, op: ops.Softmax, x: str) -> str:
    return at.onnx("LogSoftmax" if op.log else "Softmax", x)


def _dropout(at: RuleContext, op: ops.Dropout, x: str) -> str:
    return x


def _frame(at: RuleContext, op: ops.Frame, x: str) -> str:
    if not op.carried:
        return frame_rows(at.onnx, op, at.weights, x)
    outputs, at.final = frame_scan(at.steps, op, at.weights, x, at.initial)
    return outputs


def _slice(at: RuleContext, op: ops.Slice, x: str) -> str:
    return at.onnx.part(x, -1, op.start, op.stop)


def _concat(at: RuleContext, op: ops.Concat, *parts: str) -> str:
    return at.onnx.concat(parts, -1)


def _sum(at: RuleContext, op: ops.Sum, x: str) -> str:
    return at.onnx("ReduceSum", x, [-1])


def _repeat(at: RuleContext, op: ops.Repeat, x: str) -> str:
    copies = at.onnx("Expand", at.onnx("Unsqueeze", x, [-1]), [op.times])
    return at.onnx("Reshape", copies, [0] * (1 + at.result.axis.is_time) + [at.result.width])


def _pool(at: RuleContext, op: ops.Pool, x: str) -> str:
    rule = _pool_window if op.window else _pool_mean if op.kind == "mean" else _pool_max
    return at.onnx("Squeeze", rule(at, op, x), [0])


def _pool_mean(at: RuleContext, op: ops.Pool, x: str) -> str:
    onnx, (mean, count) = at.onnx, at.initial
    count = onnx("Add", count, at.steps.counts)
    excess = onnx("ReduceSum", at.steps.masked(onnx("Sub", x, mean)), [0])
    at.final = [onnx("Add", mean, onnx("Div", excess, onnx("Max", count, 1.0))), count]
    return at.final[0]


def _pool_max(at: RuleContext, op: ops.Pool, x: str) -> str:
    onnx, lowest = at.onnx, op.cell.states[0].start
    largest = onnx("ReduceMax", at.steps.masked(x, lowest), axes=[0])
    at.final = [so_far := onnx("Max", at.initial[0], largest)]
    if not at.steps.carried:
        return at.steps.unless_empty(largest, 0.0)
    return onnx("Where", onnx("Equal", so_far, lowest), 0.0, so_far)


def _pool_window(at: RuleContext, op: ops.Pool, x: str) -> str:
    assert op.window
    onnx, (past, count) = at.onnx, at.initial
    past = at.steps.latest(onnx.concat([past, x], 0), op.window)
    count = onnx("Min", onnx("Add", count, at.steps.counts), float(op.window))
    at.final = [past, count]
    is_real = onnx("Greater", count, np.arange(op.window, dtype=np.float32)[::-1, None, None])
    if op.kind == "mean":
        total = onnx("ReduceSum", onnx("Where", is_real, past, 0.0), [0])
        return onnx("Div", total, onnx("Max", count, 1.0))
    largest = onnx("ReduceMax", onnx("Where", is_real, past, -np.inf), axes=[0])
    return onnx("Where", onnx("Greater", count, 0.0), largest, 0.0)


def _last(at: RuleContext, op: ops.Last, x: str) -> str:
    onnx, steps = at.onnx, at.steps
    if (x, op.reversed) in steps.ends:
        return steps.ends[x, op.reversed]
    if not op.reversed:
        return steps.last(x)
    first = steps.unless_empty(onnx("Gather", x, 0), 0.0)
    return onnx("Where", np.arange(at.width) < at.width - op.reversed, steps.last(x), first)


def _tail(at: RuleContext, op: ops.Tail, x: str) -> str:
    onnx, steps = at.onnx, at.steps
    at.axes[at.result.axis] = Steps(
        onnx, steps.batch, onnx.constant([op.steps]), None, steps.carried
    )
    if op.exact:  # which fails for any other number of steps
        return onnx("Reshape", x, [op.steps, 0, 0])
    return steps.latest(onnx("Pad", x, [op.steps, 0, 0, 0, 0, 0]), op.steps)


def _flatten(at: RuleContext, op: ops.Flatten, x: str) -> str:
    return at.onnx("Flatten", at.onnx.swap(x))


def _flip(at: RuleContext, op: ops.Flip, x: str) -> str:
    return at.onnx("ReverseSequence", x, at.steps.lengths)


def _broadcast(at: RuleContext, op: ops.Broadcast, x: str, like: object) -> str:
    if (axis := at.result.axis) not in at.axes:
        return x
    steps = at.axes[axis]
    sizes = [steps.batch] if axis == SEQUENCE else [steps.time, steps.batch]
    return at.onnx("Expand", x, at.onnx.concat([*sizes, [1]], 0))


# An input needs no rule: the writer declares it.
RULES: dict[type, Callable[..., Any]] = {
    ops.Standardize: _standardize,
    ops.Rescale: _rescale,
    ops.Vector: _vector,
    ops.Constant: _constant,
    ops.BagSlice: _bag_slice,
    ops.TfIdf: _tf_idf,
    ops.Embedding: _embedding,
    ops.SkipZeros: _skip_zeros,
    ops.Linear: _linear,
    ops.Stride: _stride,
    ops.Convolution: _convolution,
    ops.LogMel: _log_mel,
    ops.Recurrence: _recurrence,
    ops.StartedRecurrence: _started_recurrence,
    ops.FinalState: _final_state,
    ops.Taps: _taps,
    ops.KeptSteps: _kept_steps,
    ops.TakeSteps: _take_steps,
    ops.HoldSteps: _hold_steps,
    ops.Unflatten: _unflatten,
    ops.Attention: _attention,
    ops.Elementwise: _elementwise,
    ops.Norm: _norm,
    ops.Softmax: _softmax,
    ops.Dropout: _dropout,
    ops.Frame: _frame,
    ops.Slice: _slice,
    ops.Concat: _concat,
    ops.Repeat: _repeat,
    ops.Sum: _sum,
    ops.Pool: _pool,
    ops.Last: _last,
    ops.Tail: _tail,
    ops.Flatten: _flatten,
    ops.Flip: _flip,
    ops.Broadcast: _broadcast,
}
