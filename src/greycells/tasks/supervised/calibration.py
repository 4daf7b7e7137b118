"""Turn a network's logits into calibrated probabilities, by what validation shows."""

import numpy as np

from greycells.backends.protocol import Array, Indices

TEMPERATURES = (1.0, 1.25, 1.5, 2.0, 3.0)
SCALES = tuple(2 ** (power / 2) for power in range(-4, 11))


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def log_loss(logits: Array, targets: Indices) -> float:
    return float(-log_softmax(logits)[np.arange(len(targets)), targets].mean())


def best_temperature(logits: Array, targets: Indices) -> tuple[float, float]:
    """The lowest loss, and the temperature that gives it (Guo et al., 2017).

    A network grows overconfident well before its answers get worse. Judged at its best
    temperature, it is not stopped for that.
    """
    return min((log_loss(logits / t, targets), t) for t in TEMPERATURES)


def best_scale(scores: Array, targets: Indices) -> float:
    """The factor that makes logits of any scores.

    The targets are smoothed as Platt (1999) does, or a few right answers would make it infinite.
    """
    smoothing = 1 / (len(targets) + 2)

    def loss(scale: float) -> float:
        uniform = -float(log_softmax(scale * scores).mean())
        return (1 - smoothing) * log_loss(scale * scores, targets) + smoothing * uniform

    return min(SCALES, key=loss)


def f1_adjustment(f1: float) -> float:
    """What to add to a logit of yes, given the F1 that is reached without it.

    F1 is highest with a threshold at a probability of F1 / 2, not 1/2 (Lipton et al., 2014). That
    rule is steadier than a search for the threshold on a few examples.
    """
    f1 = max(f1, 0.3)
    return float(np.log((2 - f1) / f1))
