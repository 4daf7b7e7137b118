"""Capture launches as CUDA graphs, and replay them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import torch

MOST_GRAPHS = 64

Work = Callable[[], object]


class _Deferred(threading.local):
    operations: list[Work] | None = None  # while this thread's work is being recorded


deferred = _Deferred()


def run(device: torch.device, operation: Callable[..., object], *arguments: Any) -> None:
    """Every operation on the device goes through here. None may wait for the GPU."""
    if deferred.operations is not None:
        deferred.operations.append(partial(operation, *arguments))
    else:
        with current(device):
            operation(*arguments)


def current(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the current GPU, whichever one its tensors are on."""
    if device.type == "cuda":
        is_current = torch._C._cuda_getDevice() == device.index
        return nullcontext() if is_current else torch.cuda.device(device)
    return np.errstate(all="ignore")  # the interpreter would warn of lanes that are masked out


def current_stream(device: torch.device) -> int:
    """Its handle, which is 0 for the default stream. `torch.cuda`'s own takes microseconds."""
    return torch._C._cuda_getCurrentRawStream(device.index) if device.type == "cuda" else 0


def may_replay(device: torch.device) -> bool:
    """Graphs share their scratch memory, so all keep to the default stream, and take turns there.

    That is never the stream of a capture, so no graph is replayed inside another.
    """
    return not current_stream(device)


class Graphs:
    """Work runs as it is the first time, which compiles its kernels, and as a graph from then on.

    A graph holds addresses and numbers, so a key must name all those that the work depends on.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._graphs: OrderedDict[Hashable, torch.cuda.CUDAGraph | None] = OrderedDict()

    def run(self, key: Hashable, work: Work) -> None:
        if self.device.type != "cuda" or not may_replay(self.device):
            work()
        elif key not in self._graphs:
            work()
            self._graphs[key] = None
            if len(self._graphs) > MOST_GRAPHS:
                self._graphs.popitem(last=False)
        else:
            graph = self._graphs[key] = self._graphs[key] or _graph_pool(self.device).capture(work)
            self._graphs.move_to_end(key)
            graph.replay()


class _GraphPool:
    """All of a GPU's graphs share one memory pool, which is safe since they keep nothing in it.

    They share cuBLAS's workspace in any case, and PyTorch frees that with any one of them. In
    pools of their own, the rest could lose it, and each new graph would leave another behind.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._first: torch.cuda.CUDAGraph | None = None  # a pool lasts only as long as its graphs

    def capture(self, work: Work) -> torch.cuda.CUDAGraph:
        """Unlike `torch.cuda.graph`, this neither waits for the GPU nor empties its cache."""
        graph = torch.cuda.CUDAGraph()
        with _capture_lock, torch.cuda.stream(self._stream):
            pool = self._first.pool() if self._first else None
            graph.capture_begin(pool, capture_error_mode="relaxed")
            try:
                work()
            finally:
                graph.capture_end()
            self._first = self._first or graph
        return graph


_graph_pool = cache(_GraphPool)
_capture_lock = threading.Lock()  # a stream takes one capture at a time
