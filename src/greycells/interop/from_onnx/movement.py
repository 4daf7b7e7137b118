"""The operators that only rearrange values, or work out shapes and indices."""

import math
from functools import partial
from operator import add, mul
from typing import Any

import numpy as np
import onnx

from greycells.errors import InputError
from greycells.graph.operations import if_positive, maximum, minimum
from greycells.interop.from_onnx.calls import Call, constant, rule
from greycells.interop.symbolic.functions import embedding, is_time, padded
from greycells.interop.symbolic.symbol import Symbol, Value, apply, concatenate, rearranged

# What comes out of these is only values that went in at their first input (for Concat, at any).
MOVES = {"Identity", "Dropout", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
MOVES |= {"Slice", "Split", "Gather", "Concat", "Expand", "Tile", "Cast"}
_COMBINED: dict[str, Any] = {"add": add, "mul": mul, "max": maximum, "min": minimum}
_TO_THE_END = 2**31 - 1


@rule("Identity")
def _identity(call: Call, x: Value) -> Value:
    return x


@rule("Dropout")
def _dropout(call: Call, x: Value, ratio: Value = None, training: Value = None) -> list[Value]:
    call("seed")
    call("ratio")
    if call.argument("training_mode", training) and call.argument("ratio", ratio, 0.5):
        raise InputError("training_mode is not supported. Export it in eval mode.")
    return [x, np.broadcast_to(True, x.shape)]


@rule("Constant")
def _constant(call: Call) -> Value:
    if (tensor := call("value")) is not None:
        return call.file.array(tensor, call.budget)
    name = call.node.attribute[0].name
    if not name.startswith(("value_int", "value_float")):
        raise InputError(f"The attribute {name!r} is not supported.")
    return np.array(call(name), np.int64 if "int" in name else np.float32)


@rule("ConstantOfShape")
def _constant_of_shape(call: Call, shape: Value) -> Value:
    call.check_size(*constant("shape", shape))
    tensor = call("value")
    fill = np.float32(0) if tensor is None else call.file.array(tensor, call.budget).reshape(())
    return np.full(shape, fill)


@rule("Range")
def _range(call: Call, *ends: Value) -> Value:
    start, limit, delta = (constant("range", end).item() for end in ends)
    call.check_size(max(0, math.ceil((limit - start) / delta)))
    return np.arange(start, limit, delta, dtype=ends[0].dtype)


@rule("Shape")
def _shape(call: Call, x: Value) -> Value:
    return np.array(x.shape[call("start") : call("end")], np.int64)


@rule("Size")
def _size(call: Call, x: Value) -> Value:
    return np.array(x.size, np.int64)


@rule("Cast", "CastLike")
def _cast(call: Call, x: Value, like: Value = None) -> Value:
    call("saturate")
    call("round_mode")
    if like is None:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(call("to"))
    else:
        dtype = np.dtype(np.float32) if isinstance(like, Symbol) else like.dtype
    if dtype.kind not in "biuf":
        raise InputError(f"A cast to {dtype} is not supported.")
    if not isinstance(x, Symbol):
        return x.astype(dtype)
    if dtype.kind == "b":
        return apply(lambda x: if_positive(abs(x), 1.0, 0.0), x)
    owners = x.tracer.sources.owners(x.tracer.located(x.ids).address)
    is_whole = all(s.kind == "opaque" or isinstance(s.detail, int) for s in owners)
    if dtype.itemsize < 4 or not (dtype.kind == "f" or is_whole):
        raise InputError(f"It rounds to {dtype}, which is not supported.")
    return x


@rule("Transpose")
def _transpose(call: Call, x: Value) -> Value:
    return x.transpose(call("perm"))


@rule("Reshape")
def _reshape(call: Call, x: Value, shape: Value) -> Value:
    keeps, sizes = not call("allowzero"), call.argument("shape", shape)
    return x.reshape([x.shape[i] if keeps and not n else n for i, n in enumerate(sizes)])


@rule("Flatten")
def _flatten(call: Call, x: Value) -> Value:
    return x.reshape(math.prod(x.shape[: call("axis", 1)]), -1)


@rule("Squeeze")
def _squeeze(call: Call, x: Value, axes: Value = None) -> Value:
    axes = call.argument("axes", axes)
    return rearranged(lambda x: x.squeeze(None if axes is None else tuple(np.ravel(axes))), x)


@rule("Unsqueeze")
def _unsqueeze(call: Call, x: Value, axes: Value = None) -> Value:
    axes = tuple(np.ravel(call.argument("axes", axes)))
    return rearranged(lambda x: np.expand_dims(x, axes), x)


@rule("Slice")
def _slice(call: Call, x: Value, *operands: Value) -> Value:
    names, index = ("starts", "ends", "axes", "steps"), [slice(None)] * x.ndim
    starts, ends, axes, steps = map(call.argument, names, [*operands, *[None] * 4])
    parts = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    for axis, start, end, step in parts:
        size = x.shape[axis]  # of an example, which x[:, :100] would leave whole
        is_beyond = any(size < abs(n) < _TO_THE_END for n in (start, end)) or abs(step) > size
        if is_beyond and is_time(x, axis):
            raise InputError("It cuts at a fixed length, but a sequence may have any.")
        index[axis] = slice(max(start, -size), end, step)
    return x[tuple(index)]


@rule("Split")
def _split(call: Call, x: Value, sizes: Value = None) -> list[Value]:
    axis, count = call("axis", 0), len(call.node.output)
    call.one_of("num_outputs", count)
    sizes = call.argument("split", sizes) or [-(-x.shape[axis] // count)] * count
    return list(rearranged(lambda x: np.split(x, np.cumsum(sizes[:count]), axis)[:-1], x))


@rule("Gather")
def _gather(call: Call, x: Value, indices: Value) -> Value:
    axis = call("axis", 0)
    if isinstance(indices, Symbol) and not isinstance(x, Symbol):
        if axis or x.ndim != 2 or x.dtype.kind != "f":
            raise InputError("It is not an embedding of the input.")
        return embedding(x, indices)
    call.check_size(constant("index", indices).size, x.size // max(x.shape[axis], 1))
    return x[*[slice(None)] * range(x.ndim)[axis], indices, ...]


def _along(x: Value, indices: Value, axis: int) -> tuple[Any, ...]:
    if indices.ndim != x.ndim:
        raise InputError(f"Its indices are {indices.shape}, but its data {x.shape}.")
    index = list(np.indices(constant("index", indices).shape, sparse=True))
    index[axis] = indices
    return tuple(index)


@rule("GatherElements")
def _gather_elements(call: Call, x: Value, indices: Value) -> Value:
    return x[_along(x, indices, call("axis", 0))]


@rule("GatherND")
def _gather_nd(call: Call, x: Value, indices: Value) -> Value:
    shared = call("batch_dims", 0)
    outer = np.indices(constant("index", indices).shape[:-1], sparse=True)[:shared]
    call.check_size(*indices.shape[:-1], *x.shape[shared + indices.shape[-1] :])
    return x[*outer, *np.moveaxis(indices, -1, 0)]


@rule("ScatterND", "ScatterElements")
def _scatter(call: Call, x: Value, indices: Value, updates: Value) -> Value:
    reduction = call.one_of("reduction", "none", *_COMBINED)
    if call.operator == "ScatterND":
        index = tuple(np.moveaxis(constant("index", indices), -1, 0))
        call.check_size(*indices.shape[:-1], *x.shape[indices.shape[-1] :])
    else:
        index = _along(x, indices, call("axis", 0))
    places = np.arange(x.size).reshape(x.shape)[index].ravel()
    flat, updates = x.reshape(-1), updates.reshape(places.size)
    left = np.arange(places.size)
    while left.size:  # updates of the same place are applied one after another
        call.budget.spend("Its result", [x.size + 100_000 * (left.size < places.size)])
        now = left if reduction == "none" else left[np.unique(places[left], return_index=True)[1]]
        new = updates[now]
        if reduction != "none":
            new = apply(_COMBINED[reduction], flat[places[now]], new)
        flat, left = rearranged(partial(_replaced, places[now]), flat, new), np.setdiff1d(left, now)
    return flat.reshape(x.shape)


def _replaced(places: Any, old: Any, new: Any) -> Any:
    (result := old.copy())[places] = new
    return result


@rule("Concat")
def _concat(call: Call, *parts: Value) -> Value:
    call.check_size(sum(part.size for part in parts))
    return concatenate(list(parts), call("axis"))


@rule("Expand")
def _expand(call: Call, x: Value, shape: Value) -> Value:
    call.check_size(
        *(expanded := np.broadcast_shapes(x.shape, tuple(call.argument("shape", shape))))
    )
    return rearranged(lambda x: np.broadcast_to(x, expanded), x)


@rule("Tile")
def _tile(call: Call, x: Value, repeats: Value) -> Value:
    call.check_size(x.size, *constant("repeats", repeats))
    return rearranged(lambda x: np.tile(x, repeats), x)


@rule("Pad")
def _pad(call: Call, x: Value, pads: Value = None, fill: Value = None, axes: Value = None) -> Value:
    mode, widths = call.one_of("mode", "constant", "reflect", "edge", "wrap"), [(0, 0)] * x.ndim
    before, after = np.reshape(call.argument("pads", pads), (2, -1)).tolist()
    for axis, *own in zip(call.argument("axes", axes, range(x.ndim)), before, after, strict=True):
        widths[axis] = own[0], own[1]
    call.check_size(
        *(size + max(a, 0) + max(b, 0) for size, (a, b) in zip(x.shape, widths, strict=True))
    )
    return padded(x, widths, mode, call("value", 0) if fill is None else fill.reshape(()))


@rule("Trilu")
def _trilu(call: Call, x: Value, k: Value = None) -> Value:
    triangle = np.triu if call("upper", 1) else np.tril
    return rearranged(lambda x: triangle(x, call.argument("k", k, 0)), x)  # zero's id is 0


@rule("DepthToSpace")
def _depth_to_space(call: Call, x: Value) -> Value:
    block, (batch, _, height, width) = call("blocksize"), x.shape
    if call.one_of("mode", "DCR", "CRD") == "DCR":
        x = x.reshape(batch, block, block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, -1, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, -1, height * block, width * block)
