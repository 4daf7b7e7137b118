"""Turn a batch of examples into tensors. In training, its inputs are augmented on the way."""

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.randomness import new_seed, random_bits
from greycells.data.ragged import Ragged
from greycells.graph.node import Node
from greycells.graph.operations import if_positive
from greycells.models import losses
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters
from greycells.networks.operations.embedding import Bags
from greycells.networks.operations.inputs import INPUT_CLIP
from greycells.networks.operations.losses import LabelledCrossEntropy, MeanLoss
from greycells.networks.tape import Steps, Tensor
from greycells.networks.types import Axis
from greycells.tasks.supervised.network import STANDARDIZED
from greycells.training.ensemble import Batch, Loss, Which

NO_TARGET = 2 * INPUT_CLIP  # in place of a standardized target, which then adds nothing to the loss


def uniform_draws(seed: int, rows: Which, count: int) -> Array:
    """(count, rows), from 0 to 1. A row's draws follow from its number, whichever rank holds it."""
    key, columns = np.array([seed % 2**32], np.uint32), np.arange(count, dtype=np.uint32)[:, None]
    return random_bits(key, rows.astype(np.uint32), columns) / 2**24


def gaussian_noise(seed: int, steps: Steps, width: int) -> Array:
    """(positions, width), in float32. That of earlier ranks is drawn too, and left out."""
    shape = steps.first_row + steps.sequences.positions, width
    return np.random.default_rng(seed).standard_normal(shape, np.float32)[steps.first_row :]


def feed_words(batch: Batch, dropout: float) -> dict[str, Tensor]:
    """Word dropout hides a word's identity, so the network learns to read unknown words."""
    words = batch.examples.inputs.take(batch.which)
    steps, bags = batch.steps(words.sequences), Bags(words.positions, words.features, words.scales)
    if batch.rng:
        # A draw follows from the position in the whole batch, whichever rank holds it.
        rate, seed = np.float32(dropout / 2), np.array([new_seed(batch.rng)], np.uint32)
        places = np.arange(words.sequences.positions, dtype=np.uint32) + steps.first_row
        hidden = random_bits(seed + 1, places, 0) < rate * 2**24
        draws = random_bits(seed, places[bags.positions], bags.features.astype(np.uint32))
        kept = (draws >= rate * 2**24) & ~(words.is_identity & hidden[bags.positions])
        bags = Bags(bags.positions[kept], bags.features[kept], bags.scales[kept] / (1 - rate))
    return {"x": Tensor(bags, steps, needs_gradient=False)}  # type: ignore[arg-type]


def feed_numbers(batch: Batch, noise: float) -> dict[str, Tensor]:
    """Noise does for measurements what dropout does for words."""
    taken = batch.examples.inputs.take(batch.which)
    steps, values = batch.steps(taken.sequences), taken.values
    if batch.rng and noise:
        values = values + noise * gaussian_noise(new_seed(batch.rng), steps, values.shape[1])
    values = values.astype(batch.backend.dtype, copy=False)
    return {STANDARDIZED: Tensor(values, steps, needs_gradient=False)}


def cross_entropy(classes: int, axis: Axis, has_unlabelled: bool = False) -> Loss:
    def loss(p: NetworkParameters, logits: Node, y: Node) -> Node:
        if has_unlabelled:
            return applied(LabelledCrossEntropy(), logits, y)
        return losses.cross_entropy(logits, y)

    return Loss(loss, {"y": ops.Input(classes, "tokens", axis.name)}, feed_answers)


def squared_error(outputs: int, axis: Axis) -> Loss:
    def loss(p: NetworkParameters, predicted: Node, y: Node) -> Node:
        return applied(MeanLoss(), if_positive(NO_TARGET - y, losses.mse(predicted, y), 0.0))

    return Loss(loss, {"y": ops.Input(outputs, axis=axis.name)}, feed_answers)


def feed_answers(batch: Batch) -> dict[str, Tensor]:
    answers = batch.examples.answers_of(batch.which)
    values = answers.values if isinstance(answers, Ragged) else answers
    if values.dtype.kind in "fb":
        values = values.astype(batch.backend.dtype, copy=False)
    return {"y": Tensor(values, needs_gradient=False)}
