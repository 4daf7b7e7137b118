"""The sampled softmax (Jean et al., 2015), which scores only a part of a large vocabulary."""

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.networks.operations.losses import Candidates, SampledTargets

FEWEST_TO_SAMPLE = 4_096  # tokens in the vocabulary, from which sampling pays


def usual_draws(vocabulary_size: int) -> int:
    return min(1024, max(1, vocabulary_size // 4))


class CandidateSampler:
    """Chooses the tokens to score: the batch's targets, and others drawn by frequency.

    Lowering each one's logit by the log of its chance to be among them makes the small softmax
    estimate the full one.
    """

    def __init__(self, counts: Array, draws: int) -> None:
        flattened = (counts + 0.1) ** 0.75
        self.shares = counts / counts.sum()
        self.chances = np.minimum(1, draws * flattened / flattened.sum())
        self.bounds = np.cumsum(self.chances)

    def draw(self, targets: Indices, rng: np.random.Generator) -> Candidates:
        # Systematic sampling hits each token with exactly its chance, in one pass.
        points = np.arange(rng.random(), self.bounds[-1], 1.0)
        is_chosen = np.zeros(len(self.bounds), bool)
        is_chosen[self.bounds.searchsorted(points)] = is_chosen[targets] = True
        tokens = np.flatnonzero(is_chosen).astype(np.int32)
        missed = (1 - self.chances[tokens]) * (1 - self.shares[tokens]) ** len(targets)
        return Candidates(tokens, -np.log1p(-missed).astype(np.float32)[:, None])


def among(candidates: Candidates, targets: Indices) -> SampledTargets:
    places = candidates.tokens.searchsorted(targets).astype(np.int32)
    return SampledTargets(places, candidates=candidates)
