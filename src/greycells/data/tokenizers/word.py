"""A vocabulary of the corpus's commonest words and separators."""

from collections import Counter
from collections.abc import Sequence
from itertools import repeat
from typing import Any, Self

import numpy as np

from greycells.data.corpus import Corpus
from greycells.data.tokenizers.base import Decoder, Ids, Tokenizer, without_surrogates
from greycells.data.tokenizers.word_boundaries import is_word, split_words
from greycells.errors import InputError

UNKNOWN = "<unk>"  # no text gives this token: brackets and letters never share one

_ALWAYS_PRESENT = (UNKNOWN, "\n", " ")
_DEFAULT_SIZE = 50_000
_USEFUL_SIZE = 5_000
_MOST_COUNTED = 1_000_000


class WordTokenizer(Tokenizer):
    """Ids are in order of falling frequency, and rare words share the unknown token."""

    kind = "word"

    def __init__(self, tokens: Sequence[str]) -> None:
        self._tokens = list(tokens)
        self._ids = {token: i for i, token in enumerate(tokens)}
        self.size = len(tokens)
        self.newline = self._ids["\n"]
        self.unsampleable = (self._ids[UNKNOWN],)

    @classmethod
    def learn(cls, corpus: Corpus, vocabulary_size: int | None) -> Self:
        if vocabulary_size is not None and vocabulary_size <= len(_ALWAYS_PRESENT):
            raise InputError(
                f"A vocabulary of {vocabulary_size} has no room for words. "
                f"Make --vocabulary-size at least {len(_ALWAYS_PRESENT) + 1}."
            )
        return cls(_choose_vocabulary(_count_tokens(corpus), vocabulary_size))

    def encode(self, text: str) -> Ids:
        ids = map(self._ids.get, split_words(text), repeat(self._ids[UNKNOWN]))
        return np.fromiter(ids, np.int32)

    def unknown(self, text: str) -> list[str]:
        tokens = dict.fromkeys(split_words(text))
        return [token for token in tokens if token and token not in self._ids]

    def grown(self, corpus: Corpus) -> Self:
        wanted = _choose_vocabulary(_count_tokens(corpus), None)
        return type(self)(self._tokens + [token for token in wanted if token not in self._ids])

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "tokens": list(self._tokens)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        tokens = data["tokens"]
        if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
            raise TypeError("its tokens are not a list of strings")
        if len(set(tokens)) < len(tokens) or list(map(without_surrogates, tokens)) != tokens:
            raise ValueError("a token is repeated or invalid")
        return cls(tokens)

    def _new_decoder(self) -> Decoder:
        after_word = False

        def step(token: int) -> str:
            nonlocal after_word
            text = self._tokens[token]
            word = text == UNKNOWN or is_word(text)
            space = " " if word and after_word else ""
            after_word = word
            return space + text

        return step

    def _spelling(self, token: int) -> str:
        return self._tokens[token]


def _count_tokens(corpus: Corpus) -> Counter[str]:
    counts: Counter[str] = Counter()
    for chunk in corpus.chunks():
        counts.update(split_words(chunk))
        if len(counts) > _MOST_COUNTED:  # a log's identifiers would otherwise fill the memory
            counts = Counter(dict(counts.most_common(_MOST_COUNTED // 2)))
    return counts


def _choose_vocabulary(counts: Counter[str], size: int | None) -> list[str]:
    ranked = [token for token, _ in counts.most_common() if token not in _ALWAYS_PRESENT]
    if size is None:
        size = _DEFAULT_SIZE
        # A word seen once teaches little, but a short text has hardly any others.
        repeated = [token for token in ranked if counts[token] > 1]
        if len(repeated) >= _USEFUL_SIZE:
            ranked = repeated
    chosen = [*ranked[: size - len(_ALWAYS_PRESENT)], *_ALWAYS_PRESENT]
    frequency = {token: counts[token] for token in chosen}
    frequency[UNKNOWN] = counts.total() - sum(frequency.values())
    return sorted(chosen, key=lambda token: -frequency[token])
