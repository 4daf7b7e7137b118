"""Turn a network's logits into honest probabilities, by what validation shows."""

import numpy as np

from greycells.backends.protocol import Array, Indices

TEMPERATURES = (1.0, 1.25, 1.5, 2.0, 3.0)


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def best_temperature(logits: Array, targets: Indices) -> tuple[float, float]:
    """The lowest loss, and the temperature that gives it (Guo et al., 2017).

    A network grows overconfident well before its answers get worse. Judged at its best
    temperature, it is not stopped for that.
    """
    hits = np.arange(len(targets)), targets
    return min((float(-log_softmax(logits / t)[hits].mean()), t) for t in TEMPERATURES)
