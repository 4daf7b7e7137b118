"""Pretrained word vectors: the vocabulary that finds a word's rows, and the table of those rows."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.data.tokenizers import Tokenizer, published_tokenizer, tokenizer_from_json
from greycells.errors import InputError, spelled
from greycells.forking import cached_property
from greycells.readers.vectors import model_folder, read_input_table, read_word_vectors
from greycells.storage.structs import Size, Struct, require

WIDEST = 128  # numbers for a token; a wider table is reduced to its principal components
MOST_TOKENS = 16  # of one word


class Vocabulary(Struct, frozen=True, dict=True):
    """Of a table of (size, width). Its rows are for whole `words`, or for a tokeniser's tokens."""

    size: Size
    width: Size
    words: list[str] | None = None
    tokenizer: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.words is None:
            require(self._tokenizer.size <= self.size, "Its tokeniser has too many tokens")
        else:
            require(len(self.words) == self.size, "It needs a word for each pretrained vector")

    def encode(self, words: Iterable[str]) -> Ragged:
        """Each word's rows: none for a word that the table lacks."""
        rows = list(map(self._rows, words))
        lengths = Sequences.end_to_end(list(map(len, rows)))
        return Ragged(np.fromiter(chain.from_iterable(rows), np.int32), lengths)

    def _rows(self, word: str) -> list[int]:
        if self.words is None:  # some tokenisers know a word by the space before it
            tokens: list[int] = self._tokenizer.encode(" " + word)[:MOST_TOKENS].tolist()
            return tokens
        row = self._index.get(word, self._index.get(word.lower()))
        return [] if row is None else [row]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return tokenizer_from_json(self.tokenizer)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words or ())}


def load_pretrained(name_or_path: str | Path) -> tuple[Vocabulary, Array]:
    """From a file of word vectors, or a published model's folder or name on Hugging Face."""
    if Path(name_or_path).is_file():
        words, table = read_word_vectors(Path(name_or_path))
        table = _reduced(table)
        return Vocabulary(len(table), table.shape[1], words=words), table
    folder = model_folder(str(name_or_path))
    tokenizer, table = published_tokenizer(folder), read_input_table(folder)
    if len(table) < tokenizer.size - 1:  # the last may be a line end, which the tokeniser added
        raise InputError(
            f"{name_or_path} has {len(table):,} vectors, but its tokeniser has {tokenizer.size:,} "
            f"tokens. Give {spelled('embeddings')} a folder with the files of one model."
        )
    table = _reduced(table[: tokenizer.size])
    table = np.pad(table, ((0, tokenizer.size - len(table)), (0, 0)))
    return Vocabulary(len(table), table.shape[1], tokenizer=tokenizer.to_json()), table


def _reduced(table: Array) -> Array:
    """Centred, no wider than `WIDEST`, and with a mean square of 1."""
    table = table / max(float(np.abs(table).max()), 1e-30)
    table -= table.mean(axis=0)
    if table.shape[1] > WIDEST:
        table = table @ np.linalg.eigh(table.T @ table)[1][:, -WIDEST:]
    return table / max(float(table.std()), 1e-30)
