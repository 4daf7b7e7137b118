"""A translator, from version 1."""

import base64

import numpy as np

from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """The subword models were text in the header, and the margin and BLEU's order were fixed."""
    schema = file.description["schema"]
    for side, tokenizer in zip(("source", "target"), schema.pop("tokenizers"), strict=True):
        model = base64.b64decode(tokenizer["model"], validate=True)
        schema[f"{side}_subwords"] = np.frombuffer(model, np.uint8)
    schema |= {"margin": 10, "bleu_order": 4}
