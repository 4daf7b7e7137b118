"""Ridge regression, with the penalty that predicts held-out rows best.

One eigendecomposition gives every penalty's leave-one-out residuals, with no refitting (Rifkin and
Lippert, 2007). Rows that belong together are left out together.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.training.ensemble import Which

PENALTIES = tuple(np.logspace(-3, 2, 11))  # for rows whose mean squared length is 1


class Ridge(NamedTuple):
    weight: Array  # (outputs, features)
    bias: Array  # (outputs,)
    held_out: Array  # (rows, outputs): what a fit without each row's group predicts for it
    error: float  # the mean square of those predictions' errors
    penalty: float


def ridge(
    features: Array,
    targets: Array,
    groups: Which,
    weights: Array,
    penalties: Sequence[float] = PENALTIES,
) -> Ridge:
    """Of (rows, features) and (rows, outputs), with a group and a positive weight for each row."""
    root = np.sqrt(weights / weights.mean())[:, None]
    centre, mean = (np.average(a, axis=0, weights=weights) for a in (features, targets))
    x, y = (features - centre) * root, (targets - mean) * root
    squares, components = _principal_components(x)
    components = np.hstack([components, root / np.sqrt(len(x))])  # the bias, which is not penalised
    projected, blocks = components.T @ y, _by_size(groups)

    def fitted(penalty: float) -> tuple[float, Array, Array, float]:
        shrinkage = np.append(1 / (squares + penalty), 1.0)
        residuals = y - components @ (shrinkage[:, None] * projected)
        held_out = np.empty_like(residuals)
        for rows in blocks:
            held_out[rows] = _left_out(components[rows] * np.sqrt(shrinkage), residuals[rows])
        return float(np.mean(held_out**2)), held_out, residuals, penalty

    error, held_out, residuals, penalty = min(map(fitted, penalties), key=lambda fit: fit[0])
    weight = residuals.T @ x / penalty
    return Ridge(weight, mean - weight @ centre, targets - held_out / root, error, penalty)


def _left_out(roots: Array, residuals: Array) -> Array:
    """Solve (I - H) e = residuals for each group, whose hat matrix H is roots @ roots.T."""
    rows, columns = roots.shape[1:]
    identity = (1 + 1e-9) * np.eye(min(rows, columns))  # a lone group's system is singular
    if rows <= columns:
        return np.linalg.solve(identity - roots @ roots.mT, residuals)
    return residuals + roots @ np.linalg.solve(identity - roots.mT @ roots, roots.mT @ residuals)


def _principal_components(x: Array) -> tuple[Array, Array]:
    """The squared singular values, and each row's components; from the smaller Gram matrix."""
    is_wide = x.shape[1] > len(x)
    squares, vectors = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    squares = squares.clip(0)
    return squares, vectors * np.sqrt(squares) if is_wide else x @ vectors


def _by_size(groups: Which) -> list[Which]:
    """The rows of the groups of each size, as (groups, size)."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]
