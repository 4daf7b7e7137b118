"""Keras's two files: a zip archive of JSON and HDF5, and the older one that is all HDF5."""

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from greycells.errors import InputError
from greycells.exports.blocks import Weights
from greycells.interop.from_keras.settings import KerasVersion, Layer, Weight
from greycells.interop.hdf5 import read_hdf5
from greycells.interop.limits import MAX_BYTES, MAX_JSON_BYTES, check_count, checked_archive
from greycells.interop.refusals import at


@dataclass(frozen=True)
class KerasFile:
    """`listed` has the paths of each layer's tensors, which only the older format lists."""

    model: dict[str, Any]
    keras: KerasVersion
    tensors: Weights
    listed: Mapping[str, Sequence[str]] | None

    def fill(self, layers: Mapping[str, Layer]) -> None:
        """Give every weight of the model's own layers its tensor. None may be left over."""
        left = dict(self.tensors)
        for name, layer in layers.items():
            with at(layer.title):
                for weight, path in self._places(name, layer.weights):
                    if path not in left:
                        raise InputError(f"The file lacks its tensor {path!r}.")
                    weight.fill(path, left.pop(path))
        if left:
            raise InputError(f"No layer has a place for the tensor {next(iter(left))!r}.")

    def _places(self, name: str, weights: Sequence[Weight]) -> list[tuple[Weight, str]]:
        if self.listed is None:
            return [(weight, weight.path) for weight in weights]
        if len(paths := self.listed.get(name, ())) != len(weights):
            raise InputError(f"It has {len(weights)} tensors, but the file lists {len(paths)}.")
        return list(zip(sorted(weights, key=lambda w: not w.trainable), paths, strict=True))


def read_file(path: Path) -> KerasFile:
    """Keras 2 wrote HDF5 under either suffix."""
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK" and zipfile.is_zipfile(file)
    return _archive(path) if is_archive else _hdf5(path)


def _archive(path: Path) -> KerasFile:
    with checked_archive(path) as archive:

        def member(name: str, most: int) -> bytes:
            size = archive.getinfo(name).file_size
            check_count(f"bytes in {name}", size, most)
            with archive.open(name) as file:
                return file.read(size)  # no more, whatever it would inflate to

        version = json.loads(member("metadata.json", MAX_JSON_BYTES))["keras_version"]
        model = json.loads(member("config.json", MAX_JSON_BYTES))
        data = member("model.weights.h5", MAX_BYTES)
    # Early releases had another name for the list of layers, and on Windows another separator.
    tensors = {
        name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers"): tensor
        for name, tensor in read_hdf5(data, path.stat().st_size).tensors.items()
    }
    return KerasFile(model, _release(version), tensors, None)


def _hdf5(path: Path) -> KerasFile:
    tensors, texts = read_hdf5(path.read_bytes(), path.stat().st_size)
    if "model_config" not in texts[""]:
        raise InputError("It holds weights but no model. Save it with model.save(path).")
    (model,), (version,) = texts[""]["model_config"], texts[""]["keras_version"]
    check_count("bytes of JSON", len(model), MAX_JSON_BYTES)
    listed = {
        group.removeprefix("model_weights/"): [f"{group}/{name}" for name in own["weight_names"]]
        for group, own in texts.items()
        if group.startswith("model_weights/") and "weight_names" in own
    }
    # Programs keep notes of their own beside the weights.
    tensors = {name: a for name, a in tensors.items() if name.startswith("model_weights/")}
    return KerasFile(json.loads(model), _release(version), tensors, listed)


def _release(version: str) -> KerasVersion:
    if not (numbers := re.match(r"([23])\.(\d+)", version)):
        raise InputError(f"Keras {version:.20} wrote it, and only Keras 2 and 3 are read.")
    return KerasVersion((int(numbers[1]), int(numbers[2])))
