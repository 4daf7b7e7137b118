"""Words as bags of features: the word, its shape, its pieces, and its pairing with the one before.

A word that training never saw still has a shape and pieces. Features are kept as hashes. Anyone
can hash a guess and look it up, so what names a word or a number is kept only if several training
examples share it.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from greycells.backends.protocol import Array, Indices
from greycells.backends.randomness import scramble
from greycells.backends.sequences import Sequences
from greycells.data.pretrained import Vocabulary
from greycells.data.ragged import Ragged
from greycells.data.word_hashes import LONGEST_PIECE, WHOLE, WordHashes, word_hashes
from greycells.readers.splitting import Splitting
from greycells.storage.structs import Struct, require, require_array

FEWEST_FEATURES, MOST_FEATURES = 1_000, 200_000
MOST_STEPS = 10_000  # of one text, which bounds the memory that the network needs for it


class Bags(NamedTuple):
    """Position `positions[i]` has `scales[i]` of the feature `features[i]`."""

    sequences: Sequences
    positions: Indices
    features: Indices
    scales: Array
    is_identity: NDArray[np.bool_]  # whether the feature names the very word, or a pair of words


@dataclass(frozen=True)
class Words:
    """Encoded sentences. A word's values are its place in `vocabulary`, and its pair's feature.

    The latter is -1 where the pair is not known.
    """

    sentences: Ragged
    sequences: Sequences  # the network's steps, which are fewer than the words of a very long text
    vocabulary: Ragged  # the known features of each distinct word
    scales: Array
    is_identity: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.sentences)

    def take(self, which: NDArray[Any]) -> Bags:
        """A step that holds several neighbouring words is their mean."""
        taken = self.sentences.take(which)
        steps = Sequences.end_to_end(self.sequences.lengths[which])
        positions = _steps_of_words(taken.sequences, steps)
        shares = np.reciprocal(np.bincount(positions), dtype=np.float32)  # of a word in its step
        ids, pairs = taken.values.T
        pair_positions, pairs = positions[pairs >= 0], pairs[pairs >= 0]
        weights = shares
        if steps.positions < len(ids):  # a word that a step holds several times is listed once
            keys, repeats = np.unique(positions * len(self.vocabulary) + ids, return_counts=True)
            positions, ids = np.divmod(keys, len(self.vocabulary))
            weights = shares[positions] * repeats.astype(np.float32)
        counts = self.vocabulary.sequences.lengths[ids]
        entries = Sequences.end_to_end(counts).gathered(self.vocabulary.sequences.starts[ids])
        return Bags(
            steps,
            np.concatenate([positions.repeat(counts), pair_positions], dtype=np.int32),
            np.concatenate([self.vocabulary.values[entries], pairs], dtype=np.int32),
            np.concatenate([self.scales[entries] * weights.repeat(counts), shares[pair_positions]]),
            np.concatenate([self.is_identity[entries], np.ones(len(pairs), bool)]),
        )


class WordFeatures(Struct, frozen=True, kw_only=True):
    """The features that a model knows. Pieces are from `shortest` to four characters long.

    The tokens of a `pretrained` table are features too, numbered on from the `known` ones.
    """

    known: np.ndarray  # (features,) uint32, the hashes in ascending order
    shortest: Annotated[int, Meta(ge=1, le=LONGEST_PIECE)]
    pairs: bool
    pretrained: Vocabulary | None = None

    def __post_init__(self) -> None:
        require_array("known", self.known, np.uint32, None)
        ascends = (self.known[1:] > self.known[:-1]).all()
        require(len(self.known) and ascends, "`known` must hold hashes in ascending order")

    @classmethod
    def from_sentences(cls, sentences: Iterable[Iterable[str]]) -> Self:
        """For a tagger, whose network sees each word's neighbours and needs no pairs."""
        known = _select_features(_hash_words(sentences, 2), pairs=False)
        return cls(known=known, shortest=2, pairs=False)

    def encode(self, sentences: Iterable[Iterable[str]], most_steps: int | None = None) -> Words:
        ids, hashes, pair_hashes, distinct = _hash_words(sentences, self.shortest)
        features, owners = self._find(hashes.values), hashes.sequences.owners
        order = hashes.sequences.steps_in
        pieces = np.maximum(hashes.sequences.lengths - WHOLE, 1)[owners]
        scales = np.where(order < WHOLE, 1, pieces**-0.5).astype(np.float32)
        is_identity, kept = order == WHOLE - 1, np.flatnonzero(features >= 0)
        if self.pretrained:
            tokens = self.pretrained.encode(distinct)
            counts = tokens.sequences.lengths[tokens.sequences.owners]
            features = np.append(features, tokens.values + len(self.known))
            owners = np.append(owners, tokens.sequences.owners)
            scales = np.append(scales, counts.astype(np.float32) ** -0.5)
            is_identity = np.append(is_identity, np.zeros(len(counts), bool))
            kept = np.flatnonzero(features >= 0)
            kept = kept[owners[kept].argsort(kind="stable")]
        pairs = self._find(pair_hashes) if self.pairs else np.full(len(pair_hashes), -1, np.int32)
        return Words(
            Ragged(np.stack([ids.values, pairs], axis=1), ids.sequences),
            Sequences.end_to_end(ids.sequences.lengths.clip(0, most_steps)),
            Ragged(
                features[kept],
                Sequences.end_to_end(np.bincount(owners[kept], minlength=len(hashes))),
            ),
            scales[kept],
            is_identity[kept],
        )

    def _find(self, hashes: NDArray[np.uint32]) -> Indices:
        distinct, which = np.unique(hashes, return_inverse=True)  # in order, they are found sooner
        places = np.minimum(self.known.searchsorted(distinct), len(self.known) - 1)
        return np.where(self.known[places] == distinct, places, -1).astype(np.int32)[which]


