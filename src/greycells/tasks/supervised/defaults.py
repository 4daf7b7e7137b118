"""The default hyperparameters of a network that gives one answer for a whole sequence."""

import numpy as np
from msgspec.structs import replace

from greycells.networks.history import MAX_HISTORY
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.training.ensemble import Examples, batch_size_for

USUAL = Hyperparameters(  # from which each task's defaults depart
    hidden_size=64,
    embedding_size=1,
    layers=1,
    dropout=0.0,
    batch_size=16,
    learning_rate=0.006,
    weight_decay=0.05,
    passes=30,
    members=5,
)
FOLDED = 32  # steps, about, that are left of a long sequence for the recurrent layers
LONGEST_STRIDE = MAX_HISTORY // 64
# Filters, for up to so many examples and steps. Solving the readout grows with the examples' cube.
RESERVOIRS = (2_048, 600, 3e5), (1_024, 2_000, 2e6), (512, 2_000, 4e6)
MOST_FILTERED = 2**26  # outputs for the longest sequence, which are all held at once
SMALLEST_RESERVOIR = 256  # for more data, and for a stream, which may run on a small chip


def pooled_defaults(examples: Examples, reads_text: bool, noisy: bool) -> Hyperparameters:
    """`noisy` is whether numeric inputs may be jittered: a class survives that, a sum may not."""
    hparams = replace(USUAL, batch_size=batch_size_for(examples, 16, 256))
    if reads_text:
        return replace(hparams, embedding_size=64, dropout=0.5, passes=6)
    return replace(hparams, dropout=0.4) if noisy else hparams


def for_numbers(
    hparams: Hyperparameters, examples: Examples, causal: bool, has_own_network: bool
) -> Hyperparameters:
    """Add folding and a reservoir. A user's own network answers alone, and reads every step."""
    sequences = examples.inputs.sequences
    length = int(np.median(sequences.lengths))
    hparams = replace(hparams, length=length)
    if has_own_network:
        return hparams
    fits = (
        units
        for units, most, steps in RESERVOIRS
        if len(examples) <= most
        and sequences.positions <= steps
        and sequences.steps * units <= MOST_FILTERED
    )
    units = SMALLEST_RESERVOIR if causal else next(fits, SMALLEST_RESERVOIR)
    stride = int(np.clip(length // FOLDED, 1, LONGEST_STRIDE))
    return replace(hparams, stride=stride, reservoir_size=units)


def for_sound(hparams: Hyperparameters) -> Hyperparameters:
    """Recordings are varied in training, which is worth more passes, and more than a reservoir."""
    return replace(hparams, passes=60, reservoir_size=0)
