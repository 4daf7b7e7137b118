"""`Translator`, as users call it."""

from __future__ import annotations

import logging
import math
import re
import unicodedata
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, Unpack

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.checks import whole_number
from greycells.data.ragged import Ragged
from greycells.data.tokenizers import Tokenizer
from greycells.data.tokenizers.base import without_surrogates
from greycells.data.tokenizers.subword import SubwordTokenizer
from greycells.errors import InputError
from greycells.networks.builder import applied
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.operations.losses import CrossEntropy
from greycells.networks.tape import Steps, Tensor
from greycells.readers.corpus import Corpus
from greycells.readers.pair_columns import PairLayout
from greycells.storage.structs import Struct, require_array
from greycells.tasks.summary import counted, excerpt
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.reading import as_items, same_length
from greycells.tasks.supervised.task import Supervised
from greycells.tasks.translate.metrics import translation_scores
from greycells.tasks.translate.network import check_graph, inputs_of, translation_graph
from greycells.tasks.translate.search import translate
from greycells.training.budget import FLOPS_A_SECOND
from greycells.training.ensemble import Batch, Ensemble, Examples, HeldOut, Loss, groups_of
from greycells.training.estimator import RunOptions, read_valid
from greycells.training.schedule import SHORT_MOMENTUM, Schedule
from greycells.training.validation import Comparison, Validation

LONGEST_SENTENCE = 5_000  # characters; attention's cost grows with the square of the length
SENTENCES_AT_ONCE = 128
BEAM_SIZE = 4
LABEL_SMOOTHING = 0.1
LEAST_MARGIN, MOST_MARGIN = 10, 4 * LONGEST_SENTENCE  # tokens; a character takes up to four
_SAMPLED_PAIRS = 2_000
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")  # which byte tokens can spell

Pairs = tuple[list[str], list[str]]

logger = logging.getLogger("greycells")


class TranslationSchema(Struct, frozen=True):
    """Each side's SentencePiece model, as bytes, and how long a translation may become."""

    source_subwords: np.ndarray
    target_subwords: np.ndarray
    growth: Annotated[float, Meta(ge=0, le=10_000)]  # target tokens for each source token
    margin: Annotated[int, Meta(ge=1, le=MOST_MARGIN)]  # tokens allowed beyond twice that
    bleu_order: Literal[4] | None = None  # by default, less for references of fewer than four words

    def __post_init__(self) -> None:
        require_array("source_subwords", self.source_subwords, np.uint8, None)
        require_array("target_subwords", self.target_subwords, np.uint8, None)

    def tokenizers(self) -> list[SubwordTokenizer]:
        models = self.source_subwords, self.target_subwords
        return [SubwordTokenizer(model.tobytes()) for model in models]

    def most_tokens(self, sources: Ragged) -> Array:
        return 2 * self.growth * sources.sequences.lengths + self.margin


