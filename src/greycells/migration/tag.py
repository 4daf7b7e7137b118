"""A tagger, from version 1."""

import numpy as np

from greycells.graph.node import Node
from greycells.migration.supervised import (
    Ensemble,
    calibrated_amount,
    with_temperature,
    word_features,
)
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters
from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Version 1 knew only BIO spans, and cut raw text into words whatever it was trained on."""
    schema = file.description["schema"]
    marking = set(schema["tags"]) - {"O"}
    is_bio = marking and all(tag[:2] in ("B-", "I-") or tag in ("B", "I") for tag in marking)
    schema["words"] = word_features(schema["words"])
    schema["scheme"] = {"letters": "BIIB", "suffix": False} if is_bio else None
    schema["segmentation"] = {"unit": "word", "unspaced_length": None}
    is_outside = np.array([bool(is_bio) and tag == "O" for tag in schema["tags"]])

    def scores(p: NetworkParameters, logits: Node) -> Node:
        logits = p.name("logits", with_temperature(p, logits))
        penalty = calibrated_amount(p, "outside_penalty", is_outside)
        return applied(ops.Softmax(log=True), logits) - penalty

    ensemble = Ensemble(file, len(is_outside))
    ensemble.write(ensemble.tagging, scores, ("log_temperature", "outside_penalty"))
