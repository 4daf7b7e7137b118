"""How much each of several models counts in a sum of logits, by what validation shows."""

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.tasks.supervised.calibration import log_softmax


def best_blend(parts: Array, targets: Indices, usual: Array) -> Array:
    """A factor of at least 0 for each of the (models, examples, classes) logits.

    It is multinomial logistic regression, by Newton's method. Each factor has a normal prior
    around the `usual` one, so that a few examples cannot lead it far astray.
    """
    precision, hits = (2 / usual) ** 2, (np.arange(len(targets)), targets)

    def evaluated(factors: Array) -> tuple[float, Array]:
        logs = log_softmax(np.einsum("m,mec->ec", factors.astype(parts.dtype), parts))
        return precision @ (factors - usual) ** 2 / 2 - logs[hits].sum(dtype=float), np.exp(logs)

    factors = usual
    cost, probabilities = evaluated(factors)
    for _ in range(12):
        weighted = parts * probabilities
        means = weighted.sum(axis=2, dtype=float)
        gradient = (means - parts[:, *hits]).sum(axis=1) + precision * (factors - usual)
        hessian = np.einsum("mec,nec->mn", weighted, parts, dtype=float) - means @ means.T
        if not np.isfinite(hessian).all():
            break
        step = np.linalg.lstsq(hessian + np.diag(precision), gradient)[0]
        if step @ gradient < 1e-4 * len(targets):
            break
        for size in 0.25 ** np.arange(6):
            if (trial := evaluated(factors - size * step))[0] < cost:
                factors, (cost, probabilities) = factors - size * step, trial
                break
    if (factors < 0).any():
        kept, factors = factors > 0, np.zeros_like(factors)
        factors[kept] = best_blend(parts[kept], targets, usual[kept]) if kept.any() else 0
    return factors
