"""Typed structures for what a model file describes.

A checksum finds accidents, but anyone can write a file and its checksum. So each part of a
description is a `Struct`, whose types and ranges msgspec checks when the file is opened. What
must hold between fields is checked in `__post_init__`, with `require` and `require_array`.
"""

import sys
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

from greycells.errors import InputError

T = TypeVar("T")

Count = Annotated[int, Meta(ge=0, le=2**60)]
Size = Annotated[int, Meta(ge=1, le=2**24)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Share = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(ge=0, lt=1)]


class Struct(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A field of the type `np.ndarray` is stored as a tensor."""


def to_plain(value: object) -> Any:
    """Structures as dicts and lists, with their arrays left in place."""
    return msgspec.to_builtins(value, builtin_types=(np.ndarray,))


def from_plain(plain: object, kind: type[T]) -> T:
    """The inverse of `to_plain`, for data that anyone may have written."""
    try:
        return msgspec.convert(plain, kind)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InputError(f"Its description is not valid. {error}.") from None


def require(condition: object, fault: str) -> None:
    if not condition:
        raise InputError(fault)


def require_array(name: str, array: np.ndarray, dtype: type, *shape: int | None) -> None:
    """A size of None may be any."""
    sizes = zip(shape, array.shape, strict=False)
    fits = array.ndim == len(shape) and all(wanted in (None, size) for wanted, size in sizes)
    if array.dtype != dtype or not fits:
        raise InputError(f"`{name}` cannot be {array.dtype} of the shape {array.shape}")
