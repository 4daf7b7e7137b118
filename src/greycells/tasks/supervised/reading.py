"""Check the texts, recordings or numeric sequences that a user gives, and encode them."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.ragged import Ragged
from greycells.data.word_features import TextFeatures, Words
from greycells.errors import InputError
from greycells.networks.front_end import with_front_end, without_front_end
from greycells.networks.graph import Graph
from greycells.networks.operations.inputs import INPUT_CLIP
from greycells.networks.operations.log_mel import MelSpectrogram
from greycells.networks.tape import Tensor
from greycells.readers.recordings import Recording
from greycells.storage.structs import Struct, require
from greycells.tasks.summary import counted, excerpt
from greycells.tasks.supervised.feeding import feed_numbers, feed_words
from greycells.tasks.supervised.network import Source
from greycells.tasks.supervised.scaling import Scaling
from greycells.tasks.supervised.sound import (
    as_recordings,
    describe_recordings,
    feed_sound,
    spectrograms,
    study_recordings,
)
from greycells.tasks.supervised.words import WordSource
from greycells.training.ensemble import Batch, Which, groups_of

FEWEST_SUSPECT_FEATURES = 16  # with fewer steps than half as many, the axes may be swapped

logger = logging.getLogger("greycells")

Items = list[Any]  # all strings, all recordings, or all arrays


def as_items(items: Any, name: str = "X") -> Items:
    """A user's inputs as a list of strings, recordings or (time, features) float64 arrays."""
    if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list of texts or of sequences. For one, pass [item].")
    if hasattr(items, "columns"):  # a DataFrame, which would give its column names
        items = np.asarray(items)
        items = items[:, 0] if items.shape[1] == 1 else items
    items = list(items)
    if any(isinstance(item, os.PathLike) for item in items):
        return as_recordings(items, name)
    is_text = [isinstance(item, str) for item in items]
    if all(is_text):
        return list(map(str, items))
    odd = is_text.index(False)
    if any(is_text) and np.asarray(items[odd], object).ndim == 0:
        raise InputError(
            f'{name}[{odd}] is {items[odd]!r:.60}, among texts. Give a missing text as "".'
        )
    return [as_steps(item, f"{name}[{index}]") for index, item in enumerate(items)]


def as_float64(values: Any) -> Array:
    """What a masked array hides is missing, and so NaN."""
    array, mask = np.asarray(values, np.float64), getattr(values, "mask", None)
    return np.where(mask, np.nan, array) if isinstance(mask, np.ndarray) else array


def as_steps(item: Any, name: str) -> Array:
    try:
        steps = as_float64(item)
    except (TypeError, ValueError):
        steps = np.zeros(())
    if steps.ndim not in (1, 2) or not steps.size or np.isinf(steps).any():
        raise InputError(
            f"{name} must be a text like the others, or finite numbers of the shape (time,) or "
            f"(time, features) with at least one step, but it is {item!r:.60}."
        )
    return steps.reshape(len(steps), -1)


def same_length(inputs: Sequence[Any], answers: Sequence[Any], names: str = "X and y") -> None:
    if len(inputs) != len(answers) or not len(inputs):
        raise InputError(
            f"{names} must have the same number of examples, at least one, but have "
            f"{len(inputs):,} and {len(answers):,}."
        )


class InputSchema(Struct, frozen=True, kw_only=True):
    """How texts or numbers become a network's inputs. Just one of the two is set.

    With `sound`, the numbers are the frames of this spectrogram.
    """

    words: TextFeatures | None = None
    numbers: Scaling | None = None
    sound: MelSpectrogram | None = None

    def __post_init__(self) -> None:
        require((self.words is None) != (self.numbers is None), "It must read words or numbers")
        bands = self.numbers and len(self.numbers.centre)
        require(not self.sound or self.sound.bands == bands, "Each band needs one centre")


def study_inputs(items: Items) -> dict[str, Any]:
    """The fields of an `InputSchema`."""
    if isinstance(items[0], str):
        return {"words": TextFeatures.from_texts(items)}
    if isinstance(items[0], Recording):
        return study_recordings(items)
    shapes = {item.shape for item in items}
    steps, features = shapes.pop()
    if not shapes and features >= max(2 * steps, FEWEST_SUSPECT_FEATURES):
        logger.warning(
            f"X has the shape {len(items), steps, features}, which is read as (cases, time, "
            f"channels): {counted(steps, 'step')} of {features:,} channels. If it is (cases, "
            "channels, time), as aeon and sktime have it, pass X.transpose(0, 2, 1)."
        )
    return {"numbers": Scaling.of(_stacked(items, items[0].shape[1]).values)}


