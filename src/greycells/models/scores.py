"""How `Network.fit` scores an output, beside an answer that takes no learning."""

import numpy as np
from rapidfuzz.distance.Levenshtein import distance

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.models import losses
from greycells.networks.operations.ctc import best_path


def best_constant(loss: losses.Loss, targets: Array) -> tuple[str, Array] | None:
    """The one output that does best for all these targets, if it is known, and what it is."""
    if loss.function is losses.mse:
        return "always the mean", targets.mean(axis=0, dtype=np.float64)
    if loss.function is losses.mae:
        return "always the median", np.median(targets, axis=0)
    if loss.function is losses.binary_cross_entropy:
        share = (targets.sum(axis=0, dtype=np.float64) + 0.5) / (len(targets) + 1)
        return "always the share of yes", np.log(share / (1 - share))
    return None


def label_error_rates(logits: Ragged, labels: Ragged) -> Array:
    """For each sequence, the edits from its best path to its labels, for each of those."""
    pairs = zip(map(best_path, logits.split()), labels.split(), strict=True)
    edits = np.array([distance(found.tolist(), wanted.tolist()) for found, wanted in pairs])
    return edits / np.maximum(labels.sequences.lengths, 1)
