"""Cut raw text into the words that a classifier, a regressor or a tagger reads."""

import re
import unicodedata
from functools import cache
from typing import Annotated

from msgspec import Meta

from greycells.readers.word_boundaries import UNSPACED, combining_mark
from greycells.storage.structs import Struct

_LONGEST_WORD = 40  # characters; a longer run of letters, such as a gene, is read in parts
_PART = re.compile(r".{1,20}(?:\Z|(?<!['’])(?=\w))|.+")  # a word's pieces cover 20 characters
_CJK = "\u3040-\u9fff"


class Splitting(Struct, frozen=True):
    """How a whole text becomes words. A model keeps the rule that it was trained with."""

    unicode_words: bool = True
    """Combining marks stay with their word, and scripts without spaces go by characters.

    Without it, every mark is a word, and only Chinese and Japanese go by characters.
    """
    most_words: Annotated[int, Meta(ge=2, le=2**24)] | None = None
    """Of a longer text, only the two ends are read."""

    def __call__(self, text: str) -> list[str]:
        """Never no words: an empty text is one empty word."""
        text = unicodedata.normalize("NFC", text)
        words: list[str] = _word_pattern(self.unicode_words and not text.isascii()).findall(text)
        if self.unicode_words and max(map(len, words), default=0) > _LONGEST_WORD:
            words = [part for word in words for part in _parts(word)]
        if self.most_words and len(words) > self.most_words:
            del words[self.most_words // 2 : -(self.most_words // 2)]
        return words or [""]


@cache
def _word_pattern(unicode_words: bool) -> re.Pattern[str]:
    alone, marks = (_CJK + UNSPACED, f"{combining_mark()}*") if unicode_words else (_CJK, "")
    letters = rf"(?:[^\W{alone}]+{marks})+" if marks else rf"[^\W{alone}]+"
    return re.compile(rf"{letters}(?:['’]{letters})?|\S{marks}")


def _parts(word: str) -> list[str]:
    return _PART.findall(word) if len(word) > _LONGEST_WORD else [word]
