"""Words as bags of features: the word, its shape, its pieces, and its pairing with the one before.

A word that training never saw still has a shape and pieces. Features are kept as hashes, so a
model file holds no text.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from greycells.backends.protocol import Array, Indices
from greycells.backends.randomness import scramble
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.data.word_hashes import WHOLE, word_hashes

MOST_FEATURES = 200_000
LONGEST_TEXT = 2_000  # words; of a longer one, the two ends are read

# A Chinese or Japanese character is a word by itself.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+(?:['’][^\W\u3040-\u9fff]+)?|\S")


def words_of(text: str) -> list[str]:
    """Never none: an empty text is one empty word."""
    words, half = _WORD.findall(unicodedata.normalize("NFC", text)), LONGEST_TEXT // 2
    return (words[:half] + words[-half:] if len(words) > LONGEST_TEXT else words) or [""]


class Bags(NamedTuple):
    """Position `positions[i]` has `scales[i]` of the feature `features[i]`."""

    sequences: Sequences
    positions: Indices
    features: Indices
    scales: Array
    is_identity: NDArray[np.bool_]  # whether the feature names the very word, or a pair of words


@dataclass(frozen=True)
class Words:
    """Encoded sentences. A position's values are its kind of word, and its pair's feature or -1."""

    sentences: Ragged
    kinds: Ragged  # the known features of each distinct word
    scales: Array
    is_identity: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def sequences(self) -> Sequences:
        return self.sentences.sequences

    def take(self, which: NDArray[Any]) -> Bags:
        taken = self.sentences.take(which)
        kinds, pairs = taken.values.T
        own = Sequences.end_to_end(self.kinds.sequences.lengths[kinds])
        entries = own.gathered(self.kinds.sequences.starts[kinds])
        paired = np.flatnonzero(pairs >= 0)
        return Bags(
            taken.sequences,
            np.concatenate([own.owners, paired], dtype=np.int32),
            np.concatenate([self.kinds.values[entries], pairs[paired]], dtype=np.int32),
            np.concatenate([self.scales[entries], np.ones(len(paired), np.float32)]),
            np.concatenate([self.is_identity[entries], np.ones(len(paired), bool)]),
        )


class WordFeatures:
    """The features that a model knows. Pieces are from `shortest` to four characters long."""

    def __init__(self, known: Sequence[int] | NDArray[Any], shortest: int, pairs: bool) -> None:
        self.known = np.unique(np.asarray(known, np.uint32))
        self.shortest = shortest
        self.pairs = pairs

    @classmethod
    def learn(cls, sentences: Sequence[Sequence[str]], shortest: int, pairs: bool) -> WordFeatures:
        """Every word and shape; and the pieces and pairs that come more than once."""
        kinds, hashes, pair_hashes = cls([], shortest, pairs)._analyse(sentences)
        uses = np.bincount(kinds.values)[hashes.sequences.owners]
        # A piece of only one word says nothing that the word does not.
        votes = np.where(hashes.sequences.steps_in < WHOLE, uses + 1, 1)
        pair_hashes = pair_hashes if pairs else pair_hashes[:0]
        found, places = np.unique(np.append(hashes.values, pair_hashes), return_inverse=True)
        votes = np.append(votes, np.ones(len(pair_hashes)))
        totals = np.bincount(places, votes)
        best = np.argsort(-totals, kind="stable")[:MOST_FEATURES]
        return cls(found[best[totals[best] >= 2]], shortest, pairs)

    def encode(self, sentences: Sequence[Sequence[str]]) -> Words:
        kinds, hashes, pair_hashes = self._analyse(sentences)
        features, owners = self._find(hashes.values), hashes.sequences.owners
        order = hashes.sequences.steps_in
        pieces = np.maximum(hashes.sequences.lengths - WHOLE, 1)[owners]
        scales, known = np.where(order < WHOLE, 1, pieces**-0.5).astype(np.float32), features >= 0
        pairs = self._find(pair_hashes) if self.pairs else np.full(len(pair_hashes), -1)
        return Words(
            Ragged(np.stack([kinds.values, pairs], axis=1), kinds.sequences),
            Ragged(
                features[known],
                Sequences.end_to_end(np.bincount(owners[known], minlength=len(hashes))),
            ),
            scales[known],
            (order == WHOLE - 1)[known],
        )

    def to_json(self) -> dict[str, Any]:
        return {"known": self.known.tolist(), "shortest": self.shortest, "pairs": self.pairs}

    def _analyse(
        self, sentences: Sequence[Sequence[str]]
    ) -> tuple[Ragged, Ragged, NDArray[np.uint32]]:
        """Each position's kind of word, each kind's hashes, and each position's pair's hash."""
        words = list(chain.from_iterable(sentences))
        index = {word: kind for kind, word in enumerate(dict.fromkeys(words))}
        sequences = Sequences.end_to_end([len(sentence) for sentence in sentences])
        kinds = np.fromiter(map(index.__getitem__, words), np.int32, len(words))
        hashes = word_hashes(index, self.shortest)
        own = hashes.values[hashes.sequences.starts + WHOLE - 1][kinds]
        before = np.roll(own, 1)
        before[sequences.starts[sequences.lengths > 0]] = 0
        return Ragged(kinds, sequences), hashes, scramble(scramble(before) + own)

    def _find(self, hashes: NDArray[np.uint32]) -> Indices:
        distinct, which = np.unique(hashes, return_inverse=True)  # in order, they are found sooner
        places = np.minimum(self.known.searchsorted(distinct), len(self.known) - 1)
        return np.where(self.known[places] == distinct, places, -1).astype(np.int32)[which]
