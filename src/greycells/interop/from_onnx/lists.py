"""The operators on lists of tensors, which ONNX calls sequences. Here a list is a tuple."""

import numpy as np

from greycells.interop.from_onnx.calls import Call, rule
from greycells.interop.symbolic.symbol import Value, rearranged

Tensors = tuple[Value, ...]


@rule("SequenceEmpty", "SequenceConstruct")
def _construct(call: Call, *tensors: Value) -> Tensors:
    call("dtype")
    return tensors


@rule("SequenceInsert")
def _insert(call: Call, tensors: Tensors, x: Value, position: Value = None) -> Tensors:
    (place,) = np.ravel(call.argument("position", position, len(tensors)))
    return *tensors[:place], x, *tensors[place:]


@rule("SequenceLength")
def _length(call: Call, tensors: Tensors) -> Value:
    return np.array(len(tensors), np.int64)


@rule("SequenceAt")
def _at(call: Call, tensors: Tensors, position: Value) -> Value:
    return tensors[np.ravel(call.argument("position", position)).item()]


@rule("SplitToSequence")
def _split(call: Call, x: Value, sizes: Value = None) -> Tensors:
    axis, squeezes = call("axis", 0), not call("keepdims", 1) and sizes is None
    sizes, length = call.argument("split", sizes, 1), x.shape[axis]
    ends = np.cumsum(sizes)[:-1] if np.ndim(sizes) else np.arange(sizes, length, sizes)
    call.budget.spend("Its result", (len(ends), 1_000))  # each part is an object of its own
    parts = rearranged(lambda x: np.split(x, ends, axis), x)
    return tuple(rearranged(lambda x: x.squeeze(axis), y) if squeezes else y for y in parts)


@rule("ConcatFromSequence")
def _concat(call: Call, tensors: Tensors) -> Value:
    call.check_size(sum(x.size for x in tensors))
    join, axis = np.stack if call("new_axis") else np.concatenate, call("axis")
    return rearranged(lambda *parts: join(parts, axis), *tensors)
