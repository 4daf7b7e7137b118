"""`Tagger`: one tag for each word of a sentence, or for each step of a numeric sequence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, repeat
from operator import eq
from typing import Any, ClassVar, Self, Unpack, cast

import numpy as np
from msgspec.structs import replace

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.data.word_features import WordFeatures
from greycells.errors import InputError
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph
from greycells.networks.streaming.stream import Stream
from greycells.networks.tape import Tensor
from greycells.readers.splitting import Segmentation
from greycells.readers.tag_columns import TagLayout
from greycells.storage.structs import Struct, require
from greycells.tasks.summary import counted, excerpt, listed_counts
from greycells.tasks.supervised.calibration import best_temperature, f1_adjustment, log_softmax
from greycells.tasks.supervised.defaults import USUAL
from greycells.tasks.supervised.embeddings import WithEmbeddings
from greycells.tasks.supervised.feeding import cross_entropy, feed_numbers, feed_words
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.network import TIME, Source
from greycells.tasks.supervised.reading import InputSchema, Reader, same_length, study_inputs
from greycells.tasks.supervised.scaling import Scaling
from greycells.tasks.supervised.unseen import note_unseen, refuse_unseen
from greycells.tasks.supervised.words import WordSource
from greycells.tasks.tag import steps, windows
from greycells.tasks.tag.network import require_tagger, tagger
from greycells.tasks.tag.spans import Scheme
from greycells.tasks.tag.steps import UNLABELLED
from greycells.training.ensemble import (
    Batch,
    Ensemble,
    Examples,
    ExamplesObjective,
    HeldOut,
    Loss,
    batch_size_for,
    groups_of,
)
from greycells.training.estimator import RunOptions, read_valid
from greycells.training.validation import Comparison, Validation

Sentences = list[list[str]]
Data = tuple[list[Any], list[Any]]  # the words or the steps, and their tags


class TagSchema(Struct, frozen=True):
    """What a tagger learns from its data before it has a network."""

    tags: list[Any]  # strings; for numeric sequences, whole numbers may serve
    scheme: Scheme | None = None  # if the tags mark spans
    words: WordFeatures | None = None
    segmentation: Segmentation | None = None
    numbers: Scaling | None = None  # in place of the three above

    def __post_init__(self) -> None:
        has_words = bool(self.words and self.segmentation)
        require(not (self.words or self.scheme) if self.numbers else has_words, "It has no inputs")
        kinds = [{str}] if has_words else [{str}, {int}, {bool}]
        require(set(map(type, self.tags)) in kinds, "`tags` must be of one kind")
        names = set(self.tags)
        require(0 < len(self.tags) == len(names - {""}), "`tags` must be distinct, and none empty")
        if self.scheme:
            is_complete = self.scheme.reads(names) and self.scheme.single_word_tags(names) <= names
            require(is_complete, "`tags` do not fit their `scheme`")


@dataclass(kw_only=True, eq=False, repr=False)
class Tagger(WithEmbeddings[Data, TagSchema, TagLayout]):
    """Labels each word of a sentence, as in named entity recognition, or each step of a log.

    Sentences and their tags are lists of lists of strings. Spans always come out valid.

    In place of sentences it takes (time, features) arrays, with None for an unlabelled step.

    causal: whether a step's tag depends only on the steps up to it, so that it can stream
    """

    kind: ClassVar[str] = "tag"
    schema_type: ClassVar[Any] = TagSchema
    layout_type: ClassVar[Any] = TagLayout
    fixed_by_init: ClassVar[tuple[str, ...]] = (*WithEmbeddings.fixed_by_init, "causal")

    causal: bool = False

    @property
    def tags_(self) -> list[Any]:
        return self.schema_.tags

    @property
    def words_(self) -> WordFeatures:
        if self.schema_.words is None:
            raise InputError("This model reads numeric sequences, but was given words.")
        return self.schema_.words

    def fit(
        self,
        sentences: Any,
        tags: Any,
        *,
        valid: tuple[Any, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Self:
        """Learn from sentences and their tags. `valid` is a pair of the same kinds."""
        return self._fit(_tagged(sentences, tags), read_valid(valid, _tagged), options)

    def predict(self, sentences: Any) -> list[list[Any]]:
        """For each sentence, a list with a tag for each word."""
        self._require_fitted()
        if self.schema_.numbers:
            items = steps.as_sequences(sentences)
            return self._names(self._best_tags(items)) if items else []
        sentences = lists_of_strings(sentences, "sentences")
        if not any(sentences):
            return [[] for _ in sentences]
        words = self.words_.encode(sentences)
        return self._decode(self._forward(Examples(words)), words.sequences)

    def stream(self, **options: Any) -> Stream:
        """From each step's features to the log probability of each of `tags_`."""
        return self._causal_stream(**options)

    def evaluate(self, sentences: Any, tags: Any) -> dict[str, Any]:
        """`accuracy` over the words; and `span_f1`, where the tags mark spans in any scheme.

        For numeric sequences, `accuracy` and `macro_f1` over the labelled steps.
        """
        self._require_fitted()
        if self.schema_.numbers:
            items, given_tags = steps.tagged_steps(sentences, tags)
            return steps.scores(self._best_tags(items).values, given_tags, self.tags_)
        sentences, wanted = _tagged(sentences, tags)
        given, scheme = self.predict(sentences), self._scheme_for(wanted)
        wanted = scheme.rewritten(wanted) if scheme else wanted
        note_unseen("tag", sorted(set(chain(*wanted)) - set(self.tags_)))
        scores = {"accuracy": sum(map(eq, chain(*wanted), chain(*given))) / sum(map(len, wanted))}
        return scores | {"span_f1": scheme.f1(wanted, given)} if scheme else scores

    def score(self, sentences: Any, tags: Any) -> float:
        """The span F1 where the tags mark spans, and otherwise the accuracy."""
        result = self.evaluate(sentences, tags)
        return result.get("span_f1", result["accuracy"])

    def _best_tags(self, items: list[Any]) -> Ragged:
        inputs = cast(Ragged, self.reader_.encode(items))
        if self.executor_.graph.looks_ahead():
            scores = windows.in_pieces(self._forward, inputs)
        else:
            scores = self._forward(Examples(inputs))
        return Ragged(scores.argmax(axis=1), inputs.sequences)

    def _scheme_for(self, tags: Sentences) -> Scheme | None:
        scheme = self.schema_.scheme
        return scheme if scheme and scheme.reads(set(chain(*tags))) else None

    @property
    def _is_outside(self) -> Array:
        scheme = self.schema_.scheme
        return np.array([bool(scheme and tag == scheme.outside) for tag in self.tags_])

    def _decode(self, scores: Array, sequences: Sequences) -> Sentences:
        if (scheme := self.schema_.scheme) is None:
            return self._names(Ragged(scores.argmax(axis=1), sequences))
        return self._names(Ragged(scheme.best_valid_tags(scores, sequences, self.tags_), sequences))

    def _names(self, tags: Ragged) -> Sentences:
        names = np.array(self.tags_, object)[tags.values].tolist()
        bounds = tags.sequences.starts.tolist()
        return [names[a:b] for a, b in zip(bounds, [*bounds[1:], len(names)], strict=True)]

    def _study(self, data: Data) -> TagSchema:
        sentences, tags = data
        if steps.are_numeric(sentences):
            return self._with_pretrained(
                TagSchema(steps.tag_names(tags), **study_inputs(sentences))
            )
        names = set(chain(*tags))
        if len(names) == 1:
            raise InputError(f"Every word has the tag {names.pop()!r}. Check the column of tags.")
        if scheme := Scheme.of(tags):
            names.update(scheme.single_word_tags(names), *scheme.rewritten(tags))
        words = WordFeatures.from_sentences(sentences)
        segmentation = Segmentation.of(chain(*sentences))
        return self._with_pretrained(
            TagSchema(sorted(map(str, names)), scheme, words, segmentation)
        )

    def _use(self, schema: TagSchema) -> None:
        super()._use(schema)
        if schema.numbers:
            self.reader_ = Reader(InputSchema(numbers=schema.numbers))

    def _encode(self, data: Data) -> Examples:
        sentences, tags = data
        if steps.are_numeric(sentences):
            if not self.schema_.numbers:
                raise InputError("This model reads words, but was given numeric sequences.")
            inputs = cast(Ragged, self.reader_.encode(sentences))
            return windows.in_windows(inputs, steps.known_ids(tags, self.tags_))
        words = self.words_.encode(sentences)
        index = {name: i for i, name in enumerate(self.tags_)}
        tags = scheme.rewritten(tags) if (scheme := self._scheme_for(tags)) else tags
        refuse_unseen("tag", sorted(set(chain(*tags)) - index.keys()), self.tags_)
        answers = Ragged(np.array([index[tag] for tag in chain(*tags)], np.int32), words.sequences)
        return Examples(words, answers, groups_of(list(map(tuple, sentences))))

    def _describe(self, data: Data, examples: Examples) -> list[str]:
        (sentences, tags), scheme = data, self.schema_.scheme
        if not self.schema_.segmentation:
            return steps.described(sentences, examples.answers.values, self.tags_)
        counts = Counter(chain(*tags))
        unit = "word" if self.schema_.segmentation.unit == "word" else "character"
        spans = f", which mark spans that will be written as {scheme.name}" if scheme else ""
        return [
            f"{counted(len(sentences), 'sentence')}, {counted(counts.total(), unit)}.",
            f"{counted(len(counts), 'tag')}{spans}: {listed_counts(counts)}.",
            f"For example: {excerpt(' '.join(map('{}/{}'.format, sentences[0], tags[0])))}",
        ]

    def _defaults(self, examples: Examples) -> Hyperparameters:
        usual = replace(USUAL, learning_rate=0.008)
        if self.schema_.numbers:
            batch_size = batch_size_for(examples, 16, 64)
            return replace(usual, dropout=0.2, batch_size=batch_size, passes=40)
        usual = replace(usual, hidden_size=96, embedding_size=64, dropout=0.5)
        return replace(usual, batch_size=batch_size_for(examples, 8, 128), passes=12)

    @property
    def _source(self) -> Source:
        return self.schema_.numbers or WordSource.of(self.words_)

    def _graph(self) -> Graph:
        return tagger(self._source, self._body(), self.hyperparameters_, self._is_outside)

    def _check_graph(self, graph: Graph) -> None:
        require_tagger(graph, self._source, self._scopes, len(self.tags_))

    def _feed(self, batch: Batch) -> dict[str, Tensor]:
        feed = feed_numbers if self.schema_.numbers else feed_words
        return feed(batch, self.hyperparameters_.dropout)

    def _loss(self) -> Loss:
        return cross_entropy(len(self.tags_), TIME, has_unlabelled=bool(self.schema_.numbers))

    def _objective(self, learner: Executor, examples: Examples, valid: Examples | None) -> Any:
        if not self.schema_.numbers:
            return super()._objective(learner, examples, valid)
        hparams, training = self.hyperparameters_, windows.overlapping(examples)
        shares, held_out = windows.hold_out_groups(
            training, examples, valid, hparams.members, hparams.seed
        )
        validate = self._validator(learner, held_out)
        objective = ExamplesObjective(self._ensemble(learner), training, shares, hparams, validate)
        objective.steps_per_epoch *= min(1, len(examples) / len(training))  # they overlap
        return objective

    def _validate(self, ensemble: Ensemble, held_out: HeldOut) -> Validation:
        """Where the tags mark spans, the tag O gets a penalty that raises the span F1."""
        logits, wanted = held_out.outputs(ensemble), held_out.answers()
        is_labelled, trained_on = wanted.values != UNLABELLED, held_out.training.answers.values
        logits, ids = logits[is_labelled], wanted.values[is_labelled]
        loss, temperature = best_temperature(logits, ids)
        outside_penalty = 0.0
        if (scheme := self.schema_.scheme) and np.isfinite(loss):
            given = self._decode(log_softmax(logits / temperature), wanted.sequences)
            outside_penalty = f1_adjustment(scheme.f1(self._names(wanted), given))
        ensemble.calibrate(log_temperature=np.log(temperature), outside_penalty=outside_penalty)
        commonest = np.bincount(trained_on[trained_on != UNLABELLED]).argmax()
        comparison = Comparison.of(
            "accuracy",
            logits.argmax(axis=1) == ids,
            f"giving every {'step' if self.schema_.numbers else 'word'} the commonest tag",
            commonest == ids,
            higher_is_better=True,
        )
        return Validation(loss, comparison)

    def _facts(self) -> dict[str, Any]:
        inputs = (
            self.reader_.facts() if self.schema_.numbers else {"features": len(self.words_.known)}
        )
        return {**inputs, "tags": self.tags_}


def _is_listing(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def lists_of_strings(lists: Any, name: str) -> Sentences:
    result: list[Any] = []
    for index, item in enumerate(lists if _is_listing(lists) else [lists]):
        strings = list(item) if _is_listing(item) else [None]
        if not all(map(isinstance, strings, repeat(str))) or "" in strings:
            raise InputError(
                f"{name}[{index}] must be a list of strings, none empty, but is {item!r:.60}."
            )
        result.append(strings)
    return result


def _tagged(sentences: Any, tags: Any) -> Data:
    """The sentences that have any words, and their tags."""
    if steps.are_numeric(sentences):
        return steps.tagged_steps(sentences, tags)
    sentences, tags = lists_of_strings(sentences, "sentences"), lists_of_strings(tags, "tags")
    same_length(sentences, tags, "sentences and tags")
    for index, (words, own) in enumerate(zip(sentences, tags, strict=True)):
        if len(words) != len(own):
            raise InputError(f"Sentence {index} has {len(words)} word(s), but {len(own)} tag(s).")
    sentences, tags = list(filter(None, sentences)), list(filter(None, tags))
    same_length(sentences, tags, "sentences and tags")
    return sentences, tags
