"""One input or several, in the forms that people give them."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.word_features import WordFeatures
from greycells.errors import InputError
from greycells.inspector.embeddings import MOST_TOKENS, embedding_map
from greycells.layers.tape import Tape
from greycells.tasks.supervised.reading import WordFront, as_items, as_steps


def texts(given: Any) -> list[str]:
    items = [given] if isinstance(given, str) else as_items(given, "The input")
    if not all(isinstance(item, str) for item in items):
        raise InputError("This model reads text, but was given numbers.")
    return items


def numeric_sequences(given: Any, features: int, gaps: bool = False) -> list[Array]:
    """As (time, features) arrays. A text has a step on each line, or a number for each step."""
    if isinstance(given, str):
        rows = [line.replace(",", " ").split() for line in given.splitlines() if line.strip()]
        given = list(chain(*rows)) if features == 1 else rows
    if hasattr(given, "__array__") or not isinstance(given, Iterable):
        given = np.asarray(given)
    try:
        shape = (len(given), *np.shape(given[0]))
        is_batch_of_one_feature = features == 1 and len(shape) == 2 and shape[1] != 1
        several = len(shape) == 3 or is_batch_of_one_feature
        sequences = [as_steps(item, "The input") for item in (given if several else [given])]
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"The input must be finite numbers of the shape (time, {features}), with at least one "
            f"step, but it is {given!r:.60}."
        ) from None
    for steps in sequences:
        if steps.shape[1] != features:
            raise InputError(
                f"The input has shape {steps.shape}, read as (time, features), but the model "
                f"expects {features} feature(s) at each step."
            )
        if not gaps and np.isnan(steps).any():
            raise InputError("The input has missing values, which this network cannot read.")
    return sequences


def word_map(
    front: WordFront, features: WordFeatures, sentences: Iterable[Sequence[str]]
) -> dict[str, Any] | None:
    """Such a model keeps no list of words, so the map is of those in the input."""
    words = list(dict.fromkeys(islice(chain.from_iterable(sentences), 200_000)))[:MOST_TOKENS]
    alone = features.encode([[word] for word in words]).take(np.arange(len(words)))
    table = front(Tape(front.embedding.parameters.backend), alone).value
    found = embedding_map(table, words.__getitem__)
    return found and found | {"of_input": True}
