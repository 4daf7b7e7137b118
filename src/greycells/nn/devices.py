"""The backend for a tensor's device, and its view of the tensor's memory."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from greycells.backends import make_backend
from greycells.backends.cpu.backend import CpuBackend
from greycells.backends.cpu.openmp import OpenMpBackend, team_of
from greycells.backends.cuda.device_array import DeviceArray
from greycells.backends.protocol import Array, Backend


def on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def is_captured(tensor: Tensor) -> bool:
    """Whether work on it now would go into a CUDA graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


class Placement(NamedTuple):
    """All that decides which backend a call runs on."""

    device: str
    precision: str
    threads: int

    def backend(self) -> Backend:
        backend = make_backend(self.precision, self.threads, self.device)
        # If PyTorch has more threads than there are cores, our own few helpers do better.
        fits = backend.threads == self.threads > 1
        if fits and isinstance(backend, CpuBackend) and (team := team_of(torch._C.__file__)):
            return OpenMpBackend(backend.target, backend.precision, self.threads, team)
        return backend


def placement_of(x: Tensor, autocast: bool) -> Placement:
    if on_gpu(x):
        # This is torch.backends.cudnn.rnn.fp32_precision, which a submodule hides in some releases.
        cudnn_precision = torch._C._get_fp32_precision_getter("cuda", "rnn")
        usual = "tf32" if cudnn_precision == "tf32" else "float32"
        return Placement(f"cuda:{x.device.index or 0}", "auto" if autocast else usual, 1)
    if x.dtype is torch.float64:
        return Placement("cpu", "float64", 1)
    return Placement("cpu", "auto" if autocast else "float32", torch.get_num_threads())


class _Memory:
    """A contiguous tensor as NumPy sees it. `Tensor.numpy` would forbid resizing it for good."""

    __slots__ = ("__array_interface__", "storage")

    def __init__(self, tensor: Tensor) -> None:
        self.storage = tensor.untyped_storage()
        self.__array_interface__ = {
            "data": (tensor.data_ptr(), False),
            "shape": tensor.shape,
            "typestr": _TYPES[tensor.dtype],
            "version": 3,
        }


_TYPES = {torch.float32: "=f4", torch.float64: "=f8"}


def as_array(tensor: Tensor) -> Any:
    """The tensor's own memory, unless it is not contiguous."""
    if not tensor.data_ptr():  # one of autograd's zeros, which have no memory
        tensor = tensor.clone()
    tensor = tensor.resolve_neg().contiguous()
    if on_gpu(tensor):
        return DeviceArray(tensor.detach())
    return np.asarray(_Memory(tensor)) if tensor.numel() else tensor.numpy(force=True)


def as_tensor(array: Array | DeviceArray) -> Tensor:
    """Never a view in autograd's eyes, so that it may be changed in place."""
    return array.tensor.detach() if isinstance(array, DeviceArray) else torch.from_numpy(array)
