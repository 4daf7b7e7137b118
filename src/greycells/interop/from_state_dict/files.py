"""The files that hold a PyTorch state dict: pickles, safetensors and JSON."""

import io
import json
import logging
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.extras import require
from greycells.interop.limits import MAX_JSON_BYTES, Budget, check_count, checked_archive

_WRAPPERS = ("state_dict", "model_state_dict", "model")  # where training checkpoints keep it
_WEIGHT_KEY = re.compile(r"\bweight(_ih|_v$|\.original1$|$)")
_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
# What training scripts save beside the weights. None of these is called: `_Placeholder` stands in.
_BESIDE_WEIGHTS = (
    *("argparse.Namespace", "types.SimpleNamespace", "pathlib.PosixPath", "pathlib.WindowsPath"),
    *("datetime.datetime", "numpy.dtype", "numpy.ndarray"),
    *(
        f"numpy.{core}.multiarray.{f}"
        for core in ("core", "_core")
        for f in ("scalar", "_reconstruct")
    ),
)

logger = logging.getLogger("greycells")


class StateDict(NamedTuple):
    tensors: Mapping[str, Array | None]  # None for one that does not hold floats
    model_data: dict[str, Any] | None = None  # what a GuitarML file says of its network


class _Placeholder:
    """It takes whatever a pickle gives it, and does nothing."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_pickle(path: Path) -> StateDict:
    torch = require("torch", "torch")
    if zipfile.is_zipfile(path):
        with checked_archive(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise _holds_code("TorchScript")
    try:
        stand_ins = torch.serialization.safe_globals(
            [(_Placeholder, name) for name in _BESIDE_WEIGHTS]
        )
        with warnings.catch_warnings(action="ignore"), stand_ins:
            file = io.BytesIO(path.read_bytes())  # which allocates no more than there is to read
            loaded = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not (code := re.search(r"GLOBAL (\S+)", str(error))):
            raise ValueError("it is not a pickle of tensors") from error
        raise _holds_code(code[1]) from error
    budget, tensors = Budget(path.stat().st_size), dict[str, Array | None]()
    for name, tensor in _unwrapped(loaded).items():
        if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point()):
            tensors[name] = None
            continue
        budget.spend(name, tensor.shape)
        wide = tensor.dtype == torch.float64
        tensors[name] = (tensor if wide else tensor.float()).detach().numpy()
    return StateDict(tensors)


def read_safetensors(path: Path) -> StateDict:
    with safetensors.safe_open(path, framework="numpy") as file:
        check_count("tensors", len(file.keys()))
        metadata = file.metadata() or {}
    if "greycells" in metadata:
        raise InputError("It is a greycells model already. Use it as it is.")
    tensors: dict[str, Any] = {}
    for name, entry in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
        if entry["dtype"] == "BF16":  # the upper half of a float32, for which NumPy has no type
            flat = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif entry["dtype"] in _FLOATS:
            flat = np.frombuffer(entry["data"], _FLOATS[entry["dtype"]])
        else:
            tensors[name] = None
            continue
        tensors[name] = flat.reshape(entry["shape"])
    # Of tied weights, safetensors' save_model stores one, and notes the others' names.
    budget = Budget(path.stat().st_size)
    for name, stored in metadata.items():
        if tensors.get(stored) is not None and name not in tensors:
            budget.spend(name, tensors[stored].shape)
            tensors[name] = tensors[stored]
    return StateDict(dict(sorted(tensors.items())))


def read_json(path: Path) -> Any:
    check_count("bytes", path.stat().st_size, MAX_JSON_BYTES)
    return json.loads(path.read_bytes())


def state_dict_in(loaded: Any) -> StateDict:
    """From a JSON file's contents."""
    model_data = dict(loaded.pop("model_data")) if "model_data" in loaded else None
    tensors = {name: np.array(values) for name, values in _unwrapped(loaded).items()}
    # A count of batches is the only whole number without a shape.
    floats = {
        k: a if a.dtype.kind in ("fi" if a.ndim else "f") else None for k, a in tensors.items()
    }
    return StateDict(floats, model_data=model_data)


def _unwrapped(loaded: Any) -> Mapping[str, Any]:
    if not isinstance(loaded, Mapping):
        raise InputError(
            f"It holds a {type(loaded).__name__}, not a state dict. Save one of those."
        )
    key = _wrapper(loaded)
    if key and len(loaded) > 1:
        others = ", ".join(repr(other) for other in loaded if other != key)
        logger.warning("The network is read from %r, and not from %.200s.", key, others)
    found: Mapping[str, Any] = loaded[key] if key else loaded
    check_count("tensors", len(found))
    return found


def _wrapper(loaded: Mapping[str, Any]) -> str | None:
    """The key of a training checkpoint's state dict: a usual one, or else that of its only one.

    Beside a usual one there may be copies, such as a moving average, but no other layers.
    """
    matrices = {
        key: [str(own) for own in entry if _WEIGHT_KEY.search(str(own)) and np.ndim(entry[own]) > 1]
        for key, entry in loaded.items()
        if isinstance(entry, Mapping)
    }
    found = [key for key, names in matrices.items() if names]
    if usual := next((key for key in _WRAPPERS if key in found), None):
        same = tuple(matrices[usual])
        found = [usual, *(k for k in found if not all(n.endswith(same) for n in matrices[k]))]
    if len(found) > 1:
        raise InputError(
            f"It holds several state dicts: {found}. Save one, such as that of a ModuleDict."
        )
    return next(iter(found), None)


def _holds_code(what: str) -> InputError:
    return InputError(
        f"It holds code ({what}), which greycells never runs. "
        "Save only the weights: torch.save(model.state_dict(), path)."
    )
