"""Checks on the arrays that a layer or a chain is called with."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from greycells.backends.protocol import Array, Backend
from greycells.errors import InputError
from greycells.layers.padding import as_floats
from greycells.layers.stack import Stack


def checked_input(x: ArrayLike, features: int, backend: Backend, rebuild: bool = True) -> Array:
    """(batch, time, features). `rebuild` is whether the user chose the number of features."""
    x = as_floats("x", x, backend)
    if x.ndim != 3:
        raise InputError(
            f"x has shape {x.shape}, but must be (batch, time, features). "
            "For one sequence, pass x[None]; for one feature, x[..., None]."
        )
    if x.shape[2] != features:
        otherwise = f", or build the layer with input_size={x.shape[2]}" if rebuild else ""
        raise InputError(
            f"x has shape {x.shape}, read as (batch, time, features), but this layer expects "
            f"{features} features. Pass {features} features per step{otherwise}."
        )
    return x


def checked_state(
    name: str, state: Sequence[ArrayLike] | None, stacks: Sequence[Stack], batch: int
) -> list[Array] | None:
    """An array for each state of each stack."""
    if state is None:
        return None
    expected = [(stack.depth, batch, width) for stack in stacks for width in stack.state_widths]
    parts: Sequence[Any] = state if isinstance(state, tuple | list) else [state]
    arrays = [as_floats(name, part, stacks[0].parameters.backend) for part in parts]
    if [array.shape for array in arrays] != expected:
        names = ", ".join(spec.name for stack in stacks for spec in stack.cell.states)
        raise InputError(
            f"{name} must be a tuple with one (layers * directions, batch, width) array for each "
            f"of {names}. Expected the shapes {expected}, but got {[a.shape for a in arrays]}."
        )
    return arrays


def checked_gradient(d_outputs: ArrayLike, shape: tuple[int, ...], backend: Backend) -> Array:
    d_outputs = as_floats("d_outputs", d_outputs, backend)
    if d_outputs.shape != shape:
        raise InputError(f"d_outputs has shape {d_outputs.shape}, but the outputs {shape}.")
    return d_outputs
