"""Check the arrays that `Network.fit` is given against the graph, and strip their padding."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.errors import InputError
from greycells.layers.padding import as_numbers
from greycells.models.losses import Loss
from greycells.networks import operations as ops
from greycells.networks.calling import several
from greycells.networks.graph import Graph
from greycells.networks.operations.ctc import BLANK, LARGEST_LATTICE, fewest_steps
from greycells.networks.types import SEQUENCE, Axis, Type

LABELS = Axis("the labels")

Lengths = dict[Axis, NDArray[np.int64]]


@dataclass(frozen=True)
class Column:
    """One input or target of all the examples. Without time, each has one row."""

    name: str
    type: Type
    rows: Ragged

    @property
    def input(self) -> ops.Input:
        return ops.Input(self.type.width, self.type.kind, self.type.axis.name)  # type: ignore[arg-type]

    @property
    def summary(self) -> str:
        """So that a misread array shows at once."""
        values, lengths = self.rows.values, self.rows.sequences.lengths
        span = f" from {np.nanmin(values):.4g} to {np.nanmax(values):.4g}" if values.size else ""
        what = "ids" if self.type.kind == "tokens" else f"{self.type.width:,} number(s)"
        if not self.type.axis.is_time:
            return f"{self.name}: {what}{span}, for each sequence."
        counts = " to ".join(f"{count:,}" for count in sorted({lengths.min(), lengths.max()}))
        each = f"{counts} labels" if self.type.axis == LABELS else f"each of {counts} steps"
        return f"{self.name}: {what}{span}, for {each}."


@dataclass(frozen=True)
class Arrays:
    """The inputs and the targets of all the examples."""

    inputs: list[Column]
    targets: list[Column]
    lengths: Lengths  # of each example, on every axis of the network

    def __len__(self) -> int:
        return len(self.inputs[0].rows)

    @property
    def columns(self) -> list[Column]:
        return [*self.inputs, *self.targets]

    @property
    def sequences(self) -> Sequences:
        """Of the input that has the most steps, which says how much work an example is."""
        return max((own.rows.sequences for own in self.inputs), key=lambda own: own.positions)

    def answer_counts(self, which: Array) -> Array:
        """How many rows each example has in the first loss."""
        first = self.targets[0]
        if first.type.axis == LABELS:
            return np.ones_like(which)
        return first.rows.sequences.lengths[which]

    def between(self, firsts: Array, lasts: Array) -> Arrays:
        """Those steps of each example that has any, where all the columns have the same steps."""
        has_any = firsts < lasts
        kept = Sequences.end_to_end((lasts - firsts)[has_any])
        places = kept.gathered((self.sequences.starts + firsts)[has_any])
        inputs, targets = (
            [replace(own, rows=Ragged(own.rows.values[places], kept)) for own in columns]
            for columns in (self.inputs, self.targets)
        )
        return Arrays(inputs, targets, {inputs[0].type.axis: kept.lengths})


def read_arrays(
    graph: Graph, losses: Sequence[Loss], x: Any, y: Any, lengths: Any, together: bool
) -> Arrays:
    """If the outputs go `together` to one function, `y` may have any number of parts."""
    types = [graph.types[value] for value in graph.inputs]
    padded = [
        Column(name, found, _input_rows(name, given, found))
        for (name, given), found in zip(_parts("X", x, len(types)), types, strict=True)
    ]
    whole = _on_every_axis(graph, padded)
    axes = list(dict.fromkeys(found.axis for found in types if found.axis.is_time))
    given = [] if lengths is None else _parts("lengths", lengths, len(axes))
    cuts = {axis: _lengths(*own, whole[axis]) for axis, own in zip(axes, given, strict=False)}
    inputs = [
        _checked(replace(own, rows=_cut(own.rows, cuts.get(own.type.axis)))) for own in padded
    ]
    real = _on_every_axis(graph, inputs)

    count = (len(y) if isinstance(y, tuple) and y else 1) if together else len(losses)
    each = losses if count == len(losses) else [losses[0]] * count
    targets = [
        _target(name, part, loss, graph.types[loss.value], real, whole)
        for (name, part), loss in zip(_parts("y", y, count), each, strict=True)
    ]
    return Arrays(inputs, targets, real)


def _parts(name: str, given: Any, count: int) -> list[tuple[str, Any]]:
    if count == 1:
        return [(name, given)]
    return [(f"{name}[{place}]", part) for place, part in enumerate(several(name, given, count))]


def _rows(name: str, given: Any, axis: Axis) -> Ragged:
    """From one array, or from a list of sequences. Any padding is still there."""
    with suppress(ValueError):  # the sequences differ in length
        given = np.asarray(given)
    if isinstance(given, np.ndarray) and (given.dtype != object or not given.ndim):
        array = as_numbers(name, given)
        if array.ndim <= axis.is_time or not len(array):
            wanted = "a sequence" if axis.is_time else "a value"
            raise InputError(
                f"{name} has shape {array.shape}, but must have {wanted} for each example."
            )
        array = array if axis.is_time else array[:, None]
        (batch, steps), rest = array.shape[:2], array.shape[2:]
        return Ragged(array.reshape(batch * steps, *rest), Sequences.equal(batch, steps))
    items = [as_numbers(f"{name}[{place}]", item) for place, item in enumerate(given)]
    items = items if axis.is_time else [item[None] for item in items]
    for place, item in enumerate(items):
        if not item.ndim or item.shape[1:] != items[0].shape[1:]:
            raise InputError(
                f"{name}[{place}] has shape {np.shape(given[place])}, but {name}[0] has "
                f"{np.shape(given[0])}. Only the number of steps may differ."
            )
    return Ragged.of(items) if items else _rows(name, [], axis)


def _input_rows(name: str, given: Any, wanted: Type) -> Ragged:
    if wanted.kind == "bags":
        raise InputError("This network reads a task's words. Train that task further, with init=.")
    rows = _rows(name, given, wanted.axis)
    row = () if wanted.kind == "tokens" else (wanted.width,)
    if rows.values.shape[1:] != row:
        what = "token ids" if wanted.kind == "tokens" else "numbers"
        raise InputError(
            f"{name} has shape {_shape(rows, wanted.axis)}, but the network reads {what} of the "
            f"shape {_spelled('batch', wanted.axis, 'time', row)}. Give an array, or a list of "
            "sequences." + " For one feature, add its axis with X[..., None]." * (row == (1,))
        )
    return rows


def _on_every_axis(graph: Graph, inputs: Sequence[Column]) -> Lengths:
    first = inputs[0]
    found = {SEQUENCE: np.ones(len(first.rows), np.int64)}
    for column in inputs:
        _require_count(column.name, column.rows, len(first.rows), first.name)
        own = column.rows.sequences.lengths
        if (place := _first(own != found.setdefault(column.type.axis, own))) is not None:
            raise InputError(
                f"{column.name}[{place}] has {own[place]:,} steps, but an input before it has "
                f"{found[column.type.axis][place]:,} there. Give all the same steps."
            )
        if (place := _first(own == 0)) is not None:
            raise InputError(f"{column.name}[{place}] has no steps. Leave that example out.")
    for value, operation, args in graph:
        axis = graph.types[value].axis
        if axis.steps:
            found[axis] = np.full_like(found[SEQUENCE], axis.steps)
        elif isinstance(operation, ops.Stride | ops.Taps):
            lost = operation.wait if isinstance(operation, ops.Taps) else 0
            found[axis] = -(-(found[graph.types[args[0]].axis] - lost).clip(0) // operation.stride)
    return found


def _lengths(name: str, given: Any, most: Array) -> NDArray[np.int64]:
    lengths = as_numbers(name, given)
    if lengths.shape != most.shape or lengths.dtype.kind not in "iu":
        raise InputError(
            f"{name} must be {len(most):,} whole numbers, one for each sequence, but has shape "
            f"{lengths.shape} and dtype {lengths.dtype}."
        )
    if (place := _first((lengths < 1) | (lengths > most))) is not None:
        raise InputError(
            f"{name}[{place}] is {lengths[place]}, but must be from 1 to X's {most[place]:,} steps."
        )
    return lengths.astype(np.int64)


def _cut(rows: Ragged, lengths: Array | None) -> Ragged:
    if lengths is None or (lengths == rows.sequences.lengths).all():
        return rows
    kept = Sequences.end_to_end(lengths)
    return Ragged(rows.values[kept.gathered(rows.sequences.starts)], kept)


def _target(
    name: str, given: Any, loss: Loss, output: Type, real: Lengths, whole: Lengths
) -> Column:
    if loss.targets in ("classes", "labels") and output.width < 2:
        raise InputError(
            f"{loss.name} needs a logit for each class, but the output is 1 wide. "
            "For yes or no, use loss='binary_cross_entropy'."
        )
    if loss.targets == "labels":
        return _labels(name, given, output, real[output.axis])
    steps, padded = real[output.axis], whole[output.axis]
    try:
        rows = _rows(name, given, output.axis)
    except InputError as error:
        if not (output.axis.is_time and isinstance(given, np.ndarray) and given.ndim == 1):
            raise
        raise InputError(
            f"{error} The network has an output for each step: for one for each sequence, end it "
            "with pool(x, 'last')."
        ) from None
    _require_count(name, rows, len(steps), "X")
    own, row = rows.sequences.lengths, rows.values.shape[1:]
    width = {"classes": 1, "anything": max((*row[:1], 1))}.get(loss.targets, output.width)
    fits_row = row == (width,) or (row, width) == ((), 1)
    place = _first((own != steps) & (own != padded) & (own != padded.max()))
    if not fits_row or (place is not None and own.min() == own.max()):
        time = padded.max() if padded.min() == padded.max() else "time"
        shape = () if loss.targets == "classes" else (width,)
        what = "a class id" if loss.targets == "classes" else "a target"
        raise InputError(
            f"{name} has shape {_shape(rows, output.axis)}, but {loss.name} needs {what} for "
            f"{output.axis}: {_spelled(len(steps), output.axis, time, shape)}."
            + " For one-hot rows, pass their argmax."
            * (not shape and row == (output.width,))
        )
    if place is not None:
        raise InputError(
            f"{name}[{place}] has {own[place]:,} steps, but the network's output has "
            f"{steps[place]:,} there. Give a target for {output.axis}."
        )
    rows = _cut(rows, steps)
    if loss.targets == "classes":
        classes = Ragged(rows.values.reshape(-1), rows.sequences)
        return _checked(Column(name, Type(output.width, output.axis, "tokens"), classes), "class")
    numbers = Ragged(rows.values.reshape(-1, width), rows.sequences)
    column = _checked(Column(name, Type(width, output.axis), numbers))
    if loss.targets == "probabilities":
        values = column.rows.values
        _refuse(column, (values < 0) | (values > 1), f"{loss.name} needs targets from 0 to 1.")
    return column


def _labels(name: str, given: Any, output: Type, steps: Array) -> Column:
    if not output.axis.is_time:
        raise InputError(
            "ctc needs logits for each step, but the output is pooled. Leave out pool."
        )
    rows = _rows(name, given, LABELS)
    _require_count(name, rows, len(steps), "X")
    if rows.values.ndim != 1:
        raise InputError(
            f"{name} has shape {_shape(rows, LABELS)}, but ctc needs a list of labels for each "
            "sequence."
        )
    if isinstance(given, np.ndarray) and given.ndim == 2:  # padded with blanks
        rows = _cut(rows, np.logical_or.accumulate(given[:, ::-1] != BLANK, axis=1).sum(axis=1))
    column = _checked(Column(name, Type(output.width, LABELS, "tokens"), rows), "label")
    _refuse(
        column, rows.values == BLANK, "ctc keeps that class for the blank. Count labels from 1."
    )
    needed = np.array(list(map(fewest_steps, column.rows.split())))
    if (place := _first(needed > steps)) is not None:
        raise InputError(
            f"The labels {name}[{place}] need {needed[place]:,} steps, one for each and a blank "
            f"between equal ones, but the network's output has {steps[place]:,} there. Leave that "
            "example out, or use a smaller stride."
        )
    if (place := _first(needed * steps > LARGEST_LATTICE)) is not None:
        raise InputError(
            f"Example {place} is too long for ctc: its {steps[place]:,} steps times its "
            f"{needed[place]:,} labels are over {LARGEST_LATTICE:,}. Cut it into shorter ones."
        )
    return column


def _checked(column: Column, noun: str = "token") -> Column:
    """In the dtype that kernels read."""
    values, (width, _, kind) = column.rows.values, column.type
    if kind == "tokens":
        is_id = (values >= 0) & (values < width) & (values == np.floor(values))
        _refuse(column, ~is_id, f"a {noun} id must be a whole number from 0 to {width - 1:,}.")
        values = values.astype(np.int32)
    elif kind == "raw":
        values = values.astype(np.float64)
    else:
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(values, np.float32)
        _refuse(column, ~np.isfinite(values), "training needs finite float32 numbers. Fill it in.")
    return replace(column, rows=Ragged(values, column.rows.sequences))


def _refuse(column: Column, is_wrong: Array, reason: str) -> None:
    if not is_wrong.any():
        return
    row, *rest = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
    sequences, value = column.rows.sequences, column.rows.values[row, *rest]
    example = sequences.owners[row]
    step = [row - sequences.starts[example]] * column.type.axis.is_time
    place = ", ".join(map(str, [example, *step, *rest * (column.type.width > 1)]))
    raise InputError(f"{column.name}[{place}] is {value}, but {reason}")


def _require_count(name: str, rows: Ragged, count: int, other: str) -> None:
    if len(rows) != count:
        raise InputError(
            f"{name} has {len(rows):,} examples, but {other} has {count:,}. Give one for each."
        )


def _first(is_so: Array) -> int | None:
    return int(is_so.argmax()) if is_so.any() else None


def _shape(rows: Ragged, axis: Axis) -> str:
    lengths = rows.sequences.lengths
    time = lengths[0] if lengths.min() == lengths.max() else "time"
    return _spelled(len(rows), axis, time, rows.values.shape[1:])


def _spelled(batch: object, axis: Axis, time: object, row: tuple[int, ...]) -> str:
    sizes = [batch, *[time] * axis.is_time, *row]
    return f"({', '.join(map(str, sizes))}{',' * (len(sizes) == 1)})"
