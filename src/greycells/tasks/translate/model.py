"""`Translator`, as users call it."""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from greycells.backends.sequences import Sequences
from greycells.checks import whole_number
from greycells.data.ragged import Ragged
from greycells.data.tokenizers import Tokenizer, learn_tokenizer, tokenizer_from_json
from greycells.data.tokenizers.base import without_surrogates
from greycells.errors import InputError
from greycells.layers.parameters import Parameters
from greycells.readers.corpus import Corpus
from greycells.tasks.supervised.ensemble import Examples, HeldOut, Hyperparameters, groups_of
from greycells.tasks.supervised.reading import as_items, same_length
from greycells.tasks.supervised.task import Supervised, read_valid
from greycells.tasks.task import RunOptions
from greycells.tasks.translate.network import TranslationNetwork
from greycells.tasks.translate.search import translate
from greycells.training.validation import Validation

LONGEST_SENTENCE = 5_000  # characters; attention's cost grows with the square of the length
SENTENCES_AT_ONCE = 128
BEAM_SIZE = 4
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")  # which byte tokens can spell

Pairs = tuple[list[str], list[str]]


@dataclass(kw_only=True, eq=False, repr=False)
class Translator(Supervised):
    """Sources and targets are lists of strings. Runs of white space count as one space."""

    kind: ClassVar[str] = "translate"
    seconds: ClassVar[float] = 150.0

    def check(self) -> None:
        super().check()
        if self.members not in (None, 1):
            raise InputError("A translator is one network. Leave members out.")

    def fit(
        self,
        sources: Any,
        targets: Any,
        *,
        valid: tuple[Any, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Self:
        return self._fit(_pairs(sources, targets), read_valid(valid, _pairs), options)

    def predict(self, sources: Any, beam_size: int = BEAM_SIZE) -> list[str]:
        """A blank source gets a blank translation."""
        self._require_fitted()
        beam_size = whole_number("beam_size", beam_size, most=64)
        sources = checked_sentences(sources, "sources")
        distinct, done = sorted(set(sources) - {""}, key=len), {"": ""}
        reading, writing = self._tokenizers
        for first in range(0, len(distinct), SENTENCES_AT_ONCE):
            batch = distinct[first : first + SENTENCES_AT_ONCE]
            found = self._search(encoded(reading, batch), beam_size)
            for source, tokens in zip(batch, found, strict=True):
                done[source] = _CONTROL.sub("", writing.decode(tokens)).strip()
        return [done[source] for source in sources]

    def evaluate(self, sources: Any, targets: Any, beam_size: int = BEAM_SIZE) -> dict[str, Any]:
        """sacreBLEU's `bleu` and `chrf`, from 0 to 100."""
        from sacrebleu.metrics.bleu import BLEU
        from sacrebleu.metrics.chrf import CHRF

        sources, targets = _pairs(sources, targets)
        written = self.predict(sources, beam_size)
        metrics = {"bleu": BLEU(force=True), "chrf": CHRF()}
        return {
            name: metric.corpus_score(written, [targets]).score for name, metric in metrics.items()
        }

    def score(self, sources: Any, targets: Any) -> float:
        return self.evaluate(sources, targets)["chrf"]

    def _search(self, sources: Ragged, beam_size: int = BEAM_SIZE) -> list[list[int]]:
        network, banned = self.ensemble_.members[0], self._tokenizers[1].unsampleable
        assert isinstance(network, TranslationNetwork)
        longest = 2 * self.schema_["growth"] * sources.sequences.lengths + 10
        return translate(self.ensemble_.backend, network, sources, beam_size, longest, banned)

    def _study(self, data: Pairs) -> dict[str, Any]:
        tokenizers = []
        for side in data:
            text = "".join(f" {sentence}\n" for sentence in side)
            # The softmax is most of the cost, so the vocabulary is kept small.
            size = 258 + len(set(text)) + min(8_000, round(2 * math.sqrt(len(text))))
            tokenizers.append(
                learn_tokenizer("subword", Corpus.from_text(text), vocabulary_size=size, lines=True)
            )
        lengths = [
            len(encoded(t, side[:2000]).values) for t, side in zip(tokenizers, data, strict=True)
        ]
        return {"tokenizers": [t.to_json() for t in tokenizers], "growth": lengths[1] / lengths[0]}

    def _use(self, schema: dict[str, Any]) -> None:
        super()._use(schema)
        self._tokenizers = [tokenizer_from_json(side) for side in schema["tokenizers"]]

    def _encode(self, data: Pairs) -> Examples:
        """A source with several translations is one group, so validation never shares it."""
        sources, targets = map(encoded, self._tokenizers, data)
        return Examples(sources, targets, groups_of([source.lower() for source in data[0]]))

    def _defaults(self, examples: Examples) -> Hyperparameters:
        tokens = examples.answers.sequences.positions
        units = 64 * int(np.clip(round(4 * (tokens / 4e5) ** 0.25), 1, 6))
        batch_size = int(np.clip(min(1024, tokens / 100) * len(examples) / tokens, 8, 256))
        return Hyperparameters(units, units, 1, 0.2, batch_size, 0.004, 0.1, passes=15)

    def _member(self, parameters: Parameters, name: str) -> TranslationNetwork:
        reading, writing = self._tokenizers
        sizes = reading.size, writing.size
        return TranslationNetwork(
            parameters, name, self.cell_, self.hyperparameters_, sizes, writing.newline or 0
        )

    def _other_flops(self) -> float:
        return (
            6.0
            * self._tokenizers[1].size
            * self.hyperparameters_.embedding_size
            * self.schema_["growth"]
        )

    def _validate(self, held_out: HeldOut) -> Validation:
        return Validation(held_out.mean_loss(self.ensemble_))

    def _facts(self) -> dict[str, Any]:
        reading, writing = self._tokenizers
        return {"source_vocabulary": reading.size, "target_vocabulary": writing.size}


def encoded(tokenizer: Tokenizer, sentences: list[str]) -> Ragged:
    """With a space before each, so that a first word is like any other; and a line end after."""
    ids = tokenizer.encode("".join(f" {sentence}\n" for sentence in sentences))
    return Ragged(
        ids, Sequences.end_to_end(np.diff(np.flatnonzero(ids == tokenizer.newline), prepend=-1))
    )


def checked_sentences(items: Any, name: str) -> list[str]:
    sentences = []
    for index, item in enumerate(as_items(items, name)):
        if not isinstance(item, str):
            raise InputError(f"{name} must be strings, but {name}[{index}] holds numbers.")
        if len(item) > LONGEST_SENTENCE:
            raise InputError(
                f"Sentence {index + 1} of the {name} has {len(item):,} characters; the limit is "
                f"{LONGEST_SENTENCE:,}. Split the text into sentences."
            )
        sentences.append(" ".join(unicodedata.normalize("NFC", without_surrogates(item)).split()))
    return sentences


def _pairs(sources: Any, targets: Any) -> Pairs:
    pairs = checked_sentences(sources, "sources"), checked_sentences(targets, "targets")
    same_length(*pairs, "sources and targets")
    return pairs
