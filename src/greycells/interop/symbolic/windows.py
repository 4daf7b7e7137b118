"""Convolution and pooling, as index maps before a product or a reduction.

Arrays are (batch, channels, ...) as in PyTorch and ONNX. Any of the later axes may be time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greycells.errors import InputError
from greycells.interop.limits import Budget
from greycells.interop.symbolic.functions import Steps, biased, grouped_product, is_time, reduce
from greycells.interop.symbolic.symbol import (
    LARGEST,
    Symbol,
    Value,
    concatenate,
    rearranged,
    tracer_of,
)
from greycells.interop.symbolic.tracer import PAST_END, ZERO
from greycells.networks import operations as ops


class TooFewStepsError(InputError):
    """The example is too short to show what happens at each step."""


class Window(NamedTuple):
    """Along one axis, which is padded with so many elements `before` and `after`."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    is_centred: bool = False

    def centred(self) -> "Window":
        """With TensorFlow's padding "same", for an axis of time."""
        half = self.reach // 2
        return self._replace(before=half, after=self.reach - half, is_centred=True)

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation

    def count(self, size: int) -> int:
        if min(self[:3]) < 1:
            raise InputError("Its kernel, strides and dilations must be at least 1.")
        return (size + self.before + self.after - self.reach - 1) // self.stride + 1

    def places(self, size: int) -> np.ndarray:
        """(windows, kernel), which are outside the axis in the padding."""
        firsts = np.arange(self.count(size)) * self.stride - self.before
        return firsts[:, None] + np.arange(self.kernel) * self.dilation


def conv(
    budget: Budget, x: Value, weight: Value, bias: Value, windows: Sequence[Window], groups: int = 1
) -> Value:
    """`weight` is (outputs, channels / groups, *kernel)."""
    return _convolved(budget, taps(budget, x, windows), weight, bias, groups)


