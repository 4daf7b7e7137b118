"""One token for each character that the corpus has."""

import sys
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from greycells.data.tokenizers.base import Decoder, Ids, Tokenizer, without_surrogates
from greycells.readers.corpus import Corpus

_ABSENT = -1


class CharTokenizer(Tokenizer):
    """There is no unknown token: a character that the vocabulary lacks is left out."""

    kind = "char"

    def __init__(self, characters: str) -> None:
        self._characters = characters
        self.size = len(characters)
        self.newline = characters.index("\n") if "\n" in characters else None
        code_points = _code_points(characters)
        # The spare entry at the end answers for every code point beyond the table.
        self._ids = np.full(int(code_points.max()) + 2, _ABSENT, np.int32)
        self._ids[code_points] = np.arange(self.size)

    @classmethod
    def learn(cls, corpus: Corpus, *, lines: bool) -> Self:
        characters = _distinct_characters(corpus)
        return cls("".join(sorted(characters | {"\n"} if lines else characters)))

    def encode(self, text: str) -> Ids:
        ids: Ids = self._ids.take(_code_points(text), mode="clip")
        return ids[ids != _ABSENT] if _ABSENT in ids else ids

    def unknown(self, text: str) -> list[str]:
        return [c for c in dict.fromkeys(text) if c not in self._characters]

    def count_left_out(self, text: str, ids: Ids) -> int:
        return len(text) - len(ids)

    def grown(self, corpus: Corpus) -> Self:
        new = _distinct_characters(corpus) - set(self._characters)
        return type(self)(self._characters + "".join(sorted(new)))

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "characters": self._characters}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        characters = data["characters"]
        if not isinstance(characters, str) or not characters:
            raise TypeError("it has no characters")
        if len(set(without_surrogates(characters))) < len(characters):
            raise ValueError("a character is repeated or invalid")
        return cls(characters)

    def _new_decoder(self) -> Decoder:
        return self._spelling

    def _spelling(self, token: int) -> str:
        return self._characters[token]


def _code_points(text: str) -> NDArray[np.unsignedinteger]:
    if text.isascii():
        return np.frombuffer(text.encode(), np.uint8)
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _distinct_characters(corpus: Corpus) -> set[str]:
    seen = np.zeros(sys.maxunicode + 1, bool)
    for chunk in corpus.chunks():
        seen[_code_points(chunk).astype(np.intp)] = True
    return set(map(chr, np.flatnonzero(seen).tolist()))
