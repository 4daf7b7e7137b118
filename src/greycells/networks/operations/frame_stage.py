"""A frame as a stream's stage: its index maps become strides where they can, or else copies."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from greycells.backends.frames import LINE, Apply, FrameKernel, FrameStage, Move, Multiply, Operand
from greycells.backends.protocol import Array
from greycells.networks.operations.elementwise import argument
from greycells.networks.operations.instructions import FrameProgram, Map, Matrices, Product

_MOVE_COSTS = {1: 1.0, 4: 1.2, 8: 1.4, 16: 2.0}  # by width: a wide move straddles cache lines


def frame_stage(frame: FrameProgram, fixed: Array, matrices: Matrices, source: int) -> FrameStage:
    """`fixed` is all that lies before the input."""
    return _Lowering(frame, fixed, matrices).stage(source)


class _Shape(NamedTuple):
    """One way to take a map's operands, as (arguments, rows, columns)."""

    operands: Array
    across: bool = False


class _Lowering:
    def __init__(self, frame: FrameProgram, fixed: Array, matrices: Matrices) -> None:
        self.frame, self.kernels = frame, list[FrameKernel]()
        self.fixed, self.weights = fixed, matrices
        self.constants, self.constant_count = dict[bytes, int](), 0
        self.matrices: list[Array] = []
        self.matrix_numbers: dict[object, int] = {}
        self.free: list[tuple[int, int]] = []  # the size and start of each block that was freed
        self.temporaries: list[tuple[int, int]] = []
        self.floats = 0
        self.places = np.full(frame.starts[-1], -1)  # of each address in the stage's memory
        self._place(frame.state_start, frame.starts[0] - frame.state_start)
        self.places[0] = self.zeros = self._reserve(LINE)[1]
        self._place(frame.input_start, frame.input_size)

    def stage(self, source: int) -> FrameStage:
        frame, last_reader = self.frame, np.zeros(self.frame.starts[-1], int)
        for number, each in enumerate(frame.instructions):
            last_reader[each.operands] = number
        last_reader[frame.results] = len(frame.instructions)
        spent: dict[int, list[tuple[int, int]]] = {}
        for number, (start, each) in enumerate(zip(frame.starts, frame.instructions, strict=False)):
            block = self._place(start, each.size)
            spent.setdefault(last_reader[start : start + each.size].max(), []).append(block)
            if isinstance(each, Map):
                self._map(each, block[1])
            else:
                self._product(each, block[1])
            self.free += self.temporaries + spent.pop(number, [])
            self.temporaries = []
        outputs, states = np.split(frame.results, [frame.output_size])
        output_start = self._gathered(outputs)
        if states.size:
            new = Operand(self._gathered(states))
            self.kernels.append(Apply(0, argument(0), 1, states.size, [new]))
        return FrameStage(
            source,
            int(self.places[frame.input_start]),
            frame.input_size,
            output_start,
            frame.output_size,
            list(frame.carried.values()),
            self.floats + LINE,
            np.frombuffer(b"".join(self.constants) + bytes(4 * LINE), np.float32),
            self.matrices,
            self.kernels,
        )

    def _reserve(self, count: int) -> tuple[int, int]:
        """A block's size and start. One that has just been freed is still in the cache."""
        size = -(-count // LINE) * LINE + LINE
        for block in self.free[:-64:-1]:
            if size <= block[0] <= 2 * size:
                self.free.remove(block)
                return block
        self.floats += size
        return size, self.floats - size

    def _place(self, address: int, count: int) -> tuple[int, int]:
        block = self._reserve(count)
        self.places[address : address + count] = block[1] + np.arange(count)
        return block

    def _temporary(self, count: int) -> int:
        self.temporaries.append(self._reserve(count))
        return self.temporaries[-1][1]

    def _constant(self, addresses: Array) -> Operand:
        """Rows or columns that are all alike are stored once."""
        if same_rows := bool((addresses == addresses[:1]).all()):
            addresses = addresses[:1]
        if same_columns := bool((addresses == addresses[:, :1]).all()):
            addresses = addresses[:, :1]
        values = self.fixed[addresses].astype(np.float32).tobytes()
        values += bytes(-len(values) % (4 * LINE))
        if values not in self.constants:
            self.constants[values] = self.constant_count
            self.constant_count += len(values) // 4
        row_stride = 0 if same_rows else addresses.shape[1]
        return Operand(self.constants[values], row_stride, int(not same_columns), True)

    def _in_memory(self, addresses: Array) -> Array:
        """Their places, once any constants among them have been copied there."""
        places: Array = self.places[addresses]
        if (is_constant := places < 0).any():
            needed, which = np.unique(addresses[is_constant], return_inverse=True)
            start, constant = self._temporary(needed.size), self._constant(needed[None])
            self.kernels.append(Apply(start, argument(0), 1, needed.size, [constant]))
            places[is_constant] = start + which
        return places

    def _gathered(self, addresses: Array) -> int:
        """Where a copy of these values lies, in their order."""
        places, out = self._in_memory(addresses.ravel()), self._temporary(addresses.size)
        width, firsts = self._moves(places)
        pairs = np.stack([out + firsts, places[firsts]], axis=1)
        self.kernels.append(Move(pairs.astype(np.int32), width))
        return out

    def _moves(self, places: Array) -> tuple[int, Array]:
        """The best width for copying them, and the elements at which the copies start."""
        is_zero, numbers = places == self.zeros, np.arange(places.size)
        goes_on = (np.diff(places) == 1) | (is_zero[1:] & is_zero[:-1])
        into_run = numbers - np.maximum.accumulate(numbers * np.append(True, ~goes_on))
        choices = ((width, np.flatnonzero(into_run % width == 0)) for width in _MOVE_COSTS)
        return min(choices, key=lambda choice: _MOVE_COSTS[choice[0]] * choice[1].size)

    def _is_constant(self, addresses: Array) -> bool:
        return bool(addresses.max() < self.frame.input_start)

    def _strided(self, addresses: Array) -> Operand | None:
        places, (rows, columns) = self.places[addresses], addresses.shape
        start = int(places[0, 0])
        down = int(places[1, 0]) - start if rows > 1 else 0
        along = int(places[0, 1]) - start if columns > 1 else 1
        regular = start + down * np.arange(rows)[:, None] + along * np.arange(columns)
        fits = along in (0, 1) and places.min() >= 0 and (places == regular).all()
        return Operand(start, down, along) if fits else None

    def _operand(self, addresses: Array) -> Operand:
        if self._is_constant(addresses):
            return self._constant(addresses)
        return self._strided(addresses) or Operand(self._gathered(addresses), addresses.shape[1])

    def _map(self, each: Map, out: int) -> None:
        def cost(shape: _Shape) -> float:
            _, rows, columns = shape.operands.shape
            total = rows * (-(-columns // LINE) * len(each.nodes) / 2 + 1 + 6 * shape.across)
            for addresses in shape.operands:
                if self._is_constant(addresses):
                    total += (addresses != addresses[:1]).any() * addresses.size / LINE
                    total += columns / LINE
                elif not self._strided(addresses):
                    width, firsts = self._moves(self.places[addresses.ravel()])
                    total += 10 + _MOVE_COSTS[width] * firsts.size
            return float(total)

        operands, across = min(_shapes(each), key=cost)
        _, rows, columns = operands.shape
        reduction = each.reduction if each.operands.shape[1] > 1 else None
        found = list(map(self._operand, operands))
        self.kernels.append(Apply(out, each.nodes[-1], rows, columns, found, reduction, across))

    def _product(self, each: Product, out: int) -> None:
        """A weight that only ever meets padding is left out."""
        for group, addresses in enumerate(each.operands):
            is_used = addresses.any(axis=0) | (not addresses.any())
            key, addresses = (each.matrix, group, is_used.tobytes()), addresses[:, is_used]
            if key not in self.matrix_numbers:
                self.matrix_numbers[key] = len(self.matrices)
                self.matrices.append(self.weights[each.matrix][group].T[is_used].astype(np.float32))
            left: Operand | Array | None = self._strided(addresses)
            if not (isinstance(left, Operand) and left.column_stride):
                left = self._in_memory(addresses).astype(np.int32)
            start = out + group * len(addresses) * each.columns
            self.kernels.append(Multiply(start, self.matrix_numbers[key], len(addresses), left))


def _shapes(each: Map) -> Iterator[_Shape]:
    """Without a reduction, a row may end wherever an operand first changes its stride."""
    count, depth, size = each.operands.shape
    yield _Shape(each.operands)
    if depth > 1:
        yield _Shape(each.operands.swapaxes(1, 2), across=True)
    elif size > LINE:
        strides = np.diff(each.operands[:, 0])
        for columns in sorted({*((strides != strides[:, :1]).argmax(axis=1) + 1).tolist()}):
            if columns > 1 and size % columns == 0:
                yield _Shape(each.operands.reshape(count, -1, columns))
