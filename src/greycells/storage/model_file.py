"""The model file: tensors, a JSON description and a checksum, in one safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from greycells.errors import InputError
from greycells.storage.atomic import replacing
from greycells.storage.descriptions import fault_in

FORMAT_VERSION = 1

_METADATA_KEY = "greycells"


@dataclass(frozen=True)
class ModelFile:
    """What a file holds. `kind` says who can make sense of the rest."""

    kind: str
    description: dict[str, Any]
    tensors: dict[str, np.ndarray]

    def checksum(self) -> str:
        """SHA-256 of the kind, the description, and each tensor's name, type, shape and values."""
        names = sorted(self.tensors)
        layout = [(name, self.tensors[name].dtype.name, self.tensors[name].shape) for name in names]
        digest = hashlib.sha256(_compact_json([self.kind, self.description, layout]).encode())
        for name in names:
            digest.update(_bytes_of(self.tensors[name]))
        return digest.hexdigest()


def write_model(
    path: str | Path, kind: str, description: dict[str, Any], tensors: Mapping[str, np.ndarray]
) -> None:
    """Write the file atomically. The same content always gives the same bytes."""
    arrays = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    header = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "checksum": ModelFile(kind, description, arrays).checksum(),
        "description": description,
    }
    with replacing(path) as file:
        file.writelines(_safetensors(arrays, {_METADATA_KEY: _compact_json(header)}))


def _safetensors(tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> list[Any]:
    """A file's parts, with no tensor copied.

    The library would hold the whole file in memory twice, or leave drafts of its own after a kill.
    """
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))  # keeps all aligned
    index: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name in names:
        tensor = tensors[name]
        dtype = "BOOL" if tensor.dtype == bool else f"{tensor.dtype.kind}{8 * tensor.itemsize}"
        offsets = end, (end := end + tensor.nbytes)
        index[name] = {"dtype": dtype.upper(), "shape": tensor.shape, "data_offsets": offsets}
    text = _compact_json(index).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little"), text, *(_bytes_of(tensors[name]) for name in names)]


def _bytes_of(tensor: np.ndarray) -> memoryview:
    return tensor.ravel().view(np.uint8).data


def read_model(path: str | Path) -> ModelFile:
    """Read a file and verify its checksum and its description. Nothing in it is run."""
    path = Path(path)
    with _open(path) as file:
        metadata = file.metadata() or {}
        if _METADATA_KEY not in metadata:
            raise InputError(
                f"{path} is a safetensors file, but greycells did not write it. "
                "Give a model made by `greycells train`."
            )
        try:
            header = json.loads(metadata[_METADATA_KEY])
            _check_version(path, header["format_version"])
            model = ModelFile(header["kind"], header["description"], file.get_tensors())
            intact = model.checksum() == header["checksum"]
        except InputError:
            raise
        except (AttributeError, KeyError, RecursionError, SafetensorError, TypeError, ValueError):
            intact = False
    if not (intact and isinstance(model.kind, str) and isinstance(model.description, dict)):
        raise InputError(f"{path} is damaged: it fails its checksum. Restore it from a copy.")
    if fault := fault_in(model.kind, model.description):
        raise InputError(f"{path} is not a valid model: {fault}. Restore it from a copy.")
    return model


def _open(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            opening = file.read(64)
        return safe_open(path, framework="numpy")
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"Cannot read the model {path}: {reason}. Check the path.") from None
    except SafetensorError:
        if f'"{_METADATA_KEY}"'.encode() in opening:
            raise InputError(f"{path} is cut short or damaged. Copy it again.") from None
        raise InputError(f"{path} is not a model. Give one made by `greycells train`.") from None


def _check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "greycells reads. Upgrade greycells."
        )


def _compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
