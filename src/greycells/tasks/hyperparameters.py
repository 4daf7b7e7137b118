"""The ranges of the hyperparameters that every task has, as a model file is held to them."""

from typing import Annotated

from msgspec import Meta

from greycells.graph.cell import MAX_SIZE
from greycells.layers.stack import MAX_LAYERS

Width = Annotated[int, Meta(ge=1, le=MAX_SIZE)]
Layers = Annotated[int, Meta(ge=1, le=MAX_LAYERS)]
Seed = Annotated[int, Meta(ge=0)]
