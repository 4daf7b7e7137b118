"""The front of a network: from texts or numeric sequences to a vector for each position."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.randomness import new_seed, random_bits
from greycells.data.ragged import Ragged
from greycells.data.word_features import Bags, TextFeatures, Words
from greycells.errors import InputError
from greycells.layers.bags import BagEmbedding
from greycells.layers.parameters import Parameters
from greycells.layers.tape import Flow, Tape
from greycells.storage.structs import from_plain, to_plain
from greycells.tasks.supervised.ensemble import Plan, Which, groups_of

logger = logging.getLogger("greycells")

Items = list[Any]  # all strings, or all arrays


def as_items(items: Any, name: str = "X") -> Items:
    """A user's inputs as a list of strings, or of (time, features) float64 arrays."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list of texts or of sequences. For one, pass [item].")
    if hasattr(items, "columns"):  # a DataFrame, which would give its column names
        items = np.asarray(items)
        items = items[:, 0] if items.shape[1] == 1 else items
    items = list(items)
    is_text = [isinstance(item, str) for item in items]
    if all(is_text):
        return list(map(str, items))
    odd = is_text.index(False)
    if any(is_text) and np.asarray(items[odd], object).ndim == 0:
        raise InputError(
            f'{name}[{odd}] is {items[odd]!r:.60}, among texts. Give a missing text as "".'
        )
    return [as_steps(item, f"{name}[{index}]") for index, item in enumerate(items)]


def as_steps(item: Any, name: str) -> Array:
    try:
        steps = np.asarray(item, np.float64)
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


def scaling(values: Array) -> dict[str, list[float]]:
    """Each column's centre and spread, in float64, so that its units and offset do not matter."""
    known = np.ma.masked_invalid(values)
    spread = known.std(axis=0).filled(0)
    return {
        "centre": known.mean(axis=0).filled(0).tolist(),
        "spread": np.where(spread > 0, spread, 1).tolist(),
    }


def scaled(values: Array, by: dict[str, list[float]]) -> Array:
    """A missing value becomes the centre, and a wild one stays within what float32 can square."""
    standard = np.nan_to_num((values - by["centre"]) / by["spread"])
    return np.clip(standard, -1e4, 1e4).astype(np.float32)


def study_inputs(items: Items) -> dict[str, Any]:
    if isinstance(items[0], str):
        return {"words": to_plain(TextFeatures.from_texts(items))}
    return {"numbers": scaling(_stacked(items, items[0].shape[1]).values)}


class Reader:
    """Encodes inputs as a schema from `study_inputs` says."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.words = from_plain(schema["words"], TextFeatures) if "words" in schema else None
        self.numbers: dict[str, list[float]] = {} if self.words else schema["numbers"]

    def facts(self) -> dict[str, Any]:
        if self.words:
            return {"input": "text", "features": len(self.words.known)}
        return {"input": "numbers", "features": len(self.numbers["centre"])}

    def encode(self, items: Items) -> Words | Ragged:
        if isinstance(items[0], str) != bool(self.words):
            kinds = "texts", "numeric sequences"
            wanted, given = kinds if self.words else reversed(kinds)
            raise InputError(f"This model reads {wanted}, but was given {given}.")
        if self.words:
            return self.words.encode_texts(items)
        steps = _stacked(items, len(self.numbers["centre"]))
        if missing := int(np.isnan(steps.values).sum()):
            logger.warning("%d missing value(s) are read as their feature's mean.", missing)
        return Ragged(scaled(steps.values, self.numbers), steps.sequences)

    def groups(self, items: Items) -> Which | None:
        """A repeated text must not be both learned from and validated on."""
        return groups_of(items) if self.words else None

    def front(self, parameters: Parameters, name: str, plan: Plan) -> WordFront | NumberFront:
        if self.words:
            return WordFront(parameters, name, len(self.words.known), plan)
        return NumberFront(len(self.numbers["centre"]), plan.dropout)


def _stacked(items: Sequence[Any], features: int) -> Ragged:
    for index, item in enumerate(items):
        if item.shape[1] != features:
            raise InputError(
                f"Sequence {index} has shape {item.shape}, read as (time, features), but the model "
                f"expects {features} feature(s) at each step."
            )
    return Ragged.of(items)


class WordFront:
    def __init__(self, parameters: Parameters, name: str, features: int, plan: Plan) -> None:
        self.output_size, self.dropout = plan.embedding_size, plan.dropout
        self.embedding = BagEmbedding(
            parameters, f"{name}.embedding", features, self.output_size, 0.05
        )

    def __call__(self, tape: Tape, bags: Bags) -> Flow:
        count = bags.sequences.positions
        positions, features, scales = bags.positions, bags.features, bags.scales
        if tape.rng:
            # Hiding what names a word teaches the network to read those that it has never seen.
            rate = np.float32(self.dropout / 2)
            # A draw follows from the position in the whole batch, whichever rank holds it.
            seed = np.array([new_seed(tape.rng)], np.uint32)
            places = np.arange(tape.first_row, tape.first_row + count, dtype=np.uint32)
            hidden = random_bits(seed + 1, places, 0) < rate * 2**24
            kept = random_bits(seed, places[positions], features.astype(np.uint32)) >= rate * 2**24
            kept &= ~(bags.is_identity & hidden[positions])
            positions, features, scales = positions[kept], features[kept], scales[kept] / (1 - rate)
            self.embedding.note_rows(tape, features)
        return tape.dropout(self.embedding(tape, count, positions, features, scales), self.dropout)


class NumberFront:
    """Noise does for measurements what dropout does for words."""

    def __init__(self, features: int, noise: float) -> None:
        self.output_size, self.noise = features, noise

    def __call__(self, tape: Tape, steps: Ragged) -> Flow:
        if tape.rng and self.noise:
            # Earlier ranks' noise is drawn too, and dropped.
            shape = tape.first_row + len(steps.values), self.output_size
            noise = np.random.default_rng(new_seed(tape.rng)).standard_normal(shape, np.float32)
            return Flow(steps.values + self.noise * noise[tape.first_row :])
        return Flow(steps.values.astype(tape.backend.dtype, copy=False))
