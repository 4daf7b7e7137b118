"""Find what a graph computes from its input's length, which two examples alone could not tell.

A bound such as `length - length // 10` leaves both short examples whole. Two examples settle only
what is linear in their sizes. A nonlinear function of them may only be used as a shape, which the
number of elements that fill it then confirms.
"""

from collections.abc import Sequence

import numpy as np

from greycells.errors import InputError
from greycells.interop.from_onnx.movement import MOVES
from greycells.interop.symbolic.symbol import Symbol, Value

DEPENDS_ON_SIZE = "What it computes depends on the batch's size or length."
_LINEAR = {*MOVES, "Add", "Sub", "Neg", "Mul", "CastLike"}
_SHAPED = {"Reshape": 1, "Expand": 1, "Tile": 1, "ConstantOfShape": 0, "Shape": 0, "Size": 0}
_FEW = 32  # numbers, in what may be a size or a shape


class LengthCheck:
    """It records the constants of one example's run, and compares them with the `earlier` one's."""

    def __init__(self, earlier: "LengthCheck | None" = None) -> None:
        self.seen: list[list[bytes]] = []
        self._earlier = iter(earlier.seen if earlier else ())
        self._nonlinear: dict[int, Value] = {}

    def checked(self, operator: str, inputs: Sequence[Value]) -> bool:
        """Whether a node's results are nonlinear in the sizes. Call it for every node, in order."""
        values = list(inputs[: _SHAPED.get(operator)])
        now = [x.tobytes() if isinstance(x, np.ndarray) and x.size <= _FEW else b"" for x in values]
        self.seen.append(now)
        changes = sum(map(bytes.__ne__, now, next(self._earlier, now)))
        is_nonlinear = any(id(value) in self._nonlinear for value in values)
        if operator in ("If", "Loop") or any(isinstance(value, Symbol | tuple) for value in values):
            if is_nonlinear:
                raise InputError(DEPENDS_ON_SIZE)
            return False
        is_fraction = any(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in values)
        rounds = operator in ("Cast", "CastLike") and is_fraction
        is_linear = operator in _LINEAR and not rounds and not (operator == "Mul" and changes > 1)
        return is_nonlinear or (changes > 0 and not is_linear)

    def marked(self, results: list[Value]) -> list[Value]:
        """Copies of these results, which are known to be nonlinear from now on."""
        copies = [np.array(result) for result in results]
        self._nonlinear |= {id(each): each for each in copies}
        return copies
