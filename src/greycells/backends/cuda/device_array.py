"""An array in the GPU's memory, for code that was written with NumPy's in mind."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray

from greycells.backends.cuda.replay import run


def upload(values: ArrayLike, device: torch.device, dtype: DTypeLike | None = None) -> torch.Tensor:
    """A copy, made without waiting for the work that the GPU has yet to do."""
    tensor = torch.from_numpy(np.array(values, dtype, order="C"))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class DeviceArray(NDArrayOperatorsMixin):
    """A float32 tensor. Views, copies, `hstack` and assignment stay on the device.

    Any other NumPy function or operator waits for the GPU, and works on a copy on the host.
    """

    __slots__ = ("tensor",)
    dtype = np.dtype(np.float32)

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def T(self) -> DeviceArray:  # noqa: N802
        return DeviceArray(self.tensor.t())

    def reshape(self, *shape: Any) -> DeviceArray:
        try:
            return DeviceArray(self.tensor.view(*shape))
        except RuntimeError:  # no strides describe it
            return DeviceArray(self.copy().tensor.view(*shape))

    def transpose(self, axes: tuple[int, ...]) -> DeviceArray:
        return DeviceArray(self.tensor.permute(axes))

    def copy(self) -> DeviceArray:
        tensor = torch.empty_like(self.tensor, memory_format=torch.contiguous_format)
        run(tensor.device, tensor.copy_, self.tensor)
        return DeviceArray(tensor)

    def __len__(self) -> int:
        return self.tensor.shape[0]

    def __iter__(self) -> Iterator[DeviceArray]:
        return map(DeviceArray, self.tensor)

    def __getitem__(self, index: Any) -> DeviceArray:
        return DeviceArray(self.tensor[self._index(index)])

    def __setitem__(self, index: Any, values: Any) -> None:
        if isinstance(values, list) and isinstance(index, slice):
            for part, value in zip(self[index], values, strict=True):
                part[...] = value
            return
        if isinstance(values, DeviceArray):
            values = values.tensor
        elif not isinstance(values, int | float):
            values = upload(values, self.tensor.device, np.float32)
        run(self.tensor.device, self.tensor.__setitem__, self._index(index), values)

    def _index(self, index: Any) -> Any:
        if isinstance(index, tuple) and np.ndarray in map(type, index):
            return tuple(map(self._index, index))
        if not isinstance(index, np.ndarray):
            return index
        # With a mask, PyTorch would wait for the GPU to count what it picks.
        places = np.flatnonzero(index) if index.dtype == bool and index.ndim == 1 else index
        return upload(places, self.tensor.device)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("An array on the GPU cannot be read without a copy.")
        return np.asarray(self.tensor.to("cpu", copy=True).numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))
        result = getattr(ufunc, method)(*_on_the_host(inputs), **options)
        if out is None:
            return result
        out[...] = result
        return out

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function in _ON_THE_DEVICE and not options:
            return _ON_THE_DEVICE[function](self, *arguments)
        if function is np.copyto or "out" in options:
            return NotImplemented
        return function(*_on_the_host(arguments), **options)

    def __float__(self) -> float:
        return float(self.tensor)

    def __getattr__(self, name: str) -> Any:
        if name not in _ON_THE_HOST:
            raise AttributeError(f"An array on the GPU has no {name}. Use np.asarray for a copy.")
        return getattr(np.asarray(self), name)

    def __repr__(self) -> str:
        return f"DeviceArray({self.tensor})"


def _on_the_host(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_on_the_host, value))
    return np.asarray(value) if isinstance(value, DeviceArray) else value


def _side_by_side(like: DeviceArray, parts: Any) -> DeviceArray:
    device = like.tensor.device
    tensors = [p.tensor if isinstance(p, DeviceArray) else upload(p, device, "f4") for p in parts]
    return DeviceArray(torch.hstack(tensors))


_ON_THE_DEVICE: dict[Any, Callable[..., Any]] = {
    np.shape: lambda _, array: array.shape,
    np.broadcast_to: lambda _, array, shape: DeviceArray(array.tensor.expand(shape)),
    np.hsplit: lambda _, array, parts: list(map(DeviceArray, array.tensor.hsplit(parts))),
    np.hstack: _side_by_side,
}
# Only what changes nothing: a change to the copy would be lost.
_ON_THE_HOST = frozenset({"all", "any", "argmax", "astype", "max", "mean", "min", "sum", "tolist"})
