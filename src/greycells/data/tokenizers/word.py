"""A vocabulary of the corpus's commonest words and separators."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count, repeat
from typing import Any, Self

import numpy as np

from greycells.data.tokenizers.base import Decoder, Ids, Tokenizer, without_surrogates
from greycells.data.tokenizers.span_cache import SHORT_TEXT, SpanCache
from greycells.errors import InputError
from greycells.readers.corpus import Corpus
from greycells.readers.word_boundaries import (
    is_word,
    split_before_word,
    split_words,
    word_starts,
)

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
        self._encoder = _Encoder(self._ids_of)

    @classmethod
    def learn(cls, corpus: Corpus, vocabulary_size: int | None) -> Self:
        if vocabulary_size is not None and vocabulary_size <= len(_ALWAYS_PRESENT):
            raise InputError(
                f"A vocabulary of {vocabulary_size} has no room for words. "
                f"Make --vocabulary-size at least {len(_ALWAYS_PRESENT) + 1}."
            )
        return cls(_choose_vocabulary(_count_tokens(corpus), vocabulary_size))

    def encode(self, text: str) -> Ids:
        return self._encoder.encode(text)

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

    def _ids_of(self, tokens: list[str]) -> Iterable[int]:
        return map(self._ids.get, tokens, repeat(self._ids[UNKNOWN]))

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


class _Encoder:
    def __init__(self, ids_of: Callable[[list[str]], Iterable[int]]) -> None:
        self._ids_of, self._cache = ids_of, SpanCache(self._span_ids)

    def encode(self, text: str) -> Ids:
        if len(text) < SHORT_TEXT:
            return np.fromiter(self._ids_of(split_words(text)), np.int32)
        data = text.encode(errors="surrogatepass")
        cuts = np.append(0, word_starts(data))
        before = self._cache.ids(data, cuts)
        last = split_words(data[cuts[-1] :].decode(errors="surrogatepass"))
        return np.append(before, np.fromiter(self._ids_of(last), np.int32))

    def _span_ids(self, span: str) -> Iterable[int]:
        return self._ids_of(split_before_word(span))


def _count_tokens(corpus: Corpus) -> Counter[str]:
    counts: Counter[str] = Counter()
    chunks = corpus.chunks()
    while more := _count_some(chunks):
        counts.update(more)
        if len(counts) > _MOST_COUNTED:  # a log's identifiers would otherwise fill the memory
            counts = Counter(dict(counts.most_common(_MOST_COUNTED // 2)))
    return counts


def _count_some(chunks: Iterator[str]) -> dict[str, int]:
    """Read on until the chunks end, or have held too many different tokens."""
    ids: defaultdict[str, int] = defaultdict(count().__next__)
    encoder, totals = _Encoder(partial(map, ids.__getitem__)), np.zeros(0, np.int64)
    for chunk in chunks:
        found = encoder.encode(chunk)
        if len(ids) > len(totals):
            totals = np.pad(totals, (0, len(ids)))
        np.add.at(totals, found, 1)
        if len(ids) > _MOST_COUNTED // 2:
            break
    return dict(zip(ids, totals.tolist(), strict=False))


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
