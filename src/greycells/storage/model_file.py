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

FORMAT_VERSION = 2

LARGEST_HEADER = 100_000_000  # bytes; safetensors opens no larger one

_METADATA_KEY = "greycells"
_DATA = "data/"  # what the names of the description's arrays begin with
_REFERENCE = "$tensor"


@dataclass(frozen=True)
class ModelFile:
    """What a file holds. `kind` says who can make sense of the rest.

    The description is JSON, but for NumPy arrays, which may stand anywhere in it.
    """

    kind: str
    description: dict[str, Any]
    tensors: dict[str, np.ndarray]
    version: int = FORMAT_VERSION

    def checksum(self) -> str:
        return _checksum(self.kind, *_separated(self.description, self.tensors))


def write_model(
    path: str | Path, kind: str, description: dict[str, Any], tensors: Mapping[str, np.ndarray]
) -> None:
    """Write the file atomically, if it would open. The same content always gives the same bytes."""
    plain, arrays = _separated(description, tensors)
    header = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "checksum": _checksum(kind, plain, arrays),
        "description": plain,
    }
    parts = _safetensors(arrays, {_METADATA_KEY: _compact_json(header)})
    if len(parts[1]) > LARGEST_HEADER:
        raise InputError(
            f"Cannot write {path}: the model's description takes {len(parts[1]):,} bytes, and a "
            f"file holds at most {LARGEST_HEADER:,}. Train with fewer labels, tokens or series."
        )
    with replacing(path) as file:
        file.writelines(parts)


def _separated(
    description: dict[str, Any], tensors: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description with a reference in place of each array, and all the tensors."""
    data: dict[str, np.ndarray] = {}

    def refer(array: object) -> dict[str, str]:
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise TypeError(f"A description holds JSON and arrays of numbers, not {array!r:.60}.")
        data[name := f"{_DATA}{len(data)}"] = array
        return {_REFERENCE: name}

    plain = json.loads(json.dumps(description, default=refer))
    return plain, {name: np.asarray(a, order="C") for name, a in {**tensors, **data}.items()}


def _joined(plain: Any, tensors: dict[str, np.ndarray]) -> Any:
    """The inverse of `_separated`. The description's arrays are taken out of `tensors`."""
    if isinstance(plain, list):
        return [_joined(item, tensors) if isinstance(item, dict | list) else item for item in plain]
    if not isinstance(plain, dict):
        return plain
    if plain.keys() == {_REFERENCE}:
        return tensors.pop(plain[_REFERENCE])
    return {key: _joined(value, tensors) for key, value in plain.items()}


def _checksum(kind: str, plain: dict[str, Any], tensors: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of the kind, the description, and each tensor's name, type, shape and values."""
    names = sorted(tensors)
    layout = [(name, tensors[name].dtype.name, tensors[name].shape) for name in names]
    digest = hashlib.sha256(_compact_json([kind, plain, layout]).encode())
    for name in names:
        digest.update(_bytes_of(tensors[name]))
    return digest.hexdigest()


def _safetensors(tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> list[Any]:
    """A file's parts, with no tensor copied.

    The library would hold the whole file in memory twice, or leave temporary files after a kill.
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
    """Read a file as it was written, and verify its checksum. Nothing in it is run."""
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
            kind, plain, tensors = header["kind"], header["description"], file.get_tensors()
            intact = _checksum(kind, plain, tensors) == header["checksum"]
            model = ModelFile(kind, _joined(plain, tensors), tensors, header["format_version"])
        except InputError:
            raise
        except (AttributeError, KeyError, RecursionError, SafetensorError, TypeError, ValueError):
            intact = False
    if not (intact and isinstance(model.kind, str) and isinstance(model.description, dict)):
        raise InputError(f"{path} is damaged: it fails its checksum. Restore it from a copy.")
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
