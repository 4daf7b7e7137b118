"""A language model, from version 1."""

from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
    description = file.description
    hyperparameters = description["hyperparameters"]
    hyperparameters |= description.pop("shape")
    del hyperparameters["vocabulary_size"]  # which the tokeniser says
    description["schema"] = {
        "lines": hyperparameters.pop("lines"),
        **{key: description.pop(key) for key in ("tokenizer", "opening", "tokens_seen")},
    }
    description["layout"] = None
