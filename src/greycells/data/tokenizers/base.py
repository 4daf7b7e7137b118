"""What every tokeniser offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from greycells.readers.corpus import Corpus

Ids = NDArray[np.int32]
Decoder = Callable[[int], str]


class Tokenizer(ABC):
    """A vocabulary of `size` tokens, and the way between it and text."""

    kind: ClassVar[str]
    size: int
    newline: int | None
    """The id of the line end, which is never part of another token."""
    unsampleable: Sequence[int] = ()
    """Markers and control tokens, which a sampler must not draw."""

    @abstractmethod
    def encode(self, text: str) -> Ids:
        """The text's ids, (tokens,), with nothing added before or after them."""

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(map(self.decoder(), map(int, ids)))

    def decoder(self, context_ids: Iterable[int] = ()) -> Decoder:
        """A function that takes the tokens after a context in turn, and gives the text each adds.

        That is always valid Unicode: part of a character is held back until the rest has come.
        """
        step = self._new_decoder()
        for token in context_ids:
            step(int(token))
        return step

    def label(self, token: int) -> str:
        """A token as shown to people, with what cannot be printed as a backslash escape."""
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in self._spelling(token))

    def find(self, word: str) -> int | None:
        """The id of a word that is a single token."""
        # Among subwords " king" is the word, and "king" the end of "making".
        for form in (" " + word, word):
            ids = self.encode(form)
            if len(ids) == 1 and ids[0] not in self.unsampleable and not self.unknown(word):
                return int(ids[0])
        return None

    def unknown(self, text: str) -> list[str]:
        """The distinct parts of a text that the vocabulary lacks, in order of appearance."""
        visible = (c for c in dict.fromkeys(text) if not c.isspace())
        return [c for c in visible if not self.decode(self.encode(c))]

    def count_left_out(self, text: str, ids: Ids) -> int:
        """How many characters of a text have no token, not even a marker, among its `ids`."""
        return 0

    def grown(self, corpus: Corpus) -> Self:
        """This vocabulary, followed by whatever else the corpus needs."""
        return self

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The kind and the vocabulary, as the model file holds them."""

    @classmethod
    @abstractmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """The inverse of `to_json`. Bad data raises KeyError, TypeError or ValueError."""

    @abstractmethod
    def _new_decoder(self) -> Decoder:
        """A decoder at the start of a text."""

    @abstractmethod
    def _spelling(self, token: int) -> str:
        """A token on its own, with nothing held back or hidden."""


def without_surrogates(text: str) -> str:
    """Drop what UTF-8 cannot hold: a prompt typed in the wrong encoding has lone surrogates."""
    return text.encode(errors="ignore").decode()
