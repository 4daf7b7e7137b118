"""Refuse to make an answer of a network's output that is not finite."""

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError


def require_finite(outputs: Array | float, place: str = "") -> None:
    if not np.isfinite(outputs).all():
        raise not_finite(place)


def first_not_finite(outputs: Array) -> int | None:
    """The first row that holds an infinity or a NaN."""
    finite = np.isfinite(outputs)
    return None if finite.all() else int(np.unravel_index(finite.argmin(), finite.shape)[0])


def not_finite(place: str) -> InputError:
    return InputError(
        f"The network's output is not finite{place and ' '}{place}: its hidden state has "
        "overflowed. Give shorter inputs, or train with a cell whose state is bounded, such as gru."
    )
