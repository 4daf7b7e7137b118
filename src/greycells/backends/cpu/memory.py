"""Arrays whose memory is used again once nothing refers to them.

Fresh memory from the system costs a page fault for every page, which can take longer than the
kernel that fills it. Recycled memory is mapped already, and often still in the cache.
"""

import ctypes
import threading
import weakref
from math import prod

import numpy as np

from greycells.backends.protocol import Array

_SMALL = 1024  # floats; below this NumPy's own allocator is quicker, and alignment matters little
_MOST_BLOCKS = 64  # of one size


class _Block:
    __slots__ = ("memory", "user")

    def __init__(self, floats: int, stagger: int) -> None:
        # Blocks start on different lines of a page, lest they compete for the same cache sets.
        raw = np.empty(4 * floats + 8192, np.uint8)
        offset = -raw.ctypes.data % 4096 + stagger * 320 % 4096 // 64 * 64
        # Views of an array keep it alive only if what lies beneath it is not itself an array.
        self.memory = (ctypes.c_float * floats).from_buffer(raw.data, offset)
        self.user: weakref.ref[Array] | None = None


class Recycler(threading.local):
    """Each thread's blocks, by size. They are freed with the backend that owns them."""

    def __init__(self) -> None:
        self._blocks: dict[int, list[_Block]] = {}
        self._made = 0

    def empty(self, *shape: int) -> Array:
        floats = prod(shape)
        if floats < _SMALL:
            return np.empty(shape, np.float32)
        size = 1 << (floats - 1).bit_length()  # the system maps only the pages that are touched
        blocks = self._blocks.setdefault(size, [])
        block = next((b for b in reversed(blocks) if b.user is None or b.user() is None), None)
        if block is None:
            if len(blocks) >= _MOST_BLOCKS:  # the caller is keeping them: let it have the oldest
                del blocks[0]
            self._made += 1
            blocks.append(block := _Block(size, self._made))
        array = np.ndarray(shape, np.float32, block.memory)  # type: ignore[arg-type]
        block.user = weakref.ref(array)
        return array
