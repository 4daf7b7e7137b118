"""Cut raw text into the words that a classifier, a regressor or a tagger reads."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Literal, Self

from msgspec import Meta

from greycells.errors import InputError
from greycells.readers.word_boundaries import UNSPACED, combining_mark
from greycells.storage.structs import Struct

_LONGEST_WORD = 40  # characters; a longer run of letters, such as a gene, is read in parts
_PART = re.compile(r".{1,20}(?:\Z|(?<!['’])(?=\w))|.+")  # a word's pieces cover 20 characters
_UNSPACED_LETTER = re.compile(rf"(?=\w)[{UNSPACED}]")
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


class Segmentation(Struct, frozen=True):
    """How a raw sentence becomes the tokens to tag, so that they are like those of training."""

    unit: Literal["word", "character", "unspaced character"] = "word"
    """With the last, only scripts without spaces, such as Chinese, go by characters."""
    unspaced_length: Annotated[float, Meta(ge=1, le=2**30)] | None = None
    """The mean characters in a word, if the training data was words of such a script."""

    @classmethod
    def of(cls, tokens: Iterable[str]) -> Self:
        counts = Counter(tokens)
        if sum(n for token, n in counts.items() if len(token) == 1) >= 0.99 * counts.total():
            return cls("character")
        unspaced = Counter({t: n for t, n in counts.items() if _UNSPACED_LETTER.match(t)})
        by_characters = cls("unspaced character")
        single = sum(n for token, n in unspaced.items() if len(by_characters(token)) == 1)
        if unspaced and single >= 0.99 * unspaced.total():
            return by_characters
        if 2 * unspaced.total() > counts.total():
            return cls("word", sum(map(len, unspaced.elements())) / unspaced.total())
        return cls()

    def __call__(self, sentence: str) -> list[str]:
        if self.unit == "character":
            return list("".join(sentence.split()))
        alone = UNSPACED if self.unit == "unspaced character" else ""
        return _token_pattern(sentence.isascii(), alone).findall(sentence)

    def refuse_unsegmented(self, name: str, sentences: Iterable[str]) -> None:
        """Without a dictionary, nothing can tell where the words of a Chinese clause end."""
        if self.unspaced_length is None:
            return
        words = [w for sentence in sentences for w in self(sentence) if _UNSPACED_LETTER.match(w)]
        if sum(map(len, words)) > 2 * self.unspaced_length * len(words):
            raise InputError(
                f"This tagger learned from whole words, but {name} has no spaces between its "
                f"words, as in {max(words, key=len)[:30]!r}. Put spaces between them, give one "
                "word on each line, or train on data with a tag for each character."
            )


@cache
def _token_pattern(is_ascii: bool, alone: str) -> re.Pattern[str]:
    """Unlike a text's words, a tagger's tokens keep addresses, numbers and hyphens whole."""
    marks = "" if is_ascii else f"{combining_mark()}*"
    letters = r"\w+" if is_ascii else rf"(?:[^\W{alone}]+{marks})+"
    inner = r"[-'’.@]|(?<=\d)[,:](?=\d)"
    return re.compile(
        rf"https?://[^\s{alone}]*(?:[^\W{alone}]|/)|[@#]?{letters}(?:(?:{inner}){letters})*"
        rf"|\.{{2,}}|\S{marks}"
    )


@cache
def _word_pattern(unicode_words: bool) -> re.Pattern[str]:
    alone, marks = (_CJK + UNSPACED, f"{combining_mark()}*") if unicode_words else (_CJK, "")
    letters = rf"(?:[^\W{alone}]+{marks})+" if marks else rf"[^\W{alone}]+"
    return re.compile(rf"{letters}(?:['’]{letters})?|\S{marks}")


def _parts(word: str) -> list[str]:
    return _PART.findall(word) if len(word) > _LONGEST_WORD else [word]
