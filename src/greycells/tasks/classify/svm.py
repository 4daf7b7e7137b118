"""A linear support vector machine for each class against the rest, on sparse features.

Each minimises |w|² / 2 + Σ cost · max(0, 1 - y · score)², which is the squared hinge loss of
LIBLINEAR with C = 1. All are solved side by side, by nonlinear conjugate gradients.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array, Backend
from greycells.networks.operations.embedding import Bags

MOST_ITERATIONS = 60
TOLERANCE = 5e-5  # of the objective: an iteration that gains less is the last


class Design(NamedTuple):
    """The features of some examples: `terms` sparse ones, and then the `dense` ones."""

    sparse: Sequence[Bags]  # in pieces, which bounds the memory that it takes to make them
    terms: int
    dense: Array  # (examples, features)

    def times(self, backend: Backend, weight: Array) -> Array:
        """(examples, classes), for a weight of (features, classes)."""
        scores = self.dense @ weight[self.terms :]
        for rows, terms, values in self.sparse:
            backend.add_scaled_rows(scores, rows, weight, terms, values)
        return scores

    def add_transposed_times(self, backend: Backend, out: Array, slopes: Array) -> None:
        for rows, terms, values in self.sparse:
            backend.add_scaled_rows(out, terms, slopes, rows, values)
        out[self.terms :] += self.dense.T @ slopes


def interleaved(bags: Bags, ways: int = 16) -> Bags:
    """The same entries, with neighbours from distant rows, so that no sum waits for the last."""
    entries = len(bags.features)
    order = np.arange(entries + -entries % ways).reshape(ways, -1).T.ravel()
    return Bags(*(array[order[order < entries]] for array in bags))


def fit_svm(backend: Backend, design: Design, is_member: Array, costs: Array) -> Array:
    """The (features, classes) weight, for (examples, classes) booleans and the cost of each."""
    signs = np.where(is_member, 1, -1).astype(np.float32)
    shape = design.terms + design.dense.shape[1], signs.shape[1]
    weight, direction, before = (zeros(backend, *shape) for _ in range(3))
    slack = np.ones_like(signs)  # 1 - y · score
    squares: Array = np.full(shape[1], np.inf, np.float32)
    objective = np.inf
    for _ in range(MOST_ITERATIONS):
        gradient = weight.copy()
        design.add_transposed_times(backend, gradient, -2 * costs * signs * slack.clip(0))
        squares, earlier = _dot(gradient, gradient) + 1e-20, squares
        direction *= ((squares - _dot(gradient, before)) / earlier).clip(0)  # Polak and Ribière
        direction -= (before := gradient)

        change = signs * design.times(backend, direction)
        step = _line_search(
            slack, change, costs, _dot(weight, direction), _dot(direction, direction)
        )
        weight += step * direction
        slack -= step * change

        last, objective = objective, _dot(weight, weight).sum() / 2
        objective += (costs * slack.clip(0) ** 2).sum()
        if last - objective < TOLERANCE * objective:
            break
    return weight


def _line_search(
    slack: Array, change: Array, costs: Array, slope: Array, curvature: Array
) -> Array:
    """For each class, how far to go, by Newton's method. `slope` and `curvature` are of |w|²/2."""
    step = np.zeros_like(slope)
    for _ in range(3):
        left = slack - step * change
        active = 2 * costs * change * (left > 0)
        first = slope + step * curvature - _dot(active, left)
        step -= first / (curvature + _dot(active, change) + 1e-20)
    return step


def _dot(left: Array, right: Array) -> Array:
    """Of each column."""
    return np.einsum("ij,ij->j", left, right)
