"""The arrays that a task's exported graph reads, prepared as the task itself prepares them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.tokenizers import Tokenizer, tokenizer_from_json
from greycells.data.word_features import WordFeatures, Words
from greycells.errors import InputError
from greycells.tasks.supervised.reading import Reader, as_items

Feed = dict[str, Array]


def onnx_inputs(model: Any, inputs: Any = None) -> Feed:
    """By name, for what the model's `predict` would be given."""
    model.info()  # which refuses a model that has not been fitted
    if model.kind == "forecast":
        return _windows(model.coming_windows(inputs)[1])
    if model.kind in ("chain", "recurrent"):
        raise InputError("A layer's input needs no preparing. Pass it as x.")
    if isinstance(inputs, str) or inputs is None or not len(inputs):
        raise InputError("inputs must be a list of examples, at least one. For one, pass [item].")
    if model.kind == "language":
        opening = model.to_file().description["opening"]
        return _tokens([model.tokenizer_.encode(text).tolist() or [opening] for text in inputs])
    if model.kind == "translate":
        return _sources(inputs, *map(tokenizer_from_json, model.schema_["tokenizers"]))
    if model.kind == "tag":
        return _bags(WordFeatures(**model.schema_["words"]).encode(inputs))
    encoded = Reader(model.schema_).encode(as_items(inputs))
    if isinstance(encoded, Words):
        return _bags(encoded)
    return _padded(encoded.sequences.lengths, x=encoded.values)


def _padded(lengths: Array, **rows: Array) -> Feed:
    real, feed = np.arange(lengths.max()) < lengths[:, None], {"lengths": lengths}
    for name, values in rows.items():
        feed[name] = np.zeros((*real.shape, *values.shape[1:]), values.dtype)
        feed[name][real] = values
    return feed


def _tokens(ids: Sequence[Any]) -> Feed:
    return _padded(np.array(list(map(len, ids))), x=np.concatenate(ids, dtype=np.int64))


def _sources(texts: Sequence[str], reading: Tokenizer, writing: Tokenizer) -> Feed:
    from greycells.tasks.translate.model import encoded

    ids = encoded(reading, [" ".join(text.split()) for text in texts])
    feed = _padded(ids.sequences.lengths, x=ids.values.astype(np.int64))
    return feed | {"written": np.full((len(texts), 1), writing.newline, np.int64)}


def _bags(words: Words) -> Feed:
    """Each word's features side by side, filled up with feature 0 at a scale of 0."""
    bags = words.take(np.arange(len(words)))
    order = np.argsort(bags.positions, kind="stable")
    counts = np.bincount(bags.positions, minlength=bags.sequences.positions)
    each = _padded(counts, x=bags.features[order].astype(np.int64), scales=bags.scales[order])
    return _padded(bags.sequences.lengths, x=each["x"], scales=each["scales"])


def _windows(windows: Any) -> Feed:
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
    }
