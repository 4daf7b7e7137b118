"""Call kernels from Python: bring the arguments to the device, and run now or record them."""

import threading
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton
from torch import Tensor

from greycells.backends.compile_time import durations
from greycells.backends.cuda import replay
from greycells.backends.cuda.device_array import DeviceArray, upload
from greycells.backends.cuda.recording import Recording
from greycells.backends.cuda.replay import Graphs, current_stream
from greycells.backends.cuda.tiling import Chip
from greycells.backends.protocol import RuntimeScalar
from greycells.backends.sequences import Sequences

_compiled: set[str] = set()


class _Recorder(threading.local):
    recording: Recording | None = None


class Launcher:
    """The device, its memory, and the way to run or record a kernel."""

    def __init__(self, precision: str, device: str) -> None:
        self.precision = precision
        self.gpu_bytes: int | None = None
        if triton.knobs.runtime.interpret:
            # The interpreter runs one block after another, so none can wait for the rest.
            self.device, self.chip = torch.device("cpu"), Chip(processors=0)
        else:
            index = torch.device(device).index
            self.device = torch.device(
                "cuda", torch.cuda.current_device() if index is None else index
            )
            gpu: Any = torch.cuda.get_device_properties(self.device)
            self.gpu_bytes = gpu.total_memory
            self.chip = Chip(
                gpu.multi_processor_count, gpu.shared_memory_per_block_optin, gpu.L2_cache_size
            )
        self.graphs = Graphs(self.device)
        self._recorder = _Recorder()
        self._orders: WeakKeyDictionary[Sequences, dict[object, Tensor]] = WeakKeyDictionary()

    def new(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device=self.device)

    def filled(self, value: float, *shape: int) -> Tensor:
        tensor = self.new(*shape)
        self.run(tensor.fill_, value)
        return tensor

    def copied(self, source: Tensor) -> Tensor:
        return DeviceArray(source).copy().tensor

    def tensor(self, array: Any) -> Tensor:
        """An array of the device or of the host, as a tensor with any strides."""
        if isinstance(array, DeviceArray):
            return array.tensor
        if recording := self._recorder.recording:
            return recording.mirror(array)
        return upload(array, self.device, np.float32 if array.dtype.kind == "f" else np.int32)

    def rows(self, array: Any) -> Tensor:
        """As `tensor`, but with each row contiguous, as kernels need."""
        tensor = self.tensor(array)
        return tensor if tensor.stride(-1) == 1 or tensor.shape[-1] <= 1 else self.copied(tensor)

    def write_back(self, array: Any, written: Tensor) -> None:
        """Copy a kernel's result into the array, unless the kernel wrote there directly."""
        if isinstance(array, DeviceArray):
            if written is not array.tensor:
                self.run(array.tensor.copy_, written)
        elif recording := self._recorder.recording:
            recording.mark_written(array)
        else:
            array[...] = written.cpu().numpy()

    def number(self, number: RuntimeScalar) -> Any:
        """Its value; or, in work that will be repeated, a tensor to read it from."""
        recording = self._recorder.recording
        return recording.number(number) if recording else number.value

    def longest_first(self, sequences: Sequences) -> Tensor:
        """A copy for each stream, since one stream does not wait for another's upload."""
        copies, stream = self._orders.setdefault(sequences, {}), current_stream(self.device)
        if stream not in copies:
            copies[stream] = upload(sequences.longest_first, self.device)
        return copies[stream]

    def run(self, operation: Callable[..., object], *arguments: Any) -> None:
        replay.run(self.device, operation, *arguments)

    def repeatable(self, work: Callable[[], object]) -> Callable[[int], None]:
        recording = self._recorder.recording = Recording(self.device)
        replay.deferred.operations = recording.operations
        try:
            work()
        finally:
            self._recorder.recording = replay.deferred.operations = None
        return recording


def launch(kernel: Any, blocks: int, *arguments: Any, **options: Any) -> None:
    if not blocks:
        return
    start = time.perf_counter()
    compiled = kernel.run(
        *arguments, grid=(blocks,), warmup=False, enable_fp_fusion=True, **options
    )
    if compiled and compiled.hash not in _compiled:
        _compiled.add(compiled.hash)
        durations.append(time.perf_counter() - start)
