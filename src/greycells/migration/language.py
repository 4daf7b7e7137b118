"""A language model, from version 1."""

from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
