"""CUDA graphs: many launches for the price of one."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch

MOST_GRAPHS = 64

Work = Callable[[], object]


def current(device: torch.device) -> AbstractContextManager[object]:
    """Triton launches on the current GPU, whichever one its tensors are on."""
    if device.type == "cuda":
        is_current = torch.cuda.current_device() == device.index
        return nullcontext() if is_current else torch.cuda.device(device)
    return np.errstate(all="ignore")  # the interpreter would warn of lanes that are masked out


class Graphs:
    """Work runs as it is the first time, which compiles its kernels, and as a graph from then on.

    A graph holds addresses and numbers, so a key must name all those that the work depends on.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._graphs: OrderedDict[Hashable, torch.cuda.CUDAGraph | None] = OrderedDict()

    def run(self, key: Hashable, work: Work) -> None:
        if self.device.type != "cuda" or torch.cuda.is_current_stream_capturing():
            work()
        elif key not in self._graphs:
            work()
            self._graphs[key] = None
            if len(self._graphs) > MOST_GRAPHS:
                self._graphs.popitem(last=False)
        else:
            graph = self._graphs[key] = self._graphs[key] or _captured(work, self.device)
            self._graphs.move_to_end(key)
            graph.replay()


def _captured(work: Work, device: torch.device) -> torch.cuda.CUDAGraph:
    """Unlike `torch.cuda.graph`, this neither waits for the GPU nor empties the memory cache."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_capture_stream(device)):
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            work()
        finally:
            graph.capture_end()
    return graph


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
