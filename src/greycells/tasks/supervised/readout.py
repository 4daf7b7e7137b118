"""Fit a reservoir to examples: draw its thresholds, and solve for its readout."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.tasks.finite import require_finite
from greycells.tasks.supervised import reservoir
from greycells.tasks.supervised.continuous import after_others
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.ridge import PENALTIES, Ridge, ridge
from greycells.training.ensemble import Ensemble, Examples, Which

MOST_ROWS = 12_000  # that the readout is fitted on
MOST_CELLS = 2.5e7  # of those rows: their features, and the four arrays of their outputs
MOST_WORK = 2e9  # steps times units, for those rows
FOR_THRESHOLDS = 3e8  # likewise
FOR_TRIALS = 600  # rows; on more, only the mean of the mixtures is solved for
LARGE_GROUP = 64  # rows; leaving such groups out is slow too
# Shares of the variance, for each statistic and the last outputs: even, or with one stressed.
MIXTURES = np.array([1, 1, 1, 1, 0.2]) + np.vstack([np.zeros(5), np.diag([12, 12, 12, 12, 4])])


class CrossValidated(NamedTuple):
    which: Which  # the examples that a readout was fitted on
    outputs: Array  # for each, of a fit that left it out


def prepare_reservoir(ensemble: Ensemble, examples: Examples, hparams: Hyperparameters) -> None:
    """Draw the frozen weights, in place."""
    parameters, rng = ensemble.parameters, np.random.default_rng([hparams.seed, 3])
    weights = parameters.named(parameters.values)
    reservoir.draw_filters(weights, hparams.length, rng)
    reservoir.draw_pooling(weights, hparams.length, hparams.causal, rng)
    which = _sample(examples, 256, FOR_THRESHOLDS / hparams.reservoir_size, rng)
    filtered = (ensemble.values(examples, [reservoir.FILTERS], one) for one in which[:, None])
    reservoir.draw_thresholds(weights, filtered, len(which), rng)
    parameters.assign(parameters.values)


def fit_readout(
    ensemble: Ensemble,
    examples: Examples,
    targets_of: Callable[[Which], Array],
    hparams: Hyperparameters,
    keep: bool,
) -> CrossValidated:
    """Solve for the readout's weights, and set them unless it is to `keep` those that it has.

    Kept weights that are this very solution, as in a resumed run, have seen the examples too.
    """
    parameters, rng = ensemble.parameters, np.random.default_rng([hparams.seed, 4])
    weights, copies = parameters.named(parameters.values), 1 + hparams.causal
    weight, bias = (weights[f"{reservoir.READOUT}.{name}"] for name in ("weight", "bias"))
    most = min(MOST_ROWS, int(MOST_CELLS / (weight.shape[1] + 4 * len(weight))))
    which = _sample(examples, most // copies, MOST_WORK / hparams.reservoir_size / copies, rng)
    features = ensemble.values(examples, [reservoir.POOLED], which)
    if hparams.causal:  # each example once more, as a stream would meet it
        joined = Examples(after_others(examples.inputs, which, hparams.length, hparams.seed))
        features = np.vstack([features, ensemble.values(joined, [reservoir.POOLED])])
    rows = np.tile(which, copies)
    groups = rows if examples.groups is None else examples.groups[rows]
    weighting = np.ones(len(rows)) if examples.weights is None else examples.weights[rows]
    problem = targets_of(rows), groups, weighting

    require_finite(features)
    solved = _solve(features, *problem)
    if not keep:
        weight[...], bias[...] = solved.weight, solved.bias
        parameters.assign(parameters.values)
    has_seen = np.linalg.norm(weight - solved.weight) <= 0.01 * np.linalg.norm(weight)
    outputs = solved.held_out if has_seen else features @ weight.T + bias
    return CrossValidated(which, outputs[: len(which)])


def _solve(features: Array, targets: Array, groups: Which, weights: Array) -> Ridge:
    """Mixtures of the statistics vote, each by how well it predicts rows that it has not seen."""
    spreads = features.std(axis=0, dtype=np.float64).reshape(MIXTURES.shape[1], -1)
    # A feature that barely varies in training must not be magnified.
    even = 1 / (spreads + 0.5 * spreads.mean(axis=1, keepdims=True) + 1e-4)
    even /= np.linalg.norm(even * spreads, axis=1, keepdims=True).clip(1)

    def fit(mixture: Array, rows: int, penalties: Sequence[float] = PENALTIES) -> Ridge:
        scales = (even * np.sqrt(mixture / mixture.sum())[:, None]).ravel()
        problem = targets[:rows], groups[:rows], weights[:rows]
        found = ridge(features[:rows] * scales, *problem, penalties)
        return found._replace(weight=found.weight * scales)

    trials = [fit(mixture, FOR_TRIALS) for mixture in MIXTURES]
    errors = np.array([trial.error for trial in trials]) + 1e-12
    votes = (errors.min() / errors) ** 15
    if len(features) <= FOR_TRIALS:
        return Ridge._make(np.average(each, 0, votes) for each in zip(*trials, strict=True))
    is_slow = np.bincount(groups).max() > LARGE_GROUP
    penalties = [trials[errors.argmin()].penalty] if is_slow else PENALTIES
    return fit(votes / MIXTURES.sum(axis=1) @ MIXTURES, len(features), penalties)


def _sample(examples: Examples, most: int, steps: float, rng: np.random.Generator) -> Which:
    """At random, up to so many examples, and past the second up to so many steps."""
    which = rng.permutation(examples.counted())[:most]
    return which[: max(2, int(np.cumsum(examples.lengths(which)).searchsorted(steps)))]
