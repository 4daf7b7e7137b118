"""A tagger, from version 1."""

from greycells.migration.words import word_features
from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Version 1 knew only BIO spans, and cut raw text into words whatever it was trained on."""
    schema = file.description["schema"]
    marking = set(schema["tags"]) - {"O"}
    is_bio = marking and all(tag[:2] in ("B-", "I-") or tag in ("B", "I") for tag in marking)
    schema["words"] = word_features(schema["words"])
    schema["scheme"] = {"letters": "BIIB", "suffix": False} if is_bio else None
    schema["segmentation"] = {"unit": "word", "unspaced_length": None}
