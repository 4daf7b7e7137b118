"""The CRC-32 of each feature of each word. Model files hold these, so they must never change."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged

WHOLE = 3  # the first features of a word, which stand for all of it: any word, its shape, itself
LONGEST_PIECE = 4  # characters

_ONES = 0xFFFFFFFF
_CRC_OF_BYTE = np.array([zlib.crc32(bytes([i]), _ONES) ^ _ONES for i in range(256)], np.uint32)


@dataclass(frozen=True)
class WordHashes(Ragged):
    is_fragment: NDArray[np.bool_]  # a piece that holds no digit and is not the whole word


def word_hashes(words: Iterable[str], shortest: int) -> WordHashes:
    """For each word, its whole features; then its pieces, by length and then from the left."""
    words = [unicodedata.normalize("NFC", word) for word in words]
    lower = [word.lower() for word in words]
    marked = [f"<{word}>" if len(word) <= 20 else f"<{word[:10]} {word[-10:]}>" for word in lower]
    classes = {ord(c): _class_of(c) for c in set("".join(words))}
    parts = [
        np.full(len(words), _hash("\0"), np.uint32),
        np.array([_shape_hash(word[:16].translate(classes)) for word in words], np.uint32),
        np.array([_hash("\2" + word) for word in lower], np.uint32),
    ]
    owners: list[NDArray[np.int32]] = [np.arange(len(words), dtype=np.int32)] * WHOLE
    is_fragment = [np.zeros(WHOLE * len(words), bool)]

    text, characters = "".join(marked), Sequences.end_to_end(list(map(len, marked)))
    sizes = characters.lengths[characters.owners]
    room = sizes - characters.steps_in
    is_digit = np.strings.isdigit(np.frombuffer(text.encode("utf-32-le", "replace"), "<U1"))
    digits_before = np.append(0, np.cumsum(is_digit, dtype=np.int32))
    for length, hashes in enumerate(_runs_hashed(text), 1):
        if length >= shortest:
            fits = np.flatnonzero(room >= length)
            parts.append(hashes[fits])
            owners.append(characters.owners[fits])
            has_digit = digits_before[fits + length] > digits_before[fits]
            is_fragment.append(~has_digit & (sizes[fits] > length))
    owner = np.concatenate(owners)
    order = owner.argsort(kind="stable")
    return WordHashes(
        np.concatenate(parts)[order],
        Sequences.end_to_end(np.bincount(owner)),
        np.concatenate(is_fragment)[order],
    )


def _runs_hashed(text: str) -> Iterator[NDArray[np.uint32]]:
    """The hash of the character at each place; then of the two from each place; and so on."""
    data = np.frombuffer(text.encode(errors="replace"), np.uint8)
    starts = np.flatnonzero(data & 0xC0 != 0x80)
    sizes = np.diff(starts, append=len(data))
    state = np.full(len(text), _ONES, np.uint32)
    for _ in range(LONGEST_PIECE):
        for offset in range(sizes.max(initial=0)):
            byte = data.take(starts + offset, mode="clip")
            fed = _CRC_OF_BYTE.take(state.astype(np.uint8) ^ byte) ^ state >> 8
            state = np.where(offset < sizes, fed, state)
        yield ~state
        state, starts, sizes = state[:-1], starts[1:], sizes[1:]


def _hash(feature: str) -> int:
    return zlib.crc32(feature.encode(errors="replace"))


def _class_of(character: str) -> str:
    if character.isupper():
        return "X"
    return "x" if character.isalpha() else "9" if character.isdigit() else character


@lru_cache(maxsize=4096)
def _shape_hash(classes: str) -> int:
    return _hash("\1" + re.sub(r"(.)\1+", r"\1\1", classes))
