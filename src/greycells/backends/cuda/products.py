"""The big matrix products, which cuBLAS does."""

import threading
from typing import Any

import torch
from torch import Tensor

from greycells.backends.cuda.launcher import Launcher

# PyTorch has one precision for the process. Two threads that each restored it could leave it wrong.
_precision_lock = threading.Lock()


def matmul(gpu: Launcher, left: Any, right: Any, add: Any = None, out: Any = None) -> Tensor:
    a, b = gpu.tensor(left), gpu.tensor(right)
    result = gpu.new(len(a), b.shape[1]) if out is None else gpu.rows(out)
    term = None
    if add is not None:
        term = result if add is out else gpu.tensor(add)
    # Even for bfloat16: rounding both factors first would cost more than it saves.
    gpu.run(_multiply, a, b, term, result, "ieee" if gpu.precision == "float32" else "tf32")
    if out is not None:
        gpu.settle(out, result)
    return result


def _multiply(a: Tensor, b: Tensor, term: Tensor | None, out: Tensor, precision: str) -> None:
    settings = torch.backends.cuda.matmul
    with _precision_lock:
        before, settings.fp32_precision = settings.fp32_precision, precision
        try:
            if term is None:
                torch.mm(a, b, out=out)
            else:
                torch.addmm(term, a, b, out=out)
        finally:
            settings.fp32_precision = before
