"""Train a regressor of steps on long signals, by truncated backpropagation through time."""

from collections.abc import Callable

import numpy as np

from greycells.backends.sequences import Sequences
from greycells.data.batches import BpttBatches, Places, Spans
from greycells.data.ragged import Ragged
from greycells.networks.tape import Tensor
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.network import STANDARDIZED
from greycells.training.bptt import BpttObjective
from greycells.training.ensemble import Ensemble, Examples
from greycells.training.validation import Validation

LONG = 2_048  # steps; a longer sequence is a signal, learned a window at a time
WINDOW, PASSAGE, BLOCK = 256, 8_192, 2_048


def blocks_of(examples: Examples) -> Spans:
    """The signals, cut into blocks of which some can be held out."""
    sequences = examples.inputs.sequences
    block = int(np.clip(sequences.positions // 40, WINDOW, BLOCK))
    return Spans(np.empty(0), sequences.starts, sequences.lengths).cut(block)


def as_examples(examples: Examples, blocks: Spans) -> Examples:
    sequences = Sequences.end_to_end(blocks.lengths)
    places = sequences.gathered(blocks.starts)
    inputs, answers = examples.inputs.values[places], examples.answers.values[places]
    return Examples(Ragged(inputs, sequences), Ragged(answers, sequences))


def signal_objective(
    ensemble: Ensemble,
    examples: Examples,
    blocks: Spans,
    hparams: Hyperparameters,
    validate: Callable[[], Validation],
) -> BpttObjective:
    """Every member reads the same windows of these blocks."""

    def read(places: Places, rng: np.random.Generator) -> list[Tensor]:
        return [Tensor(examples.inputs.values[places]), Tensor(examples.answers.values[places])]

    plans = [ensemble.loss_plan(scope, (STANDARDIZED, "y")) for scope in ensemble.scopes]
    batches = BpttBatches(blocks, hparams.batch_size, WINDOW, hparams.seed, PASSAGE)
    return BpttObjective(ensemble.with_losses, plans, batches, read, validate)
