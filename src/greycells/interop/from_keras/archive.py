"""A .keras file is a zip archive of two JSON files and an HDF5 file."""

import json
from pathlib import Path
from typing import Any

from greycells.errors import InputError
from greycells.exports.blocks import Weights
from greycells.exports.limits import MAX_BYTES, MAX_JSON_BYTES, check_count, checked_archive
from greycells.interop.hdf5 import read_tensors


def read_archive(path: Path) -> tuple[dict[str, Any], Weights]:
    """The model's configuration, and its tensors by their paths."""
    with checked_archive(path) as archive:

        def member(name: str, most: int) -> bytes:
            size = archive.getinfo(name).file_size
            check_count(f"bytes in {name}", size, most)
            with archive.open(name) as file:
                return file.read(size)  # no more, whatever it would inflate to

        version = json.loads(member("metadata.json", MAX_JSON_BYTES))["keras_version"]
        if not version.startswith("3."):
            raise InputError(f"Keras {version} wrote it. Open it in Keras 3, and save it again.")
        model = json.loads(member("config.json", MAX_JSON_BYTES))
        weights = member("model.weights.h5", MAX_BYTES)
    return model, read_tensors(weights, path.stat().st_size)
