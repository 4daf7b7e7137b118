"""A network's inputs, and the scaling from the user's units and back to them."""

from typing import ClassVar, Literal

import numpy as np

from greycells.backends.protocol import Array
from greycells.networks.operations.base import Name, Operation
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import SHARED, Axis, Type, require_kind
from greycells.storage.structs import Size, require, require_array

INPUT_CLIP = 1e4  # standard deviations, to which inputs are clipped; float32 can square that


class Input(Operation, frozen=True):
    """Inputs that name the same `axis` have the same lengths. "sequence" is one row for each."""

    width: Size
    kind: Literal["numbers", "raw", "tokens", "bags"] = "numbers"
    axis: Name = "time"

    def type(self) -> Type:
        require(Axis(self.axis) != SHARED, "An input cannot be shared by the batch.")
        return Type(self.width, Axis(self.axis), self.kind)


class _Scaling(Operation, frozen=True):
    """In float64, so that a signal far from zero keeps its detail."""

    recordable: ClassVar[bool] = False

    centre: np.ndarray
    spread: np.ndarray


def require_scaling(centre: np.ndarray, spread: np.ndarray, width: int) -> None:
    require_array("centre", centre, np.float64, width)
    require_array("spread", spread, np.float64, width)
    is_usable = np.isfinite([centre, spread]).all() and (spread > 0).all()
    require(is_usable, "A centre must be finite, and a spread finite and above zero.")


class Standardize(_Scaling, frozen=True):
    """(x - centre) / spread. A missing value becomes 0, the feature's mean in training."""

    def type(self, x: Type) -> Type:
        require_kind("Standardizing", "raw", x)
        require_scaling(self.centre, self.spread, x.width)
        return Type(x.width, x.axis)

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        standard = (x.value - self.centre) / self.spread

        def backward(gradient: Array) -> None:
            tape.send(
                x, np.where(np.abs(standard) < INPUT_CLIP, np.asarray(gradient) / self.spread, 0)
            )

        value = np.where(np.isnan(standard), 0, standard.clip(-INPUT_CLIP, INPUT_CLIP))
        return tape.record(value.astype(tape.backend.dtype), x.steps, backward)


class Rescale(_Scaling, frozen=True):
    """x * spread + centre"""

    def type(self, x: Type) -> Type:
        require_kind("Rescaling", "numbers", x)
        require_scaling(self.centre, self.spread, x.width)
        return Type(x.width, x.axis, "raw")

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        def backward(gradient: Array) -> None:
            tape.send(x, (gradient * self.spread).astype(tape.backend.dtype))

        return tape.record(np.asarray(x.value) * self.spread + self.centre, x.steps, backward)
