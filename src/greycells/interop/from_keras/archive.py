"""A .keras file is a zip archive of two JSON files and an HDF5 file."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from greycells.errors import InputError
from greycells.interop.blocks import Weights
from greycells.interop.limits import MAX_JSON_BYTES, Budget, check_count, checked_archive

_OF_TRAINING = ("optimizer", "metrics", "_compile_metrics", "_compile_loss", "_loss_tracker")
DEEPEST = 16  # groups within groups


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
        weights = member("model.weights.h5", 2**31)
    return model, _tensors(weights, Budget(path.stat().st_size))


def _tensors(data: bytes, budget: Budget) -> Weights:
    tensors = {}
    with h5py.File(io.BytesIO(data)) as file:
        for count, (name, item) in enumerate(_items(file, ""), 1):
            check_count("groups and tensors", count)
            if isinstance(item, h5py.Dataset):
                if item.is_virtual or item.external or item.chunks:
                    raise InputError(f"The tensor {name!r} is not stored plainly in the file.")
                if item.dtype.kind not in "fiu":
                    raise InputError(f"The tensor {name!r} has the dtype {item.dtype}.")
                budget.spend(f"The tensor {name!r}", item.shape)
                tensors[name] = item[...]
    return tensors


def _items(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    check_count("groups within groups", prefix.count("/"), DEEPEST)
    for key in group:
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            raise InputError(f"{prefix + key!r} is a link, and links are never followed.")
        if prefix or key not in _OF_TRAINING:
            item = group[key]
            yield prefix + key, item
            if isinstance(item, h5py.Group):
                yield from _items(item, f"{prefix}{key}/")
