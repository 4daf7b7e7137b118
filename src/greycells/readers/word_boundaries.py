"""Cut text into words and separators, losing nothing.

These are "spaceless words": words and separators take turns, and the commonest separator, one
space between two words, is implied.
"""

import re
import unicodedata
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

_WORD_LETTERS = 32
_SEPARATOR_CHARACTERS = 8

# Without a dictionary the words of these scripts cannot be told apart, so each character is a
# token. It counts as a separator, since no space is implied next to it.
UNSPACED = (
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f\u1780-\u17ff"  # Myanmar, Khmer
    "\u3005-\u3007\u3040-\u30ff\uff66-\uff9f"  # kana and iteration marks
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
)
_PLAIN_WORD_AND_GAP = re.compile(rf"([a-zA-Z0-9]{{1,{_WORD_LETTERS}}})([\n !\",.:;?]+)")


def split_words(text: str) -> list[str]:
    """The text's tokens. The halves of an overlong word have the empty separator between them."""
    cut_separator = _separator_pattern().findall
    opening, *parts = _word_pattern().split(text)
    tokens: list[str] = cut_separator(opening)
    gap = " "
    for word, next_gap in zip(parts[::2], parts[1::2], strict=True):
        if gap != " ":
            tokens += cut_separator(gap) or [""]
        tokens.append(word)
        gap = next_gap
    return tokens + cut_separator(gap) if parts else tokens


def split_before_word(text: str) -> list[str]:
    """The tokens of a text that a word follows."""
    if plain := _PLAIN_WORD_AND_GAP.fullmatch(text):  # most are, and this is far quicker
        word, gap = plain.groups()
        return [word] if gap == " " else [word, *_separator_pattern().findall(gap)]
    return split_words(text + "a")[:-1]


def word_starts(data: bytes) -> NDArray[np.intp]:
    """Places in UTF-8 where a word is sure to start: a letter after a space or a line end."""
    values = np.frombuffer(data, np.uint8)
    after_gap = np.flatnonzero((values[:-2] == ord(" ")) | (values[:-2] == ord("\n"))) + 1
    return after_gap[_starts_letter()[values[after_gap], values[after_gap + 1]]]


@cache
def _starts_letter() -> NDArray[np.bool_]:
    """By a character's first two bytes, which settle it for the alphabets below U+0800."""
    table = np.zeros((256, 256), bool)
    for letter in filter(is_word, map(chr, range(0x800))):
        table[tuple(letter.encode())] = True
    return table


def is_word(token: str) -> bool:
    return _word_pattern().match(token) is not None


@cache
def _word_pattern() -> re.Pattern[str]:
    letter = rf"[^\W_{UNSPACED}]"
    further = rf"{letter}|['’]{letter}|{combining_mark()}"
    return re.compile(rf"({letter}(?:{further}){{0,{_WORD_LETTERS - 1}}})")


@cache
def _separator_pattern() -> re.Pattern[str]:
    unspaced = rf"[{UNSPACED}]{combining_mark()}{{0,{_SEPARATOR_CHARACTERS - 1}}}"
    return re.compile(rf"\n|{unspaced}|[^\n{UNSPACED}]{{1,{_SEPARATOR_CHARACTERS}}}")


@cache
def combining_mark() -> str:
    """A pattern for one combining mark or joiner, which `re` does not count as part of a word."""
    candidates = map(chr, chain(range(0x300, 0x20000), range(0xE0100, 0xE01F0)))
    marks = "".join(c for c in candidates if unicodedata.category(c).startswith("M"))
    # `re` searches a set this wide one entry at a time: the look-ahead spares ASCII the search.
    return rf"(?:(?![\x00-\x7f])[{marks}\u200c\u200d])"
