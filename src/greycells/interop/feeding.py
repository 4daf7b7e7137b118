"""The arrays that a task's exported graph reads, prepared as the task itself prepares them."""

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.data.word_features import Words
from greycells.errors import InputError
from greycells.tasks.supervised.reading import as_items
from greycells.tasks.tag.model import lists_of_strings
from greycells.tasks.translate.model import checked_sentences, encoded

Feed = dict[str, Array]


def onnx_inputs(model: Any, inputs: Any = None) -> Feed:
    """By name, for what the model's `predict` would be given."""
    model.info()  # which refuses a model that has not been fitted
    if model.kind == "forecast":
        return _windows(model.coming_windows(inputs)[1], model.panel_.rules.allow_negative)
    if model.kind in ("chain", "recurrent"):
        raise InputError("A layer's input needs no preparing. Pass it as x.")
    is_many = isinstance(inputs, Iterable) and not isinstance(inputs, str)
    if is_many and not isinstance(inputs, Sized):
        inputs = list(inputs)
    if not (is_many and len(inputs)):
        raise InputError("inputs must be a list of examples, at least one. For one, pass [item].")
    if model.kind == "language":
        return _tokens(Ragged.of(list(map(model.writer(*inputs).context, inputs))))
    if model.kind == "translate":
        reading, writing = model._tokenizers
        written = np.full((len(inputs), 1), writing.newline, np.int64)
        return _tokens(encoded(reading, checked_sentences(inputs, "inputs"))) | {"written": written}
    if model.kind == "tag":
        return _bags(model.schema_.words.encode(lists_of_strings(inputs, "inputs")))
    read = model.reader_.encode(as_items(inputs))
    if isinstance(read, Words):
        return _bags(read)
    return _padded(read.sequences.lengths, x=read.values)


def _padded(lengths: Array, **rows: Array) -> Feed:
    real, feed = np.arange(lengths.max()) < lengths[:, None], {"lengths": lengths}
    for name, values in rows.items():
        feed[name] = np.zeros((*real.shape, *values.shape[1:]), values.dtype)
        feed[name][real] = values
    return feed


def _tokens(ids: Ragged) -> Feed:
    return _padded(ids.sequences.lengths, x=ids.values.astype(np.int64))


def _bags(words: Words) -> Feed:
    """Each word's features side by side, filled up with feature 0 at a scale of 0."""
    bags = words.take(np.arange(len(words)))
    order = np.argsort(bags.positions, kind="stable")
    counts = np.bincount(bags.positions, minlength=bags.sequences.positions)
    each = _padded(counts, x=bags.features[order].astype(np.int64), scales=bags.scales[order])
    return _padded(bags.sequences.lengths, x=each["x"], scales=each["scales"])


def _windows(windows: Any, allow_negative: bool) -> Feed:
    """A row for each target of each series."""
    which = np.arange(len(windows.rows))
    batch, baselines = windows.take(which), [track.baseline for track in windows.tracks]
    transforms = [(own.structure.power, own.scale, own.centre) for own in baselines]
    return {
        "x": batch.segments.reshape(len(which), batch.sequences.steps, -1),
        "line": batch.line,
        "baseline": windows.baselines(which),
        "spreads": windows.spreads(which),
        "units": np.column_stack([windows.units, transforms]),
    } | ({} if allow_negative else {"minimum": windows.minima(which)[:, None]})