@dataclass(kw_only=True, eq=False, repr=False)
class Translator(Supervised[Pairs, TranslationSchema, PairLayout]):
    """A sequence-to-sequence model with attention.

    Sources and targets are lists of strings. Runs of white space count as one space.

    A `network` is the encoder. The settings of recurrent layers then apply to the decoder alone.
    """

    kind: ClassVar[str] = "translate"
    schema_type: ClassVar[Any] = TranslationSchema
    layout_type: ClassVar[Any] = PairLayout
    seconds: ClassVar[float] = 150.0
    quantises: ClassVar[bool] = True
    replaced_by_network: ClassVar[tuple[str, ...]] = ()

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
        """Learn from sentences and their translations. `valid` is a pair of the same kinds."""
        return self._fit(_pairs(sources, targets), read_valid(valid, _pairs), options)

    def predict(self, sources: Any, beam_size: int = BEAM_SIZE) -> list[str]:
        """The translations, by beam search. A blank source gets a blank one."""
        self._require_fitted()
        beam_size = whole_number("beam_size", beam_size, most=64)
        sources = checked_sentences(sources, "sources")
        distinct, done = sorted(set(sources) - {""}, key=len), {"": ""}
        (reading, writing), unfinished = self._tokenizers, []
        for first in range(0, len(distinct), SENTENCES_AT_ONCE):
            batch = distinct[first : first + SENTENCES_AT_ONCE]
            ids = encoded(reading, batch)
            found, limits = self.search(ids, beam_size), self.schema_.most_tokens(ids)
            for source, tokens, limit in zip(batch, found, limits, strict=True):
                done[source] = _CONTROL.sub("", writing.decode(tokens)).strip()
                unfinished += [source] * bool(len(tokens) >= limit)
        if unfinished:
            logger.warning(
                f"The model never ended {counted(len(unfinished), 'translation')}, such as that "
                f"of {excerpt(unfinished[0])}, so each stops at the limit for its source's length."
            )
        return [done[source] for source in sources]

    def evaluate(self, sources: Any, targets: Any, beam_size: int = BEAM_SIZE) -> dict[str, Any]:
        """sacreBLEU's `bleu` and `chrf`, from 0 to 100."""
        sources, targets = _pairs(sources, targets)
        written = self.predict(sources, beam_size)
        return translation_scores(written, targets, self.schema_.bleu_order)

    def score(self, sources: Any, targets: Any) -> float:
        """The chrF, from 0 to 100."""
        return self.evaluate(sources, targets)["chrf"]

    @property
    def tokenizers_(self) -> list[SubwordTokenizer]:
        """The source's and the target's."""
        self._require_fitted()
        return self._tokenizers

    def search(self, sources: Ragged, beam_size: int = BEAM_SIZE) -> list[list[int]]:
        """From sentences as `encoded` gives them, to their translations' token ids."""
        writing, longest = self._tokenizers[1], self.schema_.most_tokens(sources)
        end, banned = writing.newline or 0, writing.unsampleable
        return translate(self.executor_, sources, end, beam_size, longest, banned)

    def _study(self, data: Pairs) -> TranslationSchema:
        """The margin leaves room for all but the most lopsided of the pairs."""
        tokenizers, stride = list(map(_learn_subwords, data)), len(data[0]) // _SAMPLED_PAIRS + 1
        read, written = (
            encoded(tokenizer, side[::stride]).sequences.lengths
            for tokenizer, side in zip(tokenizers, data, strict=True)
        )
        growth = float(written.sum() / read.sum())
        margin = np.quantile(written - 2 * growth * read, 0.999, method="higher") + 1
        source, target = (np.frombuffer(tokenizer.model, np.uint8) for tokenizer in tokenizers)
        return TranslationSchema(
            source, target, growth, int(np.clip(margin, LEAST_MARGIN, MOST_MARGIN))
        )

    def _use(self, schema: TranslationSchema) -> None:
        super()._use(schema)
        self._tokenizers = schema.tokenizers()

    def _describe(self, data: Pairs, examples: Examples) -> list[str]:
        (sources, targets), (reading, writing) = data, self._tokenizers
        return [
            f"{counted(len(sources), 'pair')} of sentences, with vocabularies of "
            f"{reading.size:,} and {writing.size:,} subwords.",
            f"For example: {excerpt(sources[0])} -> {excerpt(targets[0])}",
        ]

    def _encode(self, data: Pairs) -> Examples:
        """A source with several translations is one group, so validation never shares it."""
        sources, targets = map(encoded, self._tokenizers, data)
        return Examples(sources, targets, groups_of([source.lower() for source in data[0]]))

    def _defaults(self, examples: Examples) -> Hyperparameters:
        tokens = examples.answers.sequences.positions
        units = 64 * int(np.clip(round(4 * (tokens / 4e5) ** 0.25), 1, 6))
        batch_size = int(np.clip(min(1536, tokens / 100) * len(examples) / tokens, 8, 256))
        return Hyperparameters(
            units, units, 1, 0.2, batch_size, min(0.006, 0.9 / units), 0.1, passes=15
        )

    def _choose(self, examples: Examples, valid: Any, earlier: Self | None) -> Hyperparameters:
        """Dropout only slows a run that has too few epochs to overfit."""
        hparams = super()._choose(examples, valid, earlier)
        if self.dropout is not None or earlier:
            return hparams
        per_epoch = len(examples) / hparams.batch_size
        parameters = Executor(self._graph(), make_backend()).parameters
        step = self._step_seconds(parameters, examples.inputs.sequences.positions / per_epoch)
        step *= FLOPS_A_SECOND / self._flops_a_second()
        steps = self._step_limit(per_epoch) or (self.max_time or self.seconds) / step
        dropout = float(np.clip(0.02 * steps / per_epoch, 0.04, hparams.dropout))
        return replace(hparams, dropout=round(dropout, 2))

    def _schedule(self, objective: Any) -> Schedule:
        return replace(super()._schedule(objective), momentum=SHORT_MOMENTUM, nesterov=True)

    @property
    def _scopes(self) -> list[str]:
        return [""]

    @property
    def _vocabularies(self) -> tuple[int, int]:
        return self._tokenizers[0].size, self._tokenizers[1].size

    def _graph(self) -> Graph:
        size, dropout = self.hyperparameters_.embedding_size, self.hyperparameters_.dropout
        return translation_graph(*self._vocabularies, size, self._body(), dropout)

    def _check_graph(self, graph: Graph) -> None:
        check_graph(graph, *self._vocabularies)

    def _feed(self, batch: Batch) -> dict[str, Tensor]:
        """Teacher forcing: the decoder reads the right translation, one token behind."""
        examples = batch.examples
        sources, targets = examples.inputs.take(batch.which), examples.answers_of(batch.which)
        steps = Steps(targets.sequences, examples.answer_counts(batch.earlier))
        return {
            "x": Tensor(sources.values, batch.steps(sources.sequences)),
            # Each sentence ends with the token that starts the next.
            "written": Tensor(np.roll(targets.values, 1), steps),
            "targets": Tensor(targets.values, steps),
        }

    def _loss(self) -> Loss:
        targets = {"targets": inputs_of(*self._vocabularies)["written"]}
        loss = CrossEntropy(LABEL_SMOOTHING)
        return Loss(lambda p, *args: applied(loss, *args), targets, lambda batch: {})

    def _other_flops(self) -> float:
        softmax = self._tokenizers[1].size * self.hyperparameters_.embedding_size
        return 6.0 * softmax * self.schema_.growth

    def _validate(self, ensemble: Ensemble, held_out: HeldOut) -> Validation:
        """The baseline is a unigram model of the targets, with add-one smoothing."""
        loss = held_out.mean_loss(ensemble)
        counts = 1 + np.bincount(held_out.training.answers.values, None, self._tokenizers[1].size)
        unigram = float(-np.log(counts / counts.sum())[held_out.answers().values].mean())
        baseline = "guessing each subword by its frequency"
        return Validation(
            loss, Comparison("cross-entropy", loss, baseline, unigram, loss < unigram)
        )

    def _facts(self) -> dict[str, Any]:
        reading, writing = self._tokenizers
        return {"source_vocabulary": reading.size, "target_vocabulary": writing.size}


def _learn_subwords(sentences: list[str]) -> SubwordTokenizer:
    """The softmax is most of the cost, so the vocabulary is kept small."""
    text = "".join(f" {sentence}\n" for sentence in sentences)
    size = 258 + len(set(text)) + min(8_000, round(2 * math.sqrt(len(text))))
    return SubwordTokenizer.learn(Corpus.from_text(text), size)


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