def conv_transpose(
    budget: Budget, x: Value, weight: Value, bias: Value, windows: Sequence[Window], groups: int = 1
) -> Value:
    """`weight` is (channels, outputs / groups, *kernel). The padding is cut off the result."""
    for axis in (order := _time_first(x, windows)):
        (window := windows[axis - 2]).count(size := x.shape[axis])
        if is_time(x, axis):
            if window.stride > 1:
                raise InputError("It makes more steps of time than it reads.")
            before, after = window.reach - window.before, window.reach - window.after
            x = _over_time(x, axis, window._replace(before=before, after=after))[..., ::-1]
            continue
        count = (size - 1) * window.stride + window.reach + 1 - window.before - window.after
        budget.spend("Its windows", (x.size // size, count, window.kernel))
        spread = (
            np.arange(count)[:, None] + window.before - np.arange(window.kernel) * window.dilation
        )
        x = _taken(x, axis, np.where(spread % window.stride, -1, spread // window.stride), 0)
    weight = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    weight = weight.reshape(-1, *weight.shape[2:])
    return _convolved(budget, _kernel_in_order(x, order), weight, bias, groups)


def pool(budget: Budget, x: Value, kind: str, windows: Sequence[Window]) -> Value:
    """The "sum", "mean" or "max" of each window. Padding is zeros, but is never the maximum."""
    found = taps(budget, x, windows, -LARGEST if kind == "max" else 0)
    return reduce(found, kind, range(-len(windows), 0))


def taps(budget: Budget, x: Value, windows: Sequence[Window], fill: float = 0) -> Value:
    """(batch, channels, *windows, *kernel)"""
    if x.ndim != 2 + len(windows):
        raise InputError(f"It has windows on {len(windows)} axes, but its input is {x.shape}.")
    for axis in (order := _time_first(x, windows)):
        count = (window := windows[axis - 2]).count(x.shape[axis])
        budget.spend("Its windows", (x.size // x.shape[axis], max(count, 0), window.kernel))
        if is_time(x, axis):
            if fill and (window.before or window.after):
                raise InputError("Max pooling over time cannot have padding. Export it without.")
            x = _over_time(x, axis, window)
        elif count < 1:
            raise InputError(f"Its kernel does not fit into the {x.shape[axis]} that it is given.")
        else:
            x = _taken(x, axis, window.places(x.shape[axis]), fill)
    return _kernel_in_order(x, order)


def _time_first(x: Value, windows: Sequence[Window]) -> list[int]:
    """The windows' axes. Another axis's padding belongs to no sequence, so it must come later."""
    return sorted(range(2, 2 + len(windows)), key=lambda axis: not is_time(x, axis))


def _kernel_in_order(x: Value, order: Sequence[int]) -> Value:
    """The kernel's axes were appended in this `order`."""
    first = x.ndim - len(order)
    return x.transpose(*range(first), *(first + np.argsort(order)))


def _taken(x: Value, axis: int, places: np.ndarray, fill: float) -> Value:
    size = x.shape[axis]
    x = concatenate([x, np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), fill)], axis)
    places = np.where((places >= 0) & (places < size), places, size)
    return rearranged(lambda array: np.moveaxis(array.take(places, axis), axis + 1, -1), x)


def _over_time(x: Symbol, axis: int, window: Window) -> Symbol:
    """Zeros that are already at either end join the window's own padding."""
    tracer, count = x.tracer, window.count(x.shape[axis])
    real = np.flatnonzero((np.moveaxis(x.ids, axis, 0) != ZERO).reshape(x.shape[axis], -1).any(1))
    before = window.before + int(real[0])
    after = window.after + x.shape[axis] - 1 - int(real[-1])
    steps = Steps(x[(slice(None),) * axis + (slice(real[0], real[-1] + 1),)], axis)
    is_shifted = window.is_centred and (before, after) != (window.before, window.after)
    if not 0 <= before <= window.reach or after < 0 or is_shifted:
        raise InputError("It pads the start of time by more than its kernel reaches, or cuts it.")
    # A causal convolution is often padded at both ends, and its end then cropped.
    operation = ops.Taps(
        "", *window[:3], before, min(after, window.reach - before), window.is_centred
    )
    own = -(-(tracer.steps[steps.axis] - operation.wait) // window.stride)
    if own < 3:
        raise TooFewStepsError("Its kernel and stride leave too few steps.")
    new_axis = steps.axis
    if not operation.keeps_steps:
        key = "axis", steps.axis, operation.wait, window.stride
        if (new_axis := tracer.known.setdefault(key, len(tracer.steps))) == len(tracer.steps):
            tracer.steps.append(own)
    found = tracer.layer(operation, steps.features, window.kernel * steps.features.size, new_axis)
    ids = found.ids.reshape(tracer.batch, own, window.kernel, -1).swapaxes(2, 3)
    ids = np.pad(ids, [(0, 0), (0, count - own), (0, 0), (0, 0)], constant_values=PAST_END)
    return steps.restored(Symbol(tracer, ids))


def _convolved(budget: Budget, found: Value, weight: Value, bias: Value, groups: int) -> Value:
    """The depth of the product is (*kernel, channels), as the steps of a window lie."""
    axes, (outputs, channels, *kernel) = weight.ndim - 2, weight.shape
    if found.shape[1] != channels * groups or found.shape[2 + axes :] != tuple(kernel):
        raise InputError(f"Its weight, {weight.shape}, does not fit {found.shape[1]} channels.")
    outer = len(found), *found.shape[2 : 2 + axes]
    size = budget.check("Its result", (*outer, outputs))
    if tracer_of(found, weight) is None:
        budget.spend("Its product", [size * (weight.size // outputs) // 16])
    x = found.reshape(len(found), groups, channels, -1, math.prod(kernel)).transpose(0, 3, 1, 4, 2)
    matrices = weight.reshape(groups, outputs // groups, channels, -1).swapaxes(2, 3)
    y = grouped_product(x.reshape(*outer, groups, -1), matrices.reshape(*matrices.shape[:2], -1))
    y = biased(y.reshape(*outer, outputs), bias)
    return y.transpose(0, axes + 1, *range(1, axes + 1))
