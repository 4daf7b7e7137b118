"""A weight's initial values, as users give them: a number, a range, an array or a function."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from greycells.graph.cell import Init
from greycells.graph.node import CellError, lift

InitLike = float | tuple[float, float] | ArrayLike | Init


def finite(number: object, role: str) -> float:
    if isinstance(number, bool) or not (isinstance(number, Real) and math.isfinite(number)):
        raise CellError(f"{role} must start at a finite number, but got {number!r}.")
    return float(lift(number).detail)


def first_bias(bias: float | None) -> float | None:
    if isinstance(bias, bool):
        raise CellError(
            f"bias is the bias's initial value, such as 0.0, but got {bias}. For a layer with no "
            "bias, write bias=None."
        )
    return None if bias is None else finite(bias, "bias")


def as_range(init: Any) -> tuple[float, float] | None:
    """The bounds of a number or a range; None for an array or a function."""
    is_pair = isinstance(init, tuple | list) and len(init) == 2 and np.ndim(init[0]) == 0
    if not is_pair and (callable(init) or np.ndim(init)):
        return None
    low, high = (finite(end, "init") for end in (init if is_pair else (init, init)))
    if low > high:
        raise CellError(
            f"init must be a number, a (low, high) range, an array or a function, but got {init!r}."
        )
    return low, high


@dataclass(frozen=True)
class _Uniform:
    low: float
    high: float

    def __call__(self, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        return rng.uniform(self.low, self.high, shape)


@dataclass(frozen=True, eq=False)
class _Given:
    values: NDArray[np.float64]

    def __call__(self, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        if self.values.shape != shape:
            raise CellError(f"it has the shape {self.values.shape}")
        return self.values


def as_init(init: Any) -> Init:
    if bounds := as_range(init):
        return _Uniform(*bounds)
    function: Init = init if callable(init) else _Given(np.array(init, np.float64))
    return function


def array_shape(init: Any, shape: tuple[Any, ...]) -> tuple[int | None, ...]:
    """An array's shape, which must agree with the sizes that are given; otherwise those sizes."""
    if callable(init) or as_range(init):
        return shape
    found: tuple[int, ...] = np.shape(init)
    has_axes = len(found) == len(shape) or ... in shape
    if not has_axes or any(b not in (None, ..., a) for a, b in zip(found, shape, strict=False)):
        wanted = ", ".join(str(size) if isinstance(size, int) else "any" for size in shape)
        raise CellError(f"This array has the shape {found}, where one head's is ({wanted}).")
    return found


def affine_inits(
    name: str, size: int | None, init: InitLike | None, bias: InitLike | None
) -> tuple[int | None, float | None, dict[str, Init]]:
    """A linear's size, which an array may give; its bias's initial value; and the other inits."""
    inits = {}
    if init is not None:
        inits[f"{name}.weight"], size = as_init(init), array_shape(init, (size, ...))[0]
    if bias is None or isinstance(bias, Real):
        return size, first_bias(bias), inits
    if (bounds := as_range(bias)) and bounds[0] == bounds[1]:
        return size, bounds[0], inits
    return array_shape(bias, (size,))[0], 0.0, inits | {f"{name}.bias": as_init(bias)}


def not_saved(shape: tuple[int, ...], rng: np.random.Generator) -> NoReturn:
    raise CellError("a model file does not hold it. Build the model from its Python function")


def first_values(
    name: str, init: Init, shape: tuple[int, ...], heads: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Head after head, along the first axis."""
    one = shape[0] // heads, *shape[1:]
    try:
        values = np.concatenate([np.broadcast_to(init(one, rng), one) for _ in range(heads)])
        if not (np.abs(values) <= np.finfo(np.float32).max).all():
            raise CellError("its values are not all finite")
    except (TypeError, ValueError) as error:
        raise CellError(
            f"The init of {name} must give an array of the shape {one}, but {error}."
        ) from error
    return values
