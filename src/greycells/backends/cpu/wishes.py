"""A list of the memory that the work after a product will touch, for tiles to fetch meanwhile.

Fetching at an even pace hides the traffic behind the arithmetic. All at once, it would stall on
the few misses that a core can have in flight.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.values import INT64, POINTER, Pointer, Value

LINE = 16  # floats in a cache line
STEPS_PER_FETCH = 8


class WishList:
    """A view of some scratch memory. A piece is as wide as a panel."""

    _ONE = 256  # progress counts in fractions of a piece
    _PROGRESS, _PACE, _COUNT, _PIECES = range(4)

    def __init__(self, memory: Pointer) -> None:
        self.memory = memory
        self._words, self._pieces = memory.of(INT64), memory.of(POINTER) + self._PIECES

    @contextmanager
    def writing(self, code: Code, rows: Value, steps: Value) -> Iterator[Callable[[Pointer], None]]:
        """Give a function that lists a piece, for products of so many rows and steps of depth."""
        count = code.variable(0)
        self._pieces[0] = self.memory

        def add(piece: Pointer) -> None:
            count.value += 1
            self._pieces[count.value] = piece

        yield add
        fetches = rows.ceil_div(code.target.tile[0]) * steps // STEPS_PER_FETCH
        self._words[self._PACE] = (count.value * self._ONE // (fetches + 1) + 1).at_most(self._ONE)
        self._words[self._PROGRESS], self._words[self._COUNT] = 0, count.value

    @contextmanager
    def fetching(self, code: Code) -> Iterator[Callable[[], None]]:
        """Give a function that fetches the piece that is due; often the same one again."""
        progress = code.variable(self._words[self._PROGRESS])
        pace, count = self._words[self._PACE], self._words[self._COUNT]

        def fetch() -> None:
            progress.value += pace
            piece = self._pieces[(progress.value // self._ONE).at_most(count)]
            for line in range(0, code.target.panel, LINE):
                (piece + line).prefetch()

        yield fetch
        self._words[self._PROGRESS] = progress.value
