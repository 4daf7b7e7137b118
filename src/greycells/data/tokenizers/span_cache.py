"""A cache of the token ids of short spans of text, since most are the same few thousand words.

A span of up to 15 bytes is its own key, in two 64-bit numbers, so NumPy finds all of a text's
at once. Only a new or a long one costs any Python.
"""

import threading
from array import array
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from greycells.backends.sequences import Sequences
from greycells.data.tokenizers.base import Ids

SHORT_TEXT = 2_000  # characters; it is quicker to encode one directly
_SLOT_BITS, _MOST_IDS, _KEY_BYTES = 18, 1 << 20, 15
_MASKS = np.tril(np.full((_KEY_BYTES + 2, 16), 255, np.uint8), -1).view(np.int64)  # by length
_ODD = 0x2545_F491_4F6C_DD1D
_LOW, _HIGH, _START, _COUNT = range(4)  # of a slot: its key, and where its ids are


class SpanCache(threading.local):
    """`encode` gives the ids of one span. Each thread remembers them for itself."""

    def __init__(self, encode: Callable[[str], Iterable[int]]) -> None:
        self._encode = encode
        self._forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._encode,)

    def ids(self, data: bytes, cuts: NDArray[np.intp]) -> Ids:
        """(tokens,): the ids of the spans of UTF-8 between each cut and the next, end to end."""
        if len(self._ids) > _MOST_IDS:
            self._forget()
        starts, lengths = cuts[:-1], np.minimum(np.diff(cuts), _KEY_BYTES + 1)
        numbers = np.ndarray(len(data) + 9, "<i8", data + bytes(16), strides=(1,))
        low = numbers[starts] & _MASKS[:, 0].take(lengths)
        high = numbers[starts + 8] & _MASKS[:, 1].take(lengths) | lengths << 56
        slots = ((low * _ODD + high) * _ODD >> 64 - _SLOT_BITS) & (1 << _SLOT_BITS) - 1
        found = self._slots.take(slots, axis=0)
        is_other = (found[:, _LOW] != low) | (found[:, _HIGH] != high)
        missed = np.flatnonzero(is_other | (lengths > _KEY_BYTES))

        bounds = zip(starts[missed].tolist(), cuts[missed + 1].tolist(), strict=True)
        places = np.array([self._place(data[start:end]) for start, end in bounds], np.int64)
        found[missed] = np.column_stack([low[missed], high[missed], places.reshape(-1, 2)])
        short = missed[lengths[missed] <= _KEY_BYTES]
        self._slots[slots[short]] = found[short]
        wanted = Sequences.end_to_end(found[:, _COUNT].copy()).gathered(found[:, _START])
        return np.frombuffer(self._ids, np.int32).take(wanted)

    def _place(self, span: bytes) -> tuple[int, int]:
        if span not in self._places:
            start = len(self._ids)
            self._ids.extend(self._encode(span.decode(errors="surrogatepass")))
            self._places[span] = start, len(self._ids) - start
        return self._places[span]

    def _forget(self) -> None:
        self._slots = np.zeros((1 << _SLOT_BITS, 4), np.int64)
        self._places: dict[bytes, tuple[int, int]] = {}
        self._ids = array("i")
