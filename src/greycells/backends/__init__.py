"""Where the arithmetic happens. Everything above this package works through `Backend`."""

import re

from greycells.backends.protocol import Backend
from greycells.checks import whole_number
from greycells.errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16", "int8", "float64")
DEVICES = ("cpu", "cuda")


def make_backend(
    precision: str = "float32", threads: int | None = None, device: str = "cpu"
) -> Backend:
    """The backend for a precision; "auto" is bfloat16 only where the chip makes that faster.

    A GPU may be named by its number, as in "cuda:1", and has the precision "tf32" too.
    """
    if not (isinstance(device, str) and re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", device)):
        raise InputError(f"device must be one of {', '.join(DEVICES)}, not {device!r}.")
    if precision not in PRECISIONS and (precision != "tf32" or device == "cpu"):
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    threads = None if threads is None else whole_number("threads", threads)
    if device != "cpu":
        return _cuda_backend(precision, device)
    if precision == "float64":
        from greycells.backends.reference import ReferenceBackend

        return ReferenceBackend()

    from greycells.backends.cpu.backend import CpuBackend
    from greycells.backends.cpu.target import chosen_target

    target = chosen_target()
    if precision == "auto":
        precision = "bfloat16" if target.bfloat16_pays else "float32"
    return CpuBackend(target, precision, threads)


def _cuda_backend(precision: str, device: str) -> Backend:
    from greycells.backends.cuda import check_gpu

    if precision in ("int8", "float64"):
        raise InputError(
            f"{precision} runs only on the cpu. Choose float32, or leave the device out."
        )
    check_gpu(device)

    from greycells.backends.cuda.backend import CudaBackend

    return CudaBackend("bfloat16" if precision == "auto" else precision, device)
