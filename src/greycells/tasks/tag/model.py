"""`Tagger`: one tag for each word of a sentence."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.data.word_features import WordFeatures
from greycells.errors import InputError
from greycells.networks.graph import Graph
from greycells.networks.tape import Tensor
from greycells.readers.splitting import Segmentation
from greycells.readers.tag_columns import TagLayout
from greycells.storage.structs import Struct, require
from greycells.tasks.summary import counted, excerpt, listed_counts
from greycells.tasks.supervised.calibration import best_temperature, log_softmax
from greycells.tasks.supervised.embeddings import WithEmbeddings
from greycells.tasks.supervised.feeding import cross_entropy, feed_words
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.network import TIME
from greycells.tasks.supervised.reading import same_length
from greycells.tasks.supervised.task import MOST_MEMBERS
from greycells.tasks.supervised.words import WordSource
from greycells.tasks.tag.network import require_tagger, tagger
from greycells.tasks.tag.spans import Scheme
from greycells.training.ensemble import (
    Batch,
    Ensemble,
    Examples,
    HeldOut,
    Loss,
    batch_size_for,
    groups_of,
)
from greycells.training.estimator import RunOptions, read_valid
from greycells.training.validation import Comparison, Validation

Sentences = list[list[str]]
Data = tuple[Sentences, Sentences]  # the words and their tags

logger = logging.getLogger("greycells")


class TagSchema(Struct, frozen=True):
    """What a tagger learns from its data before it has a network."""

    tags: list[str]
    scheme: Scheme | None  # if the tags mark spans
    words: WordFeatures
    segmentation: Segmentation

    def __post_init__(self) -> None:
        names = set(self.tags)
        require(0 < len(self.tags) == len(names - {""}), "`tags` must be distinct, and none empty")
        if self.scheme:
            is_complete = self.scheme.reads(names) and self.scheme.single_word_tags(names) <= names
            require(is_complete, "`tags` do not fit their `scheme`")


@dataclass(kw_only=True, eq=False, repr=False)
class Tagger(WithEmbeddings[Data, TagSchema, TagLayout]):
    """Sentences and their tags are lists of lists of strings. Spans always come out valid."""

    kind: ClassVar[str] = "tag"
    schema_type: ClassVar[Any] = TagSchema
    layout_type: ClassVar[Any] = TagLayout

    @property
    def tags_(self) -> list[str]:
        return self.schema_.tags

    def fit(
        self,
        sentences: Any,
        tags: Any,
        *,
        valid: tuple[Any, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Self:
        return self._fit(_tagged(sentences, tags), read_valid(valid, _tagged), options)

    def predict(self, sentences: Any) -> Sentences:
        self._require_fitted()
        sentences = lists_of_strings(sentences, "sentences")
        if not any(sentences):
            return [[] for _ in sentences]
        words = self.schema_.words.encode(sentences)
        return self._decode(self._forward(Examples(words)), words.sequences)

    def evaluate(self, sentences: Any, tags: Any) -> dict[str, Any]:
        """`accuracy` over the words; and `span_f1`, where the tags mark spans in any scheme."""
        sentences, wanted = _tagged(sentences, tags)
        given, scheme = self.predict(sentences), self._scheme_for(wanted)
        wanted = scheme.rewritten(wanted) if scheme else wanted
        if unseen := sorted(set(chain(*wanted)) - set(self.tags_)):
            logger.warning("Training never saw the tag(s) %s: they count as wrong.", unseen[:5])
        hits = [a == b for a, b in zip(chain(*wanted), chain(*given), strict=True)]
        scores = {"accuracy": float(np.mean(hits))}
        return scores | {"span_f1": scheme.f1(wanted, given)} if scheme else scores

    def score(self, sentences: Any, tags: Any) -> float:
        result = self.evaluate(sentences, tags)
        return result.get("span_f1", result["accuracy"])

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
        names = set(chain(*tags))
        if len(names) == 1:
            raise InputError(f"Every word has the tag {names.pop()!r}. Check the column of tags.")
        if scheme := Scheme.of(tags):
            names.update(scheme.single_word_tags(names), *scheme.rewritten(tags))
        words, segmentation = (
            WordFeatures.from_sentences(sentences),
            Segmentation.of(chain(*sentences)),
        )
        return self._with_pretrained(TagSchema(sorted(names), scheme, words, segmentation))

    def _encode(self, data: Data) -> Examples:
        sentences, tags = data
        index = {name: i for i, name in enumerate(self.tags_)}
        tags = scheme.rewritten(tags) if (scheme := self._scheme_for(tags)) else tags
        if unseen := set(chain(*tags)) - index.keys():
            raise InputError(
                f"The tag {min(unseen)!r} is not among those of the training data, or of the init "
                "model. Correct it, or leave its sentences out."
            )
        words = self.schema_.words.encode(sentences)
        answers = Ragged(np.array([index[tag] for tag in chain(*tags)], np.int32), words.sequences)
        return Examples(words, answers, groups_of(list(map(tuple, sentences))))

    def _describe(self, data: Data, examples: Examples) -> list[str]:
        (sentences, tags), scheme = data, self.schema_.scheme
        counts = Counter(chain(*tags))
        unit = "word" if self.schema_.segmentation.unit == "word" else "character"
        spans = f", which mark spans that will be written as {scheme.name}" if scheme else ""
        return [
            f"{counted(len(sentences), 'sentence')}, {counted(counts.total(), unit)}.",
            f"{counted(len(counts), 'tag')}{spans}: {listed_counts(counts)}.",
            f"For example: {excerpt(' '.join(map('{}/{}'.format, sentences[0], tags[0])))}",
        ]

    def _defaults(self, examples: Examples) -> Hyperparameters:
        batch_size = batch_size_for(examples, 8, 128)
        return Hyperparameters(
            96, 64, 1, 0.5, batch_size, 0.008, 0.05, passes=12, members=MOST_MEMBERS
        )

    def _graph(self) -> Graph:
        features = WordSource.of(self.schema_.words)
        return tagger(features, self._body(), self.hyperparameters_, self._is_outside)

    def _check_graph(self, graph: Graph) -> None:
        require_tagger(graph, WordSource.of(self.schema_.words), self._scopes, len(self.tags_))

    def _feed(self, batch: Batch) -> dict[str, Tensor]:
        return feed_words(batch, self.hyperparameters_.dropout)

    def _loss(self) -> Loss:
        return cross_entropy(len(self.tags_), TIME)

    def _validate(self, ensemble: Ensemble, held_out: HeldOut) -> Validation:
        """F1 is highest if a span is opened at a chance of F1 / 2 (Lipton et al., 2014), not 1/2.

        So O is handicapped by those odds, which is steadier than a search on a few spans.
        """
        logits, wanted = held_out.outputs(ensemble), held_out.answers()
        loss, temperature = best_temperature(logits, wanted.values)
        outside_penalty = 0.0
        if (scheme := self.schema_.scheme) and np.isfinite(loss):
            given = self._decode(log_softmax(logits / temperature), wanted.sequences)
            f1 = max(scheme.f1(self._names(wanted), given), 0.3)
            outside_penalty = np.log((2 - f1) / f1)
        ensemble.calibrate(log_temperature=np.log(temperature), outside_penalty=outside_penalty)
        commonest = np.bincount(held_out.training.answers.values).argmax()
        comparison = Comparison.of(
            "accuracy",
            logits.argmax(axis=1) == wanted.values,
            "giving every word the commonest tag",
            commonest == wanted.values,
            higher_is_better=True,
        )
        return Validation(loss, comparison)

    def _facts(self) -> dict[str, Any]:
        return {"features": len(self.schema_.words.known), "tags": self.tags_}


def _is_listing(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def lists_of_strings(lists: Any, name: str) -> Sentences:
    result: list[Any] = []
    for index, item in enumerate(lists if _is_listing(lists) else [lists]):
        strings = list(item) if _is_listing(item) else [None]
        if not all(isinstance(string, str) and string for string in strings):
            raise InputError(
                f"{name}[{index}] must be a list of strings, none empty, but is {item!r:.60}."
            )
        result.append(strings)
    return result


def _tagged(sentences: Any, tags: Any) -> Data:
    """The sentences that have any words, and their tags."""
    sentences, tags = lists_of_strings(sentences, "sentences"), lists_of_strings(tags, "tags")
    same_length(sentences, tags, "sentences and tags")
    for index, (words, own) in enumerate(zip(sentences, tags, strict=True)):
        if len(words) != len(own):
            raise InputError(f"Sentence {index} has {len(words)} word(s), but {len(own)} tag(s).")
    sentences, tags = list(filter(None, sentences)), list(filter(None, tags))
    same_length(sentences, tags, "sentences and tags")
    return sentences, tags
