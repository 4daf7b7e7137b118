"""NVIDIA GPUs: Triton kernels written from the graphs, and PyTorch for memory and big products.

With TRITON_INTERPRET=1 the same kernels run, slowly, on tensors in the host's memory.
"""

import os
from importlib.util import find_spec
from shutil import which

from greycells.errors import InputError


def check_gpu(device: str) -> None:
    """Say what is missing, if anything is, for `device` to be used."""
    if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
        raise InputError(
            f"The device {device} needs the cuda extra, and {' and '.join(missing)} cannot be "
            'imported. Install it with pip install ".[cuda]" in a clone of greycells.'
        )
    import torch
    import triton

    if triton.knobs.runtime.interpret:
        return
    if not (torch.version.cuda and torch.cuda.is_available()):  # AMD's GPUs are "cuda" too
        cause = (
            "PyTorch finds none. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
            if torch.version.cuda
            else f"PyTorch {torch.__version__} was built without CUDA. Install a build that has it"
        )
        raise InputError(f"The device {device} needs an NVIDIA GPU, but {cause}, or use the cpu.")
    if (torch.device(device).index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"There is no {device}: this machine has {count} GPU(s), counted from 0.")
    if torch.cuda.get_device_capability(device) < (8, 0):
        raise InputError(
            f"The kernels need a GPU of compute capability 8.0 or later, which the "
            f"{torch.cuda.get_device_name(device)} is not. Use the cpu."
        )
    if not (os.environ.get("CC") or which("gcc") or which("clang")):
        raise InputError(
            f"The device {device} needs a C compiler, with which Triton builds its launcher, but "
            "there is none. Install gcc or clang, or name one in CC."
        )
