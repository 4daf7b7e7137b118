"""What is chosen for an ensemble, by the user or by the data's size."""

from typing import Annotated

from msgspec import Meta

from greycells.storage.structs import Count, Rate, Size, Struct
from greycells.tasks.hyperparameters import Layers, Seed, Width
from greycells.training.ensemble import FOLDS
from greycells.training.schedule import Amount

MOST_UNITS = 8_192  # of a reservoir


class Hyperparameters(Struct, frozen=True):
    """The networks' sizes, and how they learn."""

    hidden_size: Width
    embedding_size: Width
    layers: Layers
    dropout: Rate
    batch_size: Size
    learning_rate: Amount
    weight_decay: Amount
    passes: Amount  # over the examples, unless the time runs out first
    members: Annotated[int, Meta(ge=1, le=FOLDS)] = 1
    seed: Seed = 0
    causal: bool = False  # whether it was built to stream
    length: Count = 0  # of a typical numeric sequence that has one answer
    stride: Size = 1  # so many steps are folded into one, for the recurrent layers
    reservoir_size: Annotated[int, Meta(ge=0, le=MOST_UNITS)] = 0
    svm_examples: Count = 0  # the most that a text classifier's linear model is fitted to
