"""What every task's file holds: its settings, its training and its checkpoint, from version 1."""

from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
