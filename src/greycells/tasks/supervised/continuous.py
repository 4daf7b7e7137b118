"""Show a causal classifier its examples as a stream meets them: after others, with no reset."""

from dataclasses import replace

import numpy as np

from greycells.backends.randomness import new_seed
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.tasks.supervised.feeding import uniform_draws
from greycells.training.ensemble import Batch, Examples, Which


def after_others(inputs: Ragged, which: Which, most: int, seed: int, share: float = 1) -> Ragged:
    """These sequences, a `share` of them after the end of another, of up to `most` steps."""
    chance, other, part = uniform_draws(seed, which, 3)
    starts, lengths = inputs.sequences.starts, inputs.sequences.lengths
    others = (other * len(inputs)).astype(np.int64)
    added = np.minimum(lengths[others], np.ceil(most * (0.5 + part / 2)).astype(np.int64))
    added *= chance < share
    pieces = Sequences.end_to_end(np.column_stack([added, lengths[which]]).ravel())
    firsts = np.column_stack([starts[others] + lengths[others] - added, starts[which]]).ravel()
    joined = Sequences.end_to_end(added + lengths[which])
    return Ragged(inputs.values[pieces.gathered(firsts)], joined)


def as_in_a_stream(batch: Batch, length: int) -> Batch:
    """In training, most examples follow another, so that the network learns to forget it."""
    if not batch.rng:
        return batch
    whole, first = np.append(batch.earlier, batch.which), len(batch.earlier)
    joined = after_others(batch.examples.inputs, whole, length, new_seed(batch.rng), share=2 / 3)
    earlier, own = np.split(np.arange(len(whole)), [first])
    return replace(batch, examples=Examples(joined), which=own, earlier=earlier)
