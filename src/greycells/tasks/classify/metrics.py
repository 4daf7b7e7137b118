"""How good a classifier's answers are."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Indices
from greycells.training.validation import Comparison

MOST_CELLS = 2**20  # of a confusion matrix that lists its zeros


def macro_f1(wanted: Indices, given: Indices) -> float:
    """The mean over the classes that occur on either side."""
    size = max(wanted.max(), given.max()) + 1
    hits = np.bincount(wanted[wanted == given], minlength=size)
    uses = np.bincount(wanted, minlength=size) + np.bincount(given, minlength=size)
    return float(np.mean(2 * hits[uses > 0] / uses[uses > 0]))


def confusion(names: Sequence[Any], wanted: Sequence[Any], given: Sequence[Any]) -> dict[Any, Any]:
    """`[label][prediction]` is a count. A large matrix's rows are Counters, which hold no zeros."""
    empty = dict.fromkeys(names, 0) if len(names) ** 2 <= MOST_CELLS else Counter()
    rows = {name: empty.copy() for name in names}
    for label, prediction in zip(wanted, given, strict=True):
        rows[label][prediction] += 1
    return rows


def compare_with_commonest(
    wanted: Indices, given: Indices, trained_on: Indices, unbalanced: bool
) -> Comparison:
    """With unbalanced classes accuracy says little, so each class counts alike."""
    counts = np.bincount(wanted)
    weights = len(wanted) / np.count_nonzero(counts) / counts[wanted] if unbalanced else 1.0
    return Comparison.of(
        "balanced accuracy" if unbalanced else "accuracy",
        weights * (given == wanted),
        "always the commonest class",
        weights * (np.bincount(trained_on).argmax() == wanted),
        higher_is_better=True,
    )
