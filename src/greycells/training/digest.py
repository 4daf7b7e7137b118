"""A checksum of training data, by which a resumed run and the other ranks know it."""

import dataclasses
import hashlib
import json

import msgspec
import numpy as np

from greycells.readers.recordings import Recording


def digest_of(data: object) -> str:
    """SHA-256 of the values alone: no name of a class, a module or a field takes part."""
    return hashlib.sha256(json.dumps(data, default=_values).encode()).hexdigest()


def _values(item: object) -> object:
    if isinstance(item, np.ndarray | np.generic):
        if item.dtype == object:
            return item.tolist()
        values = item.ravel().view(np.uint8).data
        return item.dtype.str, item.shape, hashlib.sha256(values).hexdigest()
    if isinstance(item, msgspec.Struct):
        return msgspec.structs.astuple(item)
    if isinstance(item, Recording):
        return item.checksum()
    if dataclasses.is_dataclass(item):
        return [getattr(item, field.name) for field in dataclasses.fields(item)]
    raise TypeError(f"A {type(item).__name__} has no digest.")
