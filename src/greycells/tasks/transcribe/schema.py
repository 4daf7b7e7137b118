"""What a transcriber learns from its data before training: above all, the tokens that it writes."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.forking import cached_property
from greycells.storage.structs import require
from greycells.tasks.supervised.reading import InputSchema

Tokens = Literal["char", "word"]
COMMON, MOST_WORDS = 10, 1_000  # a vocabulary is closed if it is so small, and each word so common


class TranscriptionSchema(InputSchema, frozen=True, kw_only=True, dict=True):
    """Class 0 is the blank, and class n the nth token of the `vocabulary`."""

    tokens: Tokens
    vocabulary: list[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sound and self.vocabulary, "A transcriber needs a spectrogram and tokens")

    @cached_property
    def _classes(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.vocabulary, 1)}

    def unknown(self, text: str) -> list[str]:
        return [token for token in split(text, self.tokens) if token not in self._classes]

    def encode(self, text: str) -> Array:
        """Without the tokens that it does not know, which validation data may have."""
        return np.array(
            list(filter(None, map(self._classes.get, split(text, self.tokens)))), np.int32
        )

    def decode(self, classes: Iterable[int]) -> str:
        separator = " " * (self.tokens == "word")
        return " ".join(separator.join(self.vocabulary[each - 1] for each in classes).split())


def split(text: str, tokens: Tokens) -> Sequence[str]:
    return text.split() if tokens == "word" else text


def study_transcripts(texts: Sequence[str], tokens: Tokens | None) -> dict[str, Any]:
    """Whole words cannot be misspelled, but only characters can spell a new one."""
    words = Counter(word for text in texts for word in text.split())
    if not words:
        raise InputError(
            "Every transcript is empty, so there is nothing to learn. Check the texts."
        )
    is_closed = len(words) <= MOST_WORDS and min(words.values()) >= COMMON
    tokens = tokens or ("word" if is_closed else "char")
    vocabulary = sorted({token for text in texts for token in split(text, tokens)})
    return {"tokens": tokens, "vocabulary": vocabulary}


def as_transcripts(texts: Any) -> list[str]:
    """With one spelling for each accent, and one space for each run of white space."""
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise InputError("y must be a list of transcripts. For one, pass [text].")
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f'y[{index}] is {text!r:.60}, not a text. Give "" for silence.')
    return [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]
