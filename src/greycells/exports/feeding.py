"""Ragged examples as the padded arrays that an export reads, by the names of its inputs."""

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.data.word_features import Words
from greycells.exports.scaling import OuterScaling
from greycells.networks.graph import Graph

Feed = dict[str, Array]


def feed_numbers(graph: Graph, raw: Ragged) -> Feed:
    return _padded(
        raw.sequences.lengths, x=OuterScaling.of(graph, graph.inputs[0]).apply(raw.values)
    )


def feed_samples(samples: Ragged) -> Feed:
    return _padded(samples.sequences.lengths, x=samples.values)


def feed_tokens(ids: Ragged) -> Feed:
    return _padded(ids.sequences.lengths, x=ids.values.astype(np.int64))


def feed_words(words: Words) -> Feed:
    """Each word's features side by side, filled up with feature 0 at a scale of 0."""
    bags = words.take(np.arange(len(words)))
    order = np.argsort(bags.positions, kind="stable")
    counts = np.bincount(bags.positions, minlength=bags.sequences.positions)
    each = _padded(counts, x=bags.features[order].astype(np.int64), scales=bags.scales[order])
    return _padded(bags.sequences.lengths, x=each["x"], scales=each["scales"])


def _padded(lengths: Array, **rows: Array) -> Feed:
    real, feed = np.arange(lengths.max()) < lengths[:, None], {"lengths": lengths}
    for name, values in rows.items():
        feed[name] = np.zeros((*real.shape, *values.shape[1:]), values.dtype)
        feed[name][real] = values
    return feed
