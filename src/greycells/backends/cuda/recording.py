"""Operations that are recorded once, and then repeated as one CUDA graph."""

from numbers import Integral

import numpy as np
import torch

from greycells.backends.cuda.device_array import upload
from greycells.backends.cuda.replay import Graphs, Work, current
from greycells.backends.protocol import Array, RuntimeScalar


class Recording:
    """A CUDA graph cannot read the host, so each host array and runtime scalar has a mirror.

    The mirror is on the device. It is updated before the repeats, and read back if they wrote it.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.operations: list[Work] = []  # which keep their tensors alive
        self._arrays: dict[int, tuple[Array, torch.Tensor]] = {}
        self._written: set[int] = set()
        self._numbers: dict[int, tuple[RuntimeScalar, torch.Tensor]] = {}
        self._graphs = Graphs(device)

    def mirror(self, array: Array) -> torch.Tensor:
        """Views that overlap on the host do so on the device too."""
        whole = _whole(array)
        if id(whole) not in self._arrays:
            self._arrays[id(whole)] = whole, upload(whole, self.device)
        strides = [stride // array.itemsize for stride in array.strides]
        offset = (array.ctypes.data - whole.ctypes.data) // array.itemsize
        return self._arrays[id(whole)][1].as_strided(array.shape, strides, offset)

    def mark_written(self, array: Array) -> None:
        self._written.add(id(_whole(array)))

    def number(self, number: RuntimeScalar) -> torch.Tensor:
        if id(number) not in self._numbers:
            dtype = torch.int32 if isinstance(number.value, Integral) else torch.float32
            self._numbers[id(number)] = number, torch.empty(1, dtype=dtype, device=self.device)
        return self._numbers[id(number)][1]

    def __call__(self, times: int) -> None:
        with current(self.device):
            for array, mirror in self._arrays.values():
                mirror.copy_(upload(array, self.device))
            for number, mirror in self._numbers.values():
                mirror.fill_(number.value)
            for _ in range(times):
                self._graphs.run(None, self._once)
        for key in self._written:
            array, mirror = self._arrays[key]
            array[...] = mirror.cpu().numpy()

    def _once(self) -> None:
        for operation in self.operations:
            operation()


def _whole(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    assert array.flags.c_contiguous
    return array
