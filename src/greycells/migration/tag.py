"""A tagger, from version 1."""

from greycells.migration.words import word_features
from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
    schema = file.description["schema"]
    schema["words"] = word_features(schema["words"])
