"""The operators that combine many elements: products, windows, reductions and norms."""

import math
from typing import Any

import numpy as np

from greycells.errors import InputError
from greycells.graph.operations import exp, if_positive, log, sqrt
from greycells.interop.from_onnx.calls import Call, constant, rule
from greycells.interop.symbolic import windows
from greycells.interop.symbolic.functions import (
    biased,
    is_time,
    matmul,
    normalised,
    reduce,
    softmax,
    weight_for,
)
from greycells.interop.symbolic.symbol import Symbol, Value, apply, moved, rearranged, tracer_of
from greycells.interop.symbolic.windows import Window

_PRODUCTS_PER_NUMBER = 16  # of the budget, where constants are multiplied


@rule("MatMul")
def _matmul(call: Call, a: Value, b: Value) -> Value:
    outer = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    call.check_size(*(shape := (*outer, *a.shape[-2:-1], *b.shape[1:][-1:])))
    if not tracer_of(a, b):
        call.budget.spend("Its product", [math.prod(shape) * a.shape[-1] // _PRODUCTS_PER_NUMBER])
    return matmul(a, b)


@rule("Gemm")
def _gemm(call: Call, a: Value, b: Value, c: Value = None) -> Value:
    a, b = (x.swapaxes(-1, -2) if call(name) else x for x, name in ((a, "transA"), (b, "transB")))
    alpha, beta = call("alpha", 1.0), call("beta", 1.0)
    y = _matmul(call, a, b if alpha == 1 else b * alpha)
    return biased(y, c if beta == 1 or c is None else c * beta)


@rule("Einsum")
def _einsum(call: Call, *values: Value) -> Value:
    left, arrow, result = call("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    spare = "".join(map(chr, range(0x3B1, 0x3C1)))  # for the axes of an ellipsis
    counts = [x.ndim - len(term) + 3 for x, term in zip(values, terms, strict=True)]
    terms = [
        term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, counts, strict=True)
    ]
    letters = sorted({*"".join(terms)})
    ellipsis = "".join(letter for letter in letters if letter in spare)
    once = "".join(letter for letter in letters if left.count(letter) == 1)
    result = result.replace("...", ellipsis) if arrow else ellipsis + once
    order, product = [*result, *(letter for letter in letters if letter not in result)], None
    for x, term in zip(values, terms, strict=True):
        axes = [
            np.arange(n).reshape(-1, *[1] * order[::-1].index(c))
            for c, n in zip(term, x.shape, strict=True)
        ]
        x = x[tuple(axes)][(None,) * (len(order) - max((a.ndim for a in axes), default=0))]
        call.check_size(*np.broadcast_shapes(x.shape, getattr(product, "shape", ())))
        product = x if product is None else product * x
    return reduce(product, "sum", range(len(result), len(order)))


def _windows(call: Call, x: Value, kernel: list[int], sizes: Any = None) -> list[Window]:
    """One for each axis. `sizes(axis, window)` is the size that a transposed one must give."""
    count = len(kernel)
    mode = call.one_of("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    strides, dilations = (call(name) or [1] * count for name in ("strides", "dilations"))
    pads = call("pads") or [0] * 2 * count
    found = [
        Window(*own)
        for own in zip(kernel, strides, dilations, pads[:count], pads[count:], strict=True)
    ]
    for axis, (window, size) in enumerate(zip(found, x.shape[2:], strict=True)):
        window.count(size)
        if sizes is not None:
            total = (size - 1) * window.stride + window.reach + 1 - sizes(axis, window)
        elif mode.startswith("SAME"):
            if window.stride > 1 and is_time(x, axis + 2):
                if mode == "SAME_LOWER":
                    raise InputError("With a stride, SAME_LOWER is not supported over time.")
                found[axis] = window.centred()
                continue
            total = max(0, window.reach - (size - 1) % window.stride)
        else:
            continue
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        found[axis] = window._replace(before=before, after=total - before)
    return found


def _kernel(call: Call, weight: Value) -> list[int]:
    kernel: list[int] = call.one_of("kernel_shape", list(weight.shape[2:]))
    return kernel


@rule("Conv")
def _conv(call: Call, x: Value, weight: Value, bias: Value = None) -> Value:
    own = _windows(call, x, _kernel(call, weight))
    return windows.conv(call.budget, x, weight, bias, own, call("group", 1))


@rule("ConvTranspose")
def _conv_transpose(call: Call, x: Value, weight: Value, bias: Value = None) -> Value:
    kernel, shape = _kernel(call, weight), call("output_shape")
    extra = call("output_padding") or [0] * len(kernel)
    is_same = any(a.name == "auto_pad" and a.s.startswith(b"SAME") for a in call.node.attribute)

    def size(axis: int, window: Window) -> int:
        wanted = shape[axis - len(kernel)] if shape else x.shape[axis + 2] * window.stride
        return int(wanted - extra[axis])

    own = _windows(call, x, kernel, size if shape or is_same else None)
    own = [w._replace(after=w.after - more) for w, more in zip(own, extra, strict=True)]
    return windows.conv_transpose(call.budget, x, weight, bias, own, call("group", 1))


@rule("MaxPool", "AveragePool")
def _pool(call: Call, x: Value) -> Value:
    call("storage_order")
    given = own = _windows(call, x, call("kernel_shape"))
    if call("ceil_mode"):  # a last window may overhang, if it starts before the padding
        if any(window.stride > 1 and is_time(x, axis) for axis, window in enumerate(own, 2)):
            raise InputError("ceil_mode is not supported over time.")
        own = [w._replace(after=max(w.after, min(w.after + w.stride - 1, w.reach))) for w in own]
    if call.operator == "MaxPool":
        return windows.pool(call.budget, x, "max", own)
    ones, counting = np.ones((1, 1, *x.shape[2:])), own
    if call("count_include_pad"):
        call.check_size(*(n + w.before + w.after for n, w in zip(x.shape[2:], given, strict=True)))
        ones = np.pad(ones, [(0, 0), (0, 0), *((w.before, w.after) for w in given)], "edge")
        counting = [
            w._replace(before=0, after=w.after - g.after) for w, g in zip(own, given, strict=True)
        ]
    counts = windows.pool(call.budget, ones, "sum", counting)
    return windows.pool(call.budget, x, "sum", own) / counts


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(call: Call, x: Value) -> Value:
    return reduce(x, "max" if "Max" in call.operator else "mean", range(2, x.ndim), keep=True)


@rule(*(f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2")))
@rule("ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def _reduce(call: Call, x: Value, axes: Value = None) -> Value:
    kind, keep = call.operator.removeprefix("Reduce"), bool(call("keepdims", 1))
    axes = np.ravel(call.argument("axes", axes, [])).tolist()
    is_optional = call("noop_with_empty_axes")
    axes = axes or ([] if is_optional else range(x.ndim))

    def total(value: Value, how: str = "sum") -> Value:
        return reduce(value, how, axes, keep)

    match kind:
        case "Min" if isinstance(x, Symbol) and x.size:
            y = 0 - total(0 - x, "max")
        case "L1":
            y = total(apply(abs, x))
        case "SumSquare":
            y = total(x * x)
        case "L2":
            y = apply(sqrt, total(x * x))
        case "LogSum":
            y = apply(log, total(x))
        case "LogSumExp":
            y = apply(log, total(apply(exp, x - reduce(x, "max", axes, True)))) + total(x, "max")
        case _:
            y = total(x, kind.lower())
    return y if isinstance(x, Symbol) else y > 0 if x.dtype == bool else y.astype(x.dtype)


@rule("CumSum")
def _cumulative_sum(call: Call, x: Value, axis: Value) -> Value:
    axis, size = constant("axis", axis).item(), x.shape[axis.item()]
    call.check_size(x.size, size)
    counted = np.tri(size, k=-call("exclusive", 0), dtype=bool)
    counted = counted.T if call("reverse") else counted
    terms = rearranged(lambda x: np.where(counted, np.moveaxis(x, axis, -1)[..., None, :], 0), x)
    return moved(reduce(terms), -1, axis)


@rule("Softmax", "LogSoftmax")
def _softmax(call: Call, x: Value) -> Value:
    is_logarithm = call.operator == "LogSoftmax"
    axis = call("axis", -1 if call.file.opset >= 13 else 1)
    if call.file.opset >= 13:
        return softmax(x, axis, is_logarithm)
    return softmax(x.reshape(*x.shape[:axis], -1), -1, is_logarithm).reshape(x.shape)


def _scaled(x: Value, scale: Value, bias: Value, axes: int = 0) -> Value:
    """The scale and the bias are learned, and have so many `axes` after their own."""
    index = ..., *[None] * axes
    return biased(x * weight_for(x, scale[index]), None if bias is None else bias[index])


@rule("BatchNormalization")
def _batch_norm(call: Call, x: Value, scale: Value, bias: Value, mean: Value, var: Value) -> Value:
    call.one_of("training_mode", 0)
    call.one_of("spatial", 1)
    call("momentum")
    if not scale.shape == bias.shape == mean.shape == var.shape:
        raise InputError("Its scale, bias, mean and variance differ in shape.")
    factor = scale / apply(sqrt, var + call("epsilon", 1e-5))
    return _scaled(x, factor, bias - mean * factor, x.ndim - 2)


@rule("InstanceNormalization", "GroupNormalization")
def _group_norm(call: Call, x: Value, scale: Value, bias: Value) -> Value:
    call("stash_type")
    groups = x.reshape(len(x), call("num_groups", x.shape[1]), -1, *x.shape[2:])
    y = normalised(groups, range(2, groups.ndim), call("epsilon", 1e-5))
    if scale.size != x.shape[1]:  # before opset 21, they are for each group
        return _scaled(y, scale, bias, x.ndim - 1).reshape(x.shape)
    return _scaled(y.reshape(x.shape), scale, bias, x.ndim - 2)


@rule("LayerNormalization", "RMSNormalization")
def _layer_norm(call: Call, x: Value, scale: Value, bias: Value = None) -> list[Value]:
    call("stash_type")
    axes, epsilon = range(x.ndim)[call("axis", -1) :], call("epsilon", 1e-5)
    results = [_scaled(normalised(x, axes, epsilon, "Layer" in call.operator), scale, bias)]
    if any(call.node.output[1:]):
        centred = x - (mean := reduce(x, "mean", axes, keep=True))
        results += [mean, 1 / apply(sqrt, reduce(centred * centred, "mean", axes, True) + epsilon)]
    return results


@rule("LpNormalization")
def _lp_norm(call: Call, x: Value) -> Value:
    axes, is_euclidean = [call("axis", -1)], call.one_of("p", 2, 1) == 2
    total = reduce(x * x if is_euclidean else apply(abs, x), "sum", axes, keep=True)
    return apply(lambda x, n: if_positive(n, x / (sqrt(n) if is_euclidean else n), 0.0), x, total)
