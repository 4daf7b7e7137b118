"""Read the tensors in a Keras model's HDF5 file, in a process of its own.

One wrong byte can send the HDF5 library into an endless loop, out of Python's reach.
"""

import faulthandler
import io
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import h5py

from greycells.errors import InputError
from greycells.exports.limits import Budget, check_count

_OF_TRAINING = ("optimizer", "metrics", "_compile_metrics", "_compile_loss", "_loss_tracker")
DEEPEST = 16  # groups within groups
SECONDS, BYTES_A_SECOND = 5, 2**24  # that reading may take
MEMORY = 2**30  # bytes, beside room for the data


def read_tensors(data: bytes, file_bytes: int) -> dict[str, Any]:
    """By their paths. `file_bytes` is the size of the file that the data was unpacked from."""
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
    return result


def _serve(file_bytes: str, seconds: str) -> None:
    data = sys.stdin.buffer.read()
    with suppress(ImportError, ValueError):  # on Windows, or under a lower limit already
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY + 4 * len(data),) * 2)
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    try:
        result: object = _tensors(data, Budget(int(file_bytes)))
    except InputError as error:
        result = error
    faulthandler.cancel_dump_traceback_later()
    pickle.dump(result, sys.stdout.buffer)


def _tensors(data: bytes, budget: Budget) -> dict[str, Any]:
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


if __name__ == "__main__":
    _serve(*sys.argv[1:])
