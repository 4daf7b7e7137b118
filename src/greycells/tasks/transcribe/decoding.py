"""Prefix beam search (Hannun et al., 2014): the likeliest text, over all paths that spell it."""

from collections import defaultdict
from heapq import nlargest

import numpy as np

from greycells.backends.protocol import Array
from greycells.networks.operations.ctc import BLANK, best_path

UNLIKELY = 1e-4  # times the probability of a step's likeliest class; below that, none is tried
EMPTY = 0  # the number of the empty prefix


def decoded(probabilities: Array, beam_size: int) -> list[int]:
    """The labels for one recording's (steps, classes). A beam of one is greedy decoding."""
    if beam_size == 1:
        return list(best_path(probabilities).tolist())
    prefixes = _Prefixes()
    beam = {EMPTY: (1.0, 0.0)}  # the probability of the paths that end in a blank, and the others'
    for row in probabilities:
        tried = np.argsort(-row)[: 2 * beam_size]
        tried = tried[row[tried] >= UNLIKELY * row[tried[0]]]
        sums: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for label, chance in zip(tried.tolist(), row[tried].tolist(), strict=True):
            for prefix, (blank, other) in beam.items():
                if label == BLANK:
                    sums[prefix][0] += chance * (blank + other)
                elif label == prefixes.last(prefix):
                    sums[prefix][1] += chance * other
                    sums[prefixes.extended(prefix, label)][1] += chance * blank
                else:
                    sums[prefixes.extended(prefix, label)][1] += chance * (blank + other)
        best = nlargest(beam_size, sums, key=lambda prefix: sum(sums[prefix]))
        scale = sum(sums[best[0]])  # or the products would soon round to zero
        beam = {prefix: (sums[prefix][0] / scale, sums[prefix][1] / scale) for prefix in best}
    return prefixes.labels(next(iter(beam)))


class _Prefixes:
    """A trie, so that a step costs the same however long the text has become."""

    def __init__(self) -> None:
        self._links = [(EMPTY, BLANK)]  # each prefix's parent and last label
        self._numbers: dict[tuple[int, int], int] = {}

    def last(self, prefix: int) -> int:
        return self._links[prefix][1]

    def extended(self, prefix: int, label: int) -> int:
        if (link := (prefix, label)) not in self._numbers:
            self._numbers[link] = len(self._links)
            self._links.append(link)
        return self._numbers[link]

    def labels(self, prefix: int) -> list[int]:
        found = []
        while prefix != EMPTY:
            prefix, label = self._links[prefix]
            found.append(label)
        return found[::-1]