def describe_inputs(items: Items, encoded: Words | Ragged) -> tuple[str, str]:
    """How many there are and how long; and the first of them."""
    if isinstance(items[0], Recording):
        return describe_recordings(items, encoded.sequences)
    lengths, first = encoded.sequences.lengths, items[0]
    span = f"{lengths.min():,} to " * int(lengths.min() < lengths.max())
    examples, longest = counted(len(items), "example"), int(lengths.max())
    if isinstance(first, str):
        return f"{examples}: texts of {span}{counted(longest, 'word')}.", excerpt(first)
    features = counted(first.shape[1], "feature")
    return (
        f"{examples}: sequences of {span}{counted(longest, 'step')}, with {features} at each.",
        f"{counted(len(first), 'step')}, beginning with {listed_numbers(first[0])}",
    )


def listed_numbers(row: Array, most: int = 6) -> str:
    return "[" + ", ".join([f"{x:.6g}" for x in row[:most]] + ["..."] * (len(row) > most)) + "]"


class Reader:
    """Encodes inputs as a schema says."""

    def __init__(self, schema: InputSchema) -> None:
        self.words = schema.words
        self.numbers = schema.numbers
        self.channels = len(self.numbers.centre) if self.numbers else 0
        self.sound = schema.sound
        self.sample_rate = self.sound.sample_rate if self.sound else None

    def with_front_end(self, graph: Graph) -> Graph:
        """From a graph of `source` to the one that users run."""
        return with_front_end(graph, self.sound) if self.sound else graph

    def without_front_end(self, graph: Graph) -> Graph:
        return without_front_end(graph, self.sound) if self.sound else graph

    @property
    def source(self) -> Source:
        return WordSource.of(self.words) if self.words else cast(Scaling, self.numbers)

    def facts(self) -> dict[str, Any]:
        if self.words:
            return {"input": "text", "features": len(self.words.known)}
        if self.sound:
            return {"input": "sound", "sample_rate": self.sample_rate}
        return {"input": "numbers", "features": self.channels}

    def encode(self, items: Items) -> Words | Ragged:
        if self.sound:
            return spectrograms(items, self.sound, cast(Scaling, self.numbers))
        if isinstance(items[0], Recording):
            wanted = "texts" if self.words else "numeric sequences"
            raise InputError(f"This model reads {wanted}, but was given sound files.")
        if isinstance(items[0], str) != bool(self.words):
            kinds = "texts", "numeric sequences"
            wanted, given = kinds if self.words else reversed(kinds)
            raise InputError(f"This model reads {wanted}, but was given {given}.")
        if self.words:
            return self.words.encode_texts(items)
        assert self.numbers
        steps = _stacked(items, self.channels)
        if missing := int(np.isnan(steps.values).sum()):
            logger.warning("%d missing value(s) are read as their feature's mean.", missing)
        standard = self.numbers.apply(steps.values)
        if wild := int(np.count_nonzero(np.abs(standard) == INPUT_CLIP)):
            logger.warning(
                f"{counted(wild, 'value')} lay over {INPUT_CLIP:,.0f} standard deviations "
                "from the training data's mean, and had to be clipped. Check the inputs' units."
            )
        return Ragged(standard, steps.sequences)

    def groups(self, items: Items) -> Which | None:
        """A repeated text or file must not be both learned from and validated on."""
        if isinstance(items[0], Recording):
            return groups_of([item.path for item in items])
        return groups_of(items) if self.words else None

    def feed(self, batch: Batch, augmentation: float) -> dict[str, Tensor]:
        if self.sound:
            return feed_sound(batch if augmentation else replace(batch, rng=None))
        return (feed_words if self.words else feed_numbers)(batch, augmentation)


def _stacked(items: Sequence[Any], features: int) -> Ragged:
    for index, item in enumerate(items):
        if item.shape[1] != features:
            raise InputError(
                f"Sequence {index} has shape {item.shape}, read as (time, features), but the model "
                f"expects {features} feature(s) at each step."
            )
    return Ragged.of(items)
