"""A classifier, from version 1."""

from greycells.migration.example_layout import upgraded_layout
from greycells.migration.words import text_features
from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
    file.description["layout"] = upgraded_layout(file.description["layout"])
    if "words" in (schema := file.description["schema"]):
        schema["words"] = text_features(schema["words"])
