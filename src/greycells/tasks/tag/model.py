"""`Tagger`, and its network."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.data.word_features import Bags, WordFeatures
from greycells.errors import InputError
from greycells.graph.cell import Cell
from greycells.layers.dense import Dense
from greycells.layers.encoding import run_stack
from greycells.layers.losses import cross_entropy
from greycells.layers.parameters import Parameters
from greycells.layers.stack import Stack
from greycells.layers.tape import Flow, Tape
from greycells.storage.structs import from_plain, to_plain
from greycells.tasks.supervised.calibration import best_temperature, log_softmax
from greycells.tasks.supervised.ensemble import (
    Examples,
    HeldOut,
    Hyperparameters,
    batch_size_for,
    groups_of,
)
from greycells.tasks.supervised.reading import WordFront, same_length
from greycells.tasks.supervised.task import MOST_MEMBERS, Supervised, read_valid
from greycells.tasks.tag.spans import best_valid_tags, is_bio, repaired, span_f1
from greycells.tasks.task import RunOptions
from greycells.training.validation import Validation

Sentences = list[list[str]]

logger = logging.getLogger("greycells")


class TagNetwork:
    def __init__(
        self,
        parameters: Parameters,
        name: str,
        cell: Cell,
        plan: Hyperparameters,
        features: int,
        tags: int,
    ) -> None:
        self.dropout, self.front = plan.dropout, WordFront(parameters, name, features, plan)
        sizes = plan.embedding_size, plan.hidden_size, plan.layers
        self.stack = Stack(parameters, cell, *sizes, bidirectional=True, prefix=f"{name}.")
        self.output = Dense(parameters, f"{name}.output", self.stack.output_size + sizes[0], tags)

    def __call__(self, tape: Tape, words: Bags) -> Flow:
        x = self.front(tape, words)
        context = run_stack(tape, self.stack, x, words.sequences, dropout=self.dropout)[0]
        return self.output(tape, tape.join(x, tape.dropout(context, self.dropout)))

    def loss(self, tape: Tape, words: Bags, tags: Ragged) -> float:
        return cross_entropy(tape, self(tape, words), tags.values)


@dataclass(kw_only=True, eq=False, repr=False)
class Tagger(Supervised):
    """Sentences and their tags are lists of lists of strings. BIO tags always come out valid."""

    kind: ClassVar[str] = "tag"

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
        words = self._features.encode(sentences)
        logits = np.nan_to_num(self.ensemble_.outputs(Examples(words)))
        return self._decode(logits, words.sequences, *self.ensemble_.calibration)

    def evaluate(self, sentences: Any, tags: Any) -> dict[str, Any]:
        """`accuracy` over the words; and `span_f1`, for BIO tags."""
        sentences, wanted = _tagged(sentences, tags)
        given, seen = self.predict(sentences), set(chain(*wanted))
        if unseen := sorted(seen - set(self.tags_)):
            logger.warning("Training never saw the tag(s) %s: they count as wrong.", unseen[:5])
        has_spans = self._is_bio and is_bio(seen | set(self.tags_))
        wanted = list(map(repaired, wanted)) if has_spans else wanted
        hits = [a == b for a, b in zip(chain(*wanted), chain(*given), strict=True)]
        scores = {"accuracy": float(np.mean(hits))}
        return scores | {"span_f1": span_f1(wanted, given)} if has_spans else scores

    def score(self, sentences: Any, tags: Any) -> float:
        result = self.evaluate(sentences, tags)
        return result.get("span_f1", result["accuracy"])

    def _decode(
        self, logits: Array, sequences: Sequences, cooling: float, boldness: float
    ) -> Sentences:
        if self._is_bio:
            is_outside = np.array(self.tags_) == "O"
            scores = log_softmax(logits * np.exp(-cooling)) - boldness * is_outside
            return self._names(Ragged(best_valid_tags(scores, sequences, self.tags_), sequences))
        return self._names(Ragged(logits.argmax(axis=1), sequences))

    def _names(self, tags: Ragged) -> Sentences:
        names = np.array(self.tags_, object)[tags.values].tolist()
        bounds = tags.sequences.starts.tolist()
        return [names[a:b] for a, b in zip(bounds, [*bounds[1:], len(names)], strict=True)]

    def _study(self, data: tuple[Sentences, Sentences]) -> dict[str, Any]:
        sentences, tags = data
        names = set(chain(*tags))
        if len(names) == 1:
            raise InputError(f"Every word has the tag {names.pop()!r}. Check the column of tags.")
        if is_bio(names):
            names |= _beginnings(names)
        return {
            "tags": sorted(names),
            "words": to_plain(WordFeatures.from_sentences(sentences)),
        }

    def _use(self, schema: dict[str, Any]) -> None:
        super()._use(schema)
        self._features = from_plain(schema["words"], WordFeatures)
        self.tags_ = list(schema["tags"])
        self._is_bio = is_bio(self.tags_)
        if self._is_bio and not _beginnings(self.tags_) <= set(self.tags_):
            raise InputError("It has a kind of span with no tag to begin it.")

    def _encode(self, data: tuple[Sentences, Sentences]) -> Examples:
        sentences, tags = data
        index = {name: i for i, name in enumerate(self.tags_)}
        if unseen := set(chain(*tags)) - index.keys():
            raise InputError(
                f"The tag {min(unseen)!r} is not among those of the training data, or of the init "
                "model. Correct it, or leave its sentences out."
            )
        words = self._features.encode(sentences)
        valid_tags = chain(*map(repaired, tags)) if self._is_bio else chain(*tags)
        answers = Ragged(np.array([index[tag] for tag in valid_tags], np.int32), words.sequences)
        return Examples(words, answers, groups_of(list(map(tuple, sentences))))

    def _defaults(self, examples: Examples) -> Hyperparameters:
        batch_size = batch_size_for(examples, 8, 128)
        return Hyperparameters(
            96, 64, 1, 0.5, batch_size, 0.008, 0.05, passes=12, members=MOST_MEMBERS
        )

    def _member(self, parameters: Parameters, name: str) -> TagNetwork:
        sizes = len(self._features.known), len(self.tags_)
        return TagNetwork(parameters, name, self.cell_, self.hyperparameters_, *sizes)

    def _calibration_size(self) -> int:
        return 2

    def _validate(self, held_out: HeldOut) -> Validation:
        """F1 is highest if a span is opened at a chance of F1 / 2 (Lipton et al., 2014), not 1/2.

        So O is handicapped by those odds, which is steadier than a search on a few spans.
        """
        logits, wanted = held_out.outputs(self.ensemble_), held_out.answers()
        loss, temperature = best_temperature(logits, wanted.values)
        boldness = 0.0
        if self._is_bio and np.isfinite(loss):
            given = self._decode(logits, wanted.sequences, np.log(temperature), 0.0)
            f1 = max(span_f1(self._names(wanted), given), 0.3)
            boldness = np.log((2 - f1) / f1)
        self.ensemble_.calibration[:] = np.log(temperature), boldness
        return Validation(loss)

    def _facts(self) -> dict[str, Any]:
        return {"features": len(self._features.known), "tags": self.tags_}


def _beginnings(names: Iterable[str]) -> set[str]:
    return {"B" + name[1:] for name in names if name != "O"}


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


def _tagged(sentences: Any, tags: Any) -> tuple[Sentences, Sentences]:
    """The sentences that have any words, and their tags."""
    sentences, tags = lists_of_strings(sentences, "sentences"), lists_of_strings(tags, "tags")
    same_length(sentences, tags, "sentences and tags")
    for index, (words, own) in enumerate(zip(sentences, tags, strict=True)):
        if len(words) != len(own):
            raise InputError(f"Sentence {index} has {len(words)} word(s), but {len(own)} tag(s).")
    sentences, tags = list(filter(None, sentences)), list(filter(None, tags))
    same_length(sentences, tags, "sentences and tags")
    return sentences, tags
