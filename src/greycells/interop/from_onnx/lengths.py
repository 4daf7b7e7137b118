"""Find what a graph computes from its input's length, which two examples alone could not tell.

A bound such as `length - length // 10` leaves both short examples whole. Two examples settle only
what is linear in their sizes. Anything else that they compute is doubtful, and may at most be a
shape, which the elements that fill it then prove.
"""

from collections.abc import Sequence

import numpy as np

from greycells.errors import InputError
from greycells.interop.from_onnx.moving import MOVES
from greycells.interop.symbolic.symbol import Symbol, Value

DEPENDS_ON_SIZE = "What it computes depends on the batch's size or length."
_LINEAR = {*MOVES, "Add", "Sub", "Neg", "Mul", "CastLike"}
_SHAPED = {"Reshape": 1, "Expand": 1, "Tile": 1, "ConstantOfShape": 0, "Shape": 0, "Size": 0}
_FEW = 32  # numbers, in what may be a size or a shape


class LengthCheck:
    """It notes the constants of one example's run, and compares them with the `earlier` one's."""

    def __init__(self, earlier: "LengthCheck | None" = None) -> None:
        self.seen: list[list[bytes]] = []
        self._earlier = iter(earlier.seen if earlier else ())
        self._doubtful: dict[int, Value] = {}

    def checked(self, operator: str, inputs: Sequence[Value]) -> bool:
        """Whether the results of a node are doubtful. Call it for every node, in order."""
        values = list(inputs[: _SHAPED.get(operator)])
        now = [x.tobytes() if isinstance(x, np.ndarray) and x.size <= _FEW else b"" for x in values]
        self.seen.append(now)
        changes = sum(map(bytes.__ne__, now, next(self._earlier, now)))
        is_doubtful = any(id(value) in self._doubtful for value in values)
        if operator in ("If", "Loop") or any(isinstance(value, Symbol | tuple) for value in values):
            if is_doubtful:
                raise InputError(DEPENDS_ON_SIZE)
            return False
        is_fraction = any(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in values)
        rounds = operator in ("Cast", "CastLike") and is_fraction
        is_linear = operator in _LINEAR and not rounds and not (operator == "Mul" and changes > 1)
        return is_doubtful or (changes > 0 and not is_linear)

    def doubted(self, results: list[Value]) -> list[Value]:
        copies = [np.array(result) for result in results]
        self._doubtful |= {id(each): each for each in copies}
        return copies
