"""What every task's file holds: its settings, its training and its checkpoint, from version 1."""

from typing import Any

from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
    description = file.description
    _rename(description, "plan", "hyperparameters")
    _rename(description["training"]["schedule"], "rotate_up_to", "max_precondition_size")
    if "run" in description:
        run, digest = description.pop("run"), description.pop("data")
        _rename(run, "tally", "state")
        _rename(run, "updates", "optimiser_steps")
        # Only a language model's digest was of the data alone. The others were of pickles.
        digest = digest if file.kind == "language" else None
        description["checkpoint"] = {"data_digest": digest, "trainer": run}


def _rename(fields: dict[str, Any], old: str, new: str) -> None:
    fields[new] = fields.pop(old)
