"""Check a classifier's y: a label for each example, lists of labels, or an indicator matrix."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError

_LISTS = (list, tuple, set, frozenset, np.ndarray)


@dataclass(frozen=True)
class LabelSets:
    """Each example's labels. `columns` are those of an indicator matrix: names, or else places."""

    sets: list[list[Any]]
    columns: list[Any] | None = None

    @classmethod
    def of(cls, y: Any) -> LabelSets | None:
        """From lists of labels, or an indicator matrix. None if y is neither."""
        y = y.toarray() if hasattr(y, "toarray") else y  # as SciPy's sparse matrices have it
        cells = np.asarray(y, object)
        is_matrix = cells.ndim == 2 and cells.shape[1] > 1
        if is_matrix and ((cells == 0) | (cells == 1)).all():
            names = getattr(y, "columns", range(cells.shape[1]))
            if len(set(columns := _plain(names, range(len(names))))) < len(columns):
                raise InputError("Two of y's columns have one name. Give each label one column.")
            return cls([[columns[i] for i in np.flatnonzero(row)] for row in cells], columns)
        if not cells.ndim or getattr(y, "ndim", 1) > 1 or hasattr(y, "columns"):
            return None
        is_list = [isinstance(row, _LISTS) for row in cells]
        if not any(is_list):
            return None
        if not all(is_list):
            index = is_list.index(False)
            raise InputError(
                f"y[{index}] is {cells[index]!r:.60}, among lists. Give every example a list of "
                "labels, which may be empty."
            )
        rows = [list(row) for row in cells]
        places = [index for index, row in enumerate(rows) for _ in row]
        labels = iter(_plain(chain.from_iterable(rows), places))
        return cls([sorted(set(islice(labels, len(row)))) for row in rows])

    def counts(self) -> dict[Any, int]:
        """How many examples have each label, in the order of a new model's classes."""
        counts = Counter(chain.from_iterable(self.sets))
        return {label: counts[label] for label in self.columns or sorted(counts)}

    def matrix(self, classes: list[Any]) -> tuple[Array, list[Any]]:
        """(examples, labels) booleans for the classes, and then for the labels that are none."""
        index = {name: i for i, name in enumerate(classes)}
        if self.columns == list(range(len(self.columns or ()))) and index.keys() != {*self.columns}:
            if len(self.columns) != len(classes):
                raise InputError(
                    f"y has {len(self.columns):,} columns, but the model has {len(classes):,} "
                    "labels. Give a column for each of `classes_`, in that order."
                )
            index = {i: i for i in self.columns}
        unseen = sorted(set(chain.from_iterable(self.sets)) - index.keys(), key=str)
        index |= {name: i for i, name in enumerate(unseen, len(classes))}
        matrix = np.zeros((len(self.sets), len(index)), bool)
        rows = np.arange(len(self.sets)).repeat(list(map(len, self.sets)))
        matrix[rows, [index[label] for label in chain.from_iterable(self.sets)]] = True
        return matrix, unseen


def one_label_each(y: Any) -> list[Any]:
    labels = np.asarray(y, object)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels  # a table of one column
    if labels.ndim != 1:
        raise InputError(
            f"y must hold one label for each example, a list of labels, or a 0 or 1 for each "
            f"label, but has the shape {labels.shape}."
        )
    return _plain(labels, range(len(labels)))


def _plain(labels: Iterable[Any], places: Sequence[int]) -> list[Any]:
    """As Python's own strings or numbers. `places` are their examples' indices."""
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for index, label in zip(places, plain, strict=True):
        is_label = isinstance(label, str) or (isinstance(label, int | float) and _fits(label))
        if not is_label or isinstance(label, str) != isinstance(plain[0], str):
            raise InputError(f"y[{index}] is {label!r}. Labels must be all strings or all numbers.")
    return plain


def _fits(number: float) -> bool:
    """Whether a model file can hold it as a class."""
    return abs(number) < 2**63 if isinstance(number, int) else math.isfinite(number)
