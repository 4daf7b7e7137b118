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
            return OpenMpBackend(backend.target, backend.bfloat16, self.threads, team)
        return backend


def placement_of(x: Tensor, autocast: bool) -> Placement:
    if on_gpu(x):
        precision = "auto" if autocast else "tf32" if _cudnn_uses_tf32() else "float32"
        return Placement(f"cuda:{x.device.index or 0}", precision, 1)
    precision = "float64" if x.dtype is torch.float64 else "auto" if autocast else "float32"
    return Placement("cpu", precision, torch.get_num_threads())


def _cudnn_uses_tf32() -> bool:
    cudnn: Any = torch.backends.cudnn
    setting = getattr(getattr(cudnn, "rnn", None), "fp32_precision", None)  # since PyTorch 2.9
    return cudnn.allow_tf32 if setting is None else setting == "tf32"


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
