"""Tags that mark spans, such as named entities: their schemes, valid sequences and span F1."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences
from greycells.storage.structs import Struct, require

# The letters of a span's first word, inner words and last word, and of a span of one word.
# IOB1 and IO are read as IOB2, and IOE1 as IOE2, which mark the same spans.
_SCHEMES = {
    "BIIB": "IOB2",
    "IIEE": "IOE2",
    "BIIS": "BIOS",
    "BIES": "BIOES",
    "BILU": "BILOU",
    "BMES": "BMES",
    "BMEW": "BMEWO",
}
_OUTSIDE = ("O", "o")
_PREFIXED = re.compile(r"[BIMELSUW](?:[-_].*)?", re.IGNORECASE | re.ASCII | re.DOTALL)
_SUFFIXED = re.compile(r".*[-_][BIMELSUW]", re.IGNORECASE | re.ASCII | re.DOTALL)

Sentences = Sequence[Sequence[str]]
Span = tuple[int, int, int, str]  # its sentence, its first and last word, and a type such as "-org"


class Scheme(Struct, frozen=True):
    """How tags mark spans. With `suffix`, the letter follows the type, as in `person-B`."""

    letters: str = "BIIB"
    suffix: bool = False

    def __post_init__(self) -> None:
        require(self.letters.upper() in _SCHEMES, f"There is no scheme {self.letters!r:.20}")

    @classmethod
    def of(cls, sentences: Sentences) -> Scheme | None:
        """The scheme that these tags follow, if they mark spans."""
        names = set(chain.from_iterable(sentences))
        for suffix in (False, True):
            if not (cls(suffix=suffix).reads(names) and (marking := names.difference(_OUTSIDE))):
                continue
            letters, types = map(set, zip(*map(cls(suffix=suffix)._parts, marking), strict=True))
            for own in chain(_SCHEMES, map(str.lower, _SCHEMES)):
                # Bare letters may mean anything, such as upper and lower case, so they must fit.
                is_plain = any(types) or own == "BIIB"
                scheme = cls(own, suffix)
                if letters <= set(own) and (is_plain or scheme._fits(sentences)):
                    return scheme
        return None

    @property
    def name(self) -> str:
        return _SCHEMES[self.letters.upper()]

    @property
    def outside(self) -> str:
        return _OUTSIDE[self.letters.islower()]

    def reads(self, names: Iterable[str]) -> bool:
        """Whether all these tags mark spans, in this scheme or another."""
        pattern = _SUFFIXED if self.suffix else _PREFIXED
        return all(name in _OUTSIDE or pattern.fullmatch(name) for name in names)

    def spans(self, sentences: Sentences) -> Iterator[Span]:
        """As conlleval reads them: a tag that continues nothing begins a span."""
        names = set(chain.from_iterable(sentences)).difference(_OUTSIDE)
        parts = {name: self._parts(name) for name in names}
        roles = {n: (c in "IMELimel", c in "BIMbim", type) for n, (c, type) in parts.items()}
        for number, tags in enumerate(sentences):
            first, last, open_type, is_open = -1, -1, "", False
            for place, tag in enumerate(tags):
                if role := roles.get(tag):
                    continues, stays_open, type = role
                    if not (is_open and continues and place == last + 1 and type == open_type):
                        if first >= 0:
                            yield number, first, last, open_type
                        first = place
                    last, open_type, is_open = place, type, stays_open
            if first >= 0:
                yield number, first, last, open_type

    def rewritten(self, sentences: Sentences) -> list[list[str]]:
        """The same spans, as valid tags of this scheme."""
        begin, inside, end, single = tuple(self.letters)
        result = [[self.outside] * len(tags) for tags in sentences]
        for number, first, last, type in self.spans(sentences):
            letters = single if first == last else begin + inside * (last - first - 1) + end
            result[number][first : last + 1] = [self._tag(letter, type) for letter in letters]
        return result

    def single_word_tags(self, names: Iterable[str]) -> set[str]:
        """For each type, the tag of a span of one word. With those, any sentence has valid tags."""
        types = (self._parts(name)[1] for name in names if name not in _OUTSIDE)
        return {self._tag(self.letters[3], type) for type in types}

    def f1(self, wanted: Sentences, given: Sentences) -> float:
        """A span counts only with the right bounds and the right type."""
        a, b = set(self.spans(wanted)), set(self.spans(given))
        return 2 * len(a & b) / (len(a) + len(b)) if a or b else 1.0

    def best_valid_tags(self, scores: Array, sequences: Sequences, names: Sequence[str]) -> Indices:
        """Viterbi's algorithm on (positions, tags) scores, over all the sentences at once."""
        begin, inside, end, single = tuple(self.letters)
        opening, closing = self._penalty(names, begin + single), self._penalty(names, end + single)
        begins, from_begin = self._predecessors(names, begin)
        insides, from_inside = self._predecessors(names, inside)
        _, starts, lengths = sequences.longest_first.T
        longer = (-lengths).searchsorted(-np.arange(sequences.steps))  # sentences, at each step
        running = [starts[:count] + step for step, count in enumerate(longer)]
        totals, came_from = np.array(scores, np.float64), np.zeros(scores.shape, np.int32)
        totals[starts[lengths > 0]] += opening
        for places in running[1:]:
            before = totals[places - 1]
            a, b = before[:, begins] + from_begin, before[:, insides] + from_inside
            closed, going_on = before + closing, np.maximum(a, b)
            anew = closed.max(axis=1, keepdims=True) + opening
            within = np.where(b > a, insides, begins)
            came_from[places] = np.where(anew > going_on, closed.argmax(axis=1)[:, None], within)
            totals[places] += np.maximum(anew, going_on)
        totals += closing
        tags = totals.argmax(axis=1).astype(np.int32)  # right for each sentence's last word
        for places in running[:0:-1]:
            tags[places - 1] = came_from[places, tags[places]]
        return tags

    def _penalty(self, names: Sequence[str], letters: Collection[str]) -> Array:
        """0 for the outside tag and those with one of the letters, and -inf for the others."""
        allowed = [name in _OUTSIDE or self._parts(name)[0] in letters for name in names]
        return np.where(allowed, 0, -np.inf)

    def _predecessors(self, names: Sequence[str], letter: str) -> tuple[Indices, Array]:
        """For each tag, that of its type with this letter; and -inf if it cannot continue that."""
        index, found = {name: i for i, name in enumerate(names)}, np.full(len(names), -1, np.int32)
        for i, name in enumerate(names):
            if name not in _OUTSIDE and (parts := self._parts(name))[0] in self.letters[1:3]:
                found[i] = index.get(self._tag(letter, parts[1]), -1)
        return found, np.where(found >= 0, 0, -np.inf)

    def _fits(self, sentences: Sentences) -> bool:
        """Whether nine in ten of the tags that mark spans are valid."""
        pairs = zip(chain(*sentences), chain(*self.rewritten(sentences)), strict=True)
        return bool(np.mean([a == b for a, b in pairs if a not in _OUTSIDE]) >= 0.9)

    def _parts(self, name: str) -> tuple[str, str]:
        """A tag's letter and its type."""
        return (name[-1], name[:-1]) if self.suffix else (name[0], name[1:])

    def _tag(self, letter: str, type: str) -> str:
        return type + letter if self.suffix else letter + type