class TextFeatures(WordFeatures, frozen=True, kw_only=True):
    """The features of whole texts, with the rule that cuts those into words."""

    splitting: Splitting

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        split = Splitting()
        known = _select_features(_hash_words(map(split, texts), 3), pairs=True)
        return cls(known=known, shortest=3, pairs=True, splitting=split)

    def encode_texts(self, texts: Iterable[str]) -> Words:
        return self.encode(map(self.splitting, texts), MOST_STEPS)


class _Hashed(NamedTuple):
    ids: Ragged  # for each word of each sentence, its place among the distinct words
    hashes: WordHashes  # of each distinct word
    pair_hashes: NDArray[np.uint32]  # of each word with the one before
    distinct: Iterable[str]


def _hash_words(sentences: Iterable[Iterable[str]], shortest: int) -> _Hashed:
    """Only one sentence's strings are held at a time."""
    index: defaultdict[str, int] = defaultdict(count().__next__)
    places, ends = array("i"), [0]
    for sentence in sentences:
        places.extend(map(index.__getitem__, sentence))
        ends.append(len(places))
    ids, sequences = np.asarray(places, np.int32), Sequences.end_to_end(np.diff(ends))
    hashes = word_hashes(index, shortest)
    own = hashes.values[hashes.sequences.starts + WHOLE - 1][ids]
    before = np.roll(own, 1)
    before[sequences.starts[sequences.lengths > 0]] = 0
    return _Hashed(Ragged(ids, sequences), hashes, scramble(scramble(before) + own), index)


def _select_features(hashed: _Hashed, pairs: bool) -> NDArray[np.uint32]:
    """The commonest features. Of those that one example alone has, only fragments may be kept."""
    ids, hashes, pair_hashes, _ = hashed
    owners, order = hashes.sequences.owners, hashes.sequences.steps_in
    examples = ids.sequences.owners
    first, last = (ends[owners] for ends in _extent(ids.values, examples, examples))
    votes = np.where(order < WHOLE, np.bincount(ids.values)[owners] + 1, 1)
    values, is_private = hashes.values, ~hashes.is_fragment & (order > 0)
    if pairs:
        values, votes = np.append(values, pair_hashes), np.append(votes, np.ones_like(examples))
        first, last = np.append(first, examples), np.append(last, examples)
        is_private = np.append(is_private, np.ones_like(examples, bool))
    found, places = np.unique(values, return_inverse=True)
    first, last = _extent(places, first, last)
    allowed = np.flatnonzero((first < last) | (np.bincount(places, is_private) == 0))
    totals = np.bincount(places, votes)[allowed]
    # A piece of only one word seldom comes again, so it is kept only where features are scarce.
    kept = np.clip(np.count_nonzero(totals >= 2), FEWEST_FEATURES, MOST_FEATURES)
    return np.sort(found[allowed[np.argsort(-totals, kind="stable")[:kept]]])


def _extent(groups: NDArray[Any], first: Indices, last: Indices) -> tuple[Indices, Indices]:
    """For each group, the least of its `first` values and the greatest of its `last` ones."""
    least = np.full(groups.max() + 1, first.max(), np.int32)
    greatest = np.zeros_like(least)
    np.minimum.at(least, groups, first)
    np.maximum.at(greatest, groups, last)
    return least, greatest


def _steps_of_words(words: Sequences, steps: Sequences) -> NDArray[np.int64]:
    """The position that each word is read at, with each sentence's words spread evenly."""
    if words.positions == steps.positions:
        return np.arange(words.positions)
    own = words.owners
    return steps.starts[own] + words.steps_in * steps.lengths[own] // words.lengths[own]
