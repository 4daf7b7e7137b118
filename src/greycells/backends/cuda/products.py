"""The big matrix products, which cuBLAS does."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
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
    gpu.run(multiply, a, b, term, result, gpu.precision)
    if out is not None:
        gpu.write_back(out, result)
    return result


def multiply(a: Tensor, b: Tensor, term: Tensor | None, out: Tensor, precision: str) -> None:
    """TF32 even for bfloat16: rounding both factors first would cost more than it saves."""
    with _precision_lock, _matmul_precision("ieee" if precision == "float32" else "tf32"):
        if term is None:
            torch.mm(a, b, out=out)
        else:
            torch.addmm(term, a, b, out=out)


@contextmanager
def _matmul_precision(precision: str) -> Iterator[None]:
    """While this setting is "none" it follows PyTorch's general one, and reads as that one does.

    Writing back what was read would cut it off from the user's later changes to the general one.
    """
    settings = torch.backends.cuda.matmul
    before = settings.fp32_precision
    if before == precision:
        yield
        return
    settings.fp32_precision = precision
    try:
        yield
    finally:
        settings.fp32_precision = "none"
        if settings.fp32_precision != before:
            settings.fp32_precision = before
