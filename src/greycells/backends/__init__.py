"""Where the arithmetic happens. Everything above this package works through `Backend`."""

from greycells.backends.protocol import Backend
from greycells.checks import whole_number
from greycells.errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16", "float64")


def make_backend(precision: str = "float32", threads: int | None = None) -> Backend:
    """The backend for a precision; "auto" is bfloat16 only where the CPU makes that faster."""
    if precision not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    threads = None if threads is None else whole_number("threads", threads)
    if precision == "float64":
        from greycells.backends.reference import ReferenceBackend

        return ReferenceBackend()

    from greycells.backends.cpu.backend import CpuBackend
    from greycells.backends.cpu.target import chosen_target

    target = chosen_target()
    bfloat16 = precision == "bfloat16" or (precision == "auto" and target.bfloat16_pays)
    return CpuBackend(target, bfloat16, threads)
