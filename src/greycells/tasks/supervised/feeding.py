"""Turn a batch of examples into tensors. In training, its inputs are augmented on the way."""

import numpy as np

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
from greycells.networks.tape import Tensor
from greycells.networks.types import Axis
from greycells.tasks.supervised.network import STANDARDIZED
from greycells.training.ensemble import Batch, Loss

NO_TARGET = 2 * INPUT_CLIP  # in place of a standardized target, which then adds nothing to the loss


def feed_words(batch: Batch, dropout: float) -> dict[str, Tensor]:
    """Hiding what names a word teaches the network to read those that it has never seen."""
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
        shape = steps.first_row + len(values), values.shape[1]  # earlier ranks' is drawn too
        draws = np.random.default_rng(new_seed(batch.rng)).standard_normal(shape, np.float32)
        values = values + noise * draws[steps.first_row :]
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
