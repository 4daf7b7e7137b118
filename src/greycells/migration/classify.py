"""A classifier, from version 1."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from greycells.graph.node import Node
from greycells.migration.supervised import (
    Ensemble,
    calibrated_amount,
    text_features,
    upgraded_layout,
    with_temperature,
)
from greycells.networks.language import NetworkParameters, softmax
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import from_plain


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
    file.description["layout"] = upgraded_layout(file.description["layout"])
    if "words" in (schema := file.description["schema"]):
        schema["words"] = text_features(schema["words"])
    counts = np.array(from_plain(schema["counts"], list[Annotated[int, Meta(ge=1, le=2**60)]]))

    def probabilities(p: NetworkParameters, logits: Node) -> Node:
        adjustment = calibrated_amount(p, "logit_adjustment", np.log(counts.max() / counts))
        return softmax(p.name("logits", with_temperature(p, logits) + adjustment))

    ensemble = Ensemble(file, len(counts))
    ensemble.write(ensemble.pooled, probabilities, ("log_temperature", "logit_adjustment"))
