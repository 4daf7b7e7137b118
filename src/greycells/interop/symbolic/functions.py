"""Products, reductions and norms of symbols. Given only constants, they give constants."""

import math
from collections.abc import Sequence
from functools import partial
from operator import mul

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.graph.node import Node
from greycells.graph.operations import exp, log, sqrt
from greycells.graph.tracing import CellParameters, cell
from greycells.interop.layers import embedding_of
from greycells.interop.symbolic.sources import SEQUENCE, TIME
from greycells.interop.symbolic.symbol import Symbol, Value, apply, rearranged, tracer_of
from greycells.networks import operations as ops
from greycells.networks.operations.elementwise import argument

_OF_EMPTY = {"max": -np.inf, "min": np.inf}


@cell
def running_sum(p: CellParameters, x: Node, total: Node) -> Node:
    return total + x


def matmul(a: Value, b: Value) -> Value:
    """As NumPy's. A constant matrix becomes a trainable weight."""
    if tracer_of(a, b) is None:
        return np.asarray(a @ b)
    if a.ndim == 1 or b.ndim == 1:
        return matmul(a[None], b)[..., 0, :] if b.ndim > 1 else matmul(a, b[:, None])[..., 0]
    if a.shape[-1] != b.shape[-2]:
        raise InputError(f"It reads {b.shape[-2]} features, but is given {a.shape[-1]}.")
    if not isinstance(a, Symbol):
        return matmul(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    if b.ndim == 2:
        return grouped_product(a[..., None, :], b.swapaxes(0, 1)[None])[..., 0, :]
    return reduce(a[..., None, :] * a.tracer.learned(b, "weight").swapaxes(-1, -2)[..., None, :, :])


def grouped_product(x: Value, matrices: Value) -> Value:
    """(..., groups, depth) times (groups, columns, depth) is (..., groups, columns)."""
    if (tracer := tracer_of(x, matrices)) is None:
        return np.einsum("...gd,gcd->...gc", x, matrices)
    is_depthwise = len(matrices) > 1 == matrices.shape[1]
    if isinstance(matrices, Symbol) or is_depthwise:
        return reduce(x[..., None, :] * tracer.learned(matrices, "weight"))
    return tracer.product(x, matrices)


def biased(x: Value, bias: Value | None) -> Value:
    """A constant bias becomes a trainable weight."""
    if bias is None:
        return x
    return x + weight_for(x, bias, "bias")


def weight_for(x: Value, weight: Value, role: str = "weight") -> Value:
    """A constant that broadcasts to the shape of `x`. It is trainable if `x` is a symbol."""
    if np.broadcast_shapes(x.shape, weight.shape) != x.shape:
        raise InputError(f"Its {role}, of the shape {weight.shape}, does not fit {x.shape}.")
    return x.tracer.learned(weight, role) if isinstance(x, Symbol) else weight


def reduce(x: Value, kind: str = "sum", axes: Sequence[int] = (-1,), keep: bool = False) -> Value:
    """The "sum", "mean", "max" or "prod" over some axes, of which one may be time."""
    axes = np.lib.array_utils.normalize_axis_tuple(tuple(axes), x.ndim)
    if not isinstance(x, Symbol) or not x.size:
        lowest = {} if x.size or kind not in _OF_EMPTY else {"initial": _OF_EMPTY[kind]}
        array = np.zeros(x.shape) if isinstance(x, Symbol) else x
        array = array if x.size and array.dtype.kind in "iu" else array.astype(np.float64)
        return np.asarray(getattr(np, kind)(array, axis=axes, keepdims=keep, **lowest))
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    for axis in axes:
        while kind == "prod" and (size := x.shape[axis]) > 1:
            even = padded(x, [(0, size % 2 * (each == axis)) for each in range(x.ndim)], fill=1)
            x = mul(*rearranged(partial(np.split, indices_or_sections=2, axis=axis), even))
        if is_time(x, axis):
            steps = Steps(x, axis)
            x = steps.restored(_over_time(x, kind, steps))
    depth = math.prod(x.shape[axis] for axis in axes)
    if depth > 1:
        ids = np.moveaxis(x.ids, axes, range(-len(axes), 0)).reshape(-1, 1, depth)
        x = x.tracer.mapped(argument(0), ids, "maximum" if kind == "max" else "map")
        x = x * (1 / depth) if kind == "mean" else x
    return x.reshape(kept if keep else [n for axis, n in enumerate(kept) if axis not in axes])


class Steps:
    """A symbol one of whose axes is time, as the `features` of each step on the tracer's `axis`."""

    def __init__(self, x: Symbol, place: int) -> None:
        ids = np.moveaxis(x.ids, place, -1)
        self._place, self._shape, lines = place, ids.shape[:-1], ids.reshape(-1, ids.shape[-1])
        self._order = np.argsort(x.tracer.located(lines[:, 0]).sequence, kind="stable")
        found = None
        if len(lines) % x.tracer.batch == 0:
            by_sequence = lines[self._order].reshape(x.tracer.batch, -1, lines.shape[1])
            found = x.tracer.in_order(Symbol(x.tracer, by_sequence.swapaxes(1, 2)))
        if found is None:
            raise InputError("It reads only some of each sequence's steps, or reorders them.")
        self.axis, self.features = found

    def restored(self, y: Symbol) -> Symbol:
        """From (batch, other steps, features, ...) to the symbol's own axes, and then those."""
        lines = y.ids.swapaxes(1, 2).reshape(-1, y.shape[1], *y.shape[3:])[np.argsort(self._order)]
        ids = lines.reshape(*self._shape, *lines.shape[1:])
        return Symbol(y.tracer, np.moveaxis(ids, len(self._shape), self._place))


def is_time(x: Value, axis: int) -> bool:
    """Whether steps change along this axis."""
    if not isinstance(x, Symbol) or x.tracer.is_frame:
        return False
    at = x.tracer.located(x.ids)
    latest = np.where(at.axis >= TIME, at.step, -1).max(axis, keepdims=True)
    return bool(((at.axis >= TIME) & (at.step != latest)).any())


def _over_time(x: Symbol, kind: str, steps: Steps) -> Symbol:
    tracer, features, width = x.tracer, steps.features, steps.features.size
    operation: ops.Operation = ops.Pool("", "mean" if kind == "mean" else "max")
    if kind == "sum":
        sums = tracer.layer(ops.Recurrence.of("", running_sum, width), features, width, steps.axis)
        operation, features = ops.Last(), tracer.located(sums.ids[0, 0]).address
    pooled: Symbol = tracer.layer(operation, features, width, SEQUENCE)
    return pooled


def softmax(x: Value, axis: int = -1, logarithm: bool = False) -> Value:
    if isinstance(x, Symbol) and not x.tracer.is_frame and not is_time(x, axis):
        ids = np.moveaxis(x.ids, axis, -1)
        rows = x.tracer.by_row(ids.reshape(-1, ids.shape[-1]))
        if len(rows.addresses) == 1:
            y = x.tracer.layer(ops.Softmax(logarithm), rows.addresses[0], ids.shape[-1], rows.axis)
            return Symbol(x.tracer, np.moveaxis(rows.restored(y.ids).reshape(ids.shape), -1, axis))
    shifted = x - reduce(x, "max", [axis], keep=True)
    total = reduce(powers := apply(exp, shifted), "sum", [axis], keep=True)
    return shifted - apply(log, total) if logarithm else powers / total


def normalised(x: Value, axes: Sequence[int], epsilon: float, centred: bool = True) -> Value:
    """With a mean square of 1 over these axes; and if `centred`, a mean of 0."""
    x = x - reduce(x, "mean", axes, keep=True) if centred else x
    variance = reduce(x * x, "mean", axes, keep=True)
    return x * apply(lambda variance: 1 / sqrt(variance + epsilon), variance)


def embedding(table: Array, tokens: Symbol) -> Symbol:
    """A (tokens, size) table's rows for one of the tracer's inputs of tokens."""
    tracer, (count, size) = tokens.tracer, table.shape
    rows = tracer.by_row(tokens.ids.reshape(-1, 1))
    source = tracer.sources.whole(rows.addresses)
    if source is None or source.kind != "input" or source.detail is None:
        raise InputError("Its indices are computed. They must be constant, or an input of tokens.")
    source.detail = min(source.detail or count, count)
    operation = embedding_of(table)
    found = tracer.layer(operation, source.addresses, size, TIME, weights={"weight": table})
    return Symbol(tracer, rows.restored(found.ids).reshape(*tokens.shape, size))


def padded(
    x: Value, widths: Sequence[tuple[int, int]], mode: str = "constant", fill: Value = 0
) -> Value:
    """As NumPy's `pad`, except that a negative width crops."""
    cuts = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)
    more = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant":
        return rearranged(lambda array: np.pad(array[cuts], more, mode), x)  # type: ignore[call-overload]
    return rearranged(lambda array, fill: np.pad(array, more, constant_values=fill)[cuts], x, fill)
