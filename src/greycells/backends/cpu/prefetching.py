"""A queue of the memory that the work after a product will touch, for tiles to prefetch meanwhile.

Prefetching at an even pace hides the traffic behind the arithmetic. All at once, it would stall on
the few misses that a core can have in flight.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.formats import INT8, Format
from greycells.backends.cpu.values import BYTE, INT64, POINTER, Pointer, Value

LINE = 16  # floats in a cache line


def steps_per_fetch(format: Format) -> int:
    """A step in int8 covers so much depth that there are few steps for the memory to be fetched."""
    return 4 if format is INT8 else 8


class PrefetchQueue:
    """A view of some scratch memory. Each entry is the address of a panel's width of floats.

    An odd address is of memory that will be written. Taking it from other cores' caches early
    spares the stores a wait, which is long between the chiplets of a large CPU.
    """

    _ONE = 256  # progress counts in fractions of an entry
    _PROGRESS, _PACE, _COUNT, _ENTRIES = range(4)

    def __init__(self, memory: Pointer, format: Format) -> None:
        self.memory, self._period = memory, steps_per_fetch(format)
        self._words, self._entries = memory.of(INT64), memory.of(POINTER) + self._ENTRIES

    @contextmanager
    def filling(self, code: Code, rows: Value, steps: Value) -> Iterator[Callable[..., None]]:
        """Give `add(entry, writing=False)`, for products of so many rows and steps of depth."""
        count = code.variable(0)
        self._entries[0] = self.memory

        def add(entry: Pointer, writing: bool = False) -> None:
            count.value += 1
            self._entries[count.value] = entry.of(BYTE) + int(writing)

        yield add
        fetches = rows.ceil_div(code.target.tile[0]) * steps // self._period
        self._words[self._PACE] = (count.value * self._ONE // (fetches + 1) + 1).at_most(self._ONE)
        self._words[self._PROGRESS], self._words[self._COUNT] = 0, count.value

    @contextmanager
    def fetching(self, code: Code) -> Iterator[Callable[[], None]]:
        """Give a function that prefetches the entry that is due; often the same one again."""
        progress = code.variable(self._words[self._PROGRESS])
        pace, count = self._words[self._PACE], self._words[self._COUNT]

        def fetch() -> None:
            progress.value += pace
            place = (progress.value // self._ONE).at_most(count)
            entry = self._entries[place]
            for writing in code.cases(self._entries.of(INT64)[place] & 1, range(2)):
                for line in range(0, code.target.panel, LINE):
                    (entry + line).prefetch(bool(writing))

        yield fetch
        self._words[self._PROGRESS] = progress.value
