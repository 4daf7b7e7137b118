"""Read the tensors and texts in a Keras model's HDF5 file, in a process of its own.

One wrong byte can send the HDF5 library into an endless loop, out of Python's reach.
"""

import faulthandler
import io
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import h5py
import numpy as np

from greycells.errors import InputError
from greycells.interop.limits import Budget, check_count

_TRAINING_ONLY = {"optimizer", "optimizer_weights", "metrics"}
_TRAINING_ONLY |= {"_compile_metrics", "_compile_loss", "_loss_tracker"}
_TEXTS = re.compile(r"(model_config|keras_version|weight_names)(\d*)")  # a long list is in parts
MAX_DEPTH = 16  # groups within groups
SECONDS, BYTES_A_SECOND = 5, 2**24  # that reading may take
MEMORY = 2**30  # bytes, beside room for the data


class Contents(NamedTuple):
    tensors: dict[str, Any]  # by their paths
    texts: dict[str, dict[str, list[str]]]  # each group's attributes, by its path


def read_hdf5(data: bytes, file_bytes: int) -> Contents:
    """`file_bytes` is the size of the file that the data was unpacked from."""
    seconds = SECONDS + len(data) / BYTES_A_SECOND
    path = os.pathsep.join(filter(None, sys.path))
    reader = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(file_bytes), str(seconds)],
        input=data,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
    )
    if reader.returncode:
        raise ValueError("HDF5 cannot read its weights")
    if isinstance(result := pickle.loads(reader.stdout), InputError):
        raise result
    return Contents(*result)


def _serve(file_bytes: str, seconds: str) -> None:
    data = sys.stdin.buffer.read()
    with suppress(ImportError, ValueError):  # on Windows, or under a lower limit already
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY + 4 * len(data),) * 2)
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    try:
        result: object = _contents(data, Budget(int(file_bytes)))
    except InputError as error:
        result = error
    faulthandler.cancel_dump_traceback_later()
    pickle.dump(result, sys.stdout.buffer)


def _contents(data: bytes, budget: Budget) -> tuple[dict[str, Any], dict[str, Any]]:
    tensors = {}
    with h5py.File(io.BytesIO(data)) as file:
        texts = {"": _texts(file, budget)}
        for count, (name, item) in enumerate(_items(file, ""), 1):
            check_count("groups and tensors", count)
            if isinstance(item, h5py.Dataset):
                if item.is_virtual or item.external or item.chunks:
                    raise InputError(f"The tensor {name!r} is not stored plainly in the file.")
                if item.dtype.kind not in "fiu":
                    raise InputError(f"The tensor {name!r} has the dtype {item.dtype}.")
                budget.spend(f"The tensor {name!r}", item.shape)
                tensors[name] = item[...]
            else:
                texts[name] = _texts(item, budget)
    return tensors, texts


def _texts(group: Any, budget: Budget) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    keys = filter(None, map(_TEXTS.fullmatch, group.attrs))
    for key in sorted(keys, key=lambda key: int(key[2] or 0)):
        items = np.ravel(group.attrs[key[0]]).tolist()
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in items]
        budget.spend(f"The attribute {key[0]!r}", [sum(map(len, texts))])
        found.setdefault(key[1], []).extend(texts)
    return found


def _items(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    check_count("groups within groups", prefix.count("/"), MAX_DEPTH)
    for key in group:
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            raise InputError(f"{prefix + key!r} is a link, and links are never followed.")
        if key not in _TRAINING_ONLY or prefix.startswith("model_weights/"):  # named by users
            item = group[key]
            yield prefix + key, item
            if isinstance(item, h5py.Group):
                yield from _items(item, f"{prefix}{key}/")


if __name__ == "__main__":
    _serve(*sys.argv[1:])
