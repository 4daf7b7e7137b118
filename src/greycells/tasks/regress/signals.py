"""Train a regressor of steps on long signals, by truncated backpropagation through time."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from greycells.backends.sequences import Sequences
from greycells.data.batches import BpttBatches, Places, Spans
from greycells.data.ragged import Ragged
from greycells.networks.tape import Tensor
from greycells.tasks.supervised.feeding import NO_TARGET
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.network import STANDARDIZED
from greycells.training.bptt import BpttObjective
from greycells.training.ensemble import FOLDS, Ensemble, Examples
from greycells.training.validation import Validation

LONG = 2_048  # steps; a longer sequence is a signal, learned a window at a time
FEWEST_SERIES = 5  # from which some are held out whole
MOST_VALIDATED = 100_000  # steps
WINDOW = 256  # steps that a gradient reaches back
CARRIED = 8_192  # steps for which a row carries its hidden state, before it starts elsewhere
BLOCK = 2_048  # steps that are held out together
WARM_UP = 2_048  # steps before a held-out block, which are read but not scored
WIDEST_IN_FLOAT32 = 64  # units; so narrow a layer is no faster in bfloat16, and less exact
AMPLE_SECONDS = 30


def effect_defaults(
    hparams: Hyperparameters, one_layer: bool, max_time: float | None
) -> Hyperparameters:
    """An amplifier is a chain of filters and clippers, which narrow layers in a stack fit best.

    Any time that is given is used, since so small a network gains from every pass.
    """
    hparams = replace(hparams, learning_rate=0.012, passes=1e5 if max_time else hparams.passes)
    layers = 3 if (max_time or 0) >= AMPLE_SECONDS else 2
    return hparams if one_layer else replace(hparams, hidden_size=16, layers=layers)


def blocks_of(examples: Examples) -> Spans:
    """The signals, cut into blocks of which some can be held out. Each has a target."""
    sequences = examples.inputs.sequences
    block = int(np.clip(sequences.positions // 40, WINDOW, BLOCK))
    blocks = Spans(np.empty(0), sequences.starts, sequences.lengths).cut(block)
    is_labelled = (examples.answers.values < NO_TARGET).any(axis=1)
    return blocks[np.logical_or.reduceat(is_labelled, blocks.starts)]


def hold_out_blocks(examples: Examples, blocks: Spans) -> tuple[Spans, Spans]:
    """Those to learn from, and those to validate on: of whole signals, if there are enough."""
    owners = examples.inputs.sequences.starts.searchsorted(blocks.starts, "right")
    if len(series := np.unique(owners)) >= FEWEST_SERIES:
        is_spared = np.isin(owners, series[FEWEST_SERIES // 2 :: FOLDS])
        return blocks[~is_spared], blocks[is_spared][blocks[is_spared].spread(MOST_VALIDATED)]
    is_spared = blocks.spread(min(blocks.tokens // 10, MOST_VALIDATED))
    return blocks[~is_spared] if len(blocks) > 1 else blocks, blocks[is_spared]


def with_warm_up(examples: Examples, blocks: Spans) -> Examples:
    """The blocks as examples. A hidden state that started cold would be scored as error.

    So each run of neighbouring blocks begins with the steps before it, without their targets.
    """
    origins = examples.inputs.sequences.starts
    before = blocks.starts - origins[origins.searchsorted(blocks.starts, "right") - 1]
    continues = (blocks.starts == np.roll(blocks.starts + blocks.lengths, 1)) & (before > 0)
    firsts = np.flatnonzero(~continues)
    warm_up = np.minimum(before[firsts], WARM_UP)
    sequences = Sequences.end_to_end(warm_up + np.add.reduceat(blocks.lengths, firsts))
    places = sequences.gathered(blocks.starts[firsts] - warm_up)
    inputs, answers = examples.inputs.values[places], examples.answers.values[places]
    answers[sequences.steps_in < warm_up[sequences.owners]] = NO_TARGET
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
    batches = BpttBatches(blocks, hparams.batch_size, WINDOW, hparams.seed, CARRIED)
    return BpttObjective(ensemble.with_losses, plans, batches, read, validate)
