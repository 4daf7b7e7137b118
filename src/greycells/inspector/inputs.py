"""One input or several, in the forms that people give them, and the labels of their steps."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.data.tokenizers import Tokenizer
from greycells.errors import InputError


class Labels(NamedTuple):
    """One for each step of an input. Running tokens bring their own spaces; the others do not."""

    tokens: list[str]
    style: Literal["running", "words", "numbers", "dates"]
    name: str = "input"

    @classmethod
    def of_numbers(cls, steps: Array, name: str = "input") -> "Labels":
        """A single feature is shown itself. Steps of several are only counted."""
        single = steps.shape[1] == 1
        tokens = [f"{row[0]:.3g}" if single else str(t) for t, row in enumerate(steps)]
        return cls(tokens, "numbers", name)

    @classmethod
    def of_tokens(cls, tokenizer: Tokenizer, ids: Array, name: str = "input") -> "Labels":
        """Each token as it reads in the text; or by its label, if it adds nothing by itself."""
        decode = tokenizer.decoder()
        tokens = [decode(token) or tokenizer.label(token) for token in ids.tolist()]
        return cls(tokens, "running", name)


def texts(given: Any) -> list[str]:
    """From a text, several, or a table with one column of them."""
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    is_column = np.shape(given)[1:] == (1,) if hasattr(given, "columns") else False
    items = [given] if is_one else list(np.ravel(given) if is_column else given)
    if hasattr(given, "columns") and not is_column:
        raise InputError("This model reads text, but was given a whole table. Pass one column.")
    if not all(isinstance(item, str) for item in items):
        raise InputError("This model reads text, but was given numbers.")
    return list(map(str, items))


def numeric_sequences(given: Any, features: int, gaps: bool = False) -> list[Array]:
    """As (time, features) arrays. With `gaps`, NaN stands for a missing value."""
    if isinstance(given, str):
        given = _rows_of(given, features)
    if hasattr(given, "__array__") or not isinstance(given, Iterable):
        given = np.asarray(given)
    try:
        shape = (len(given), *np.shape(given[0]))
        is_batch_of_one_feature = features == 1 and len(shape) == 2 and shape[1] != 1
        several = len(shape) == 3 or is_batch_of_one_feature
        sequences = [np.asarray(item, np.float64) for item in (given if several else [given])]
        fits = all(s.ndim in (1, 2) and s.size and not np.isinf(s).any() for s in sequences)
    except (LookupError, TypeError, ValueError):
        fits = False
    if not fits:
        raise InputError(
            f"The input must be finite numbers of the shape (time, {features}), with at least one "
            f"step, but it is {given!r:.60}."
        )
    sequences = [steps.reshape(len(steps), -1) for steps in sequences]
    for steps in sequences:
        if steps.shape[1] != features:
            raise InputError(
                f"The input has shape {steps.shape}, read as (time, features), but the model "
                f"expects {features} feature(s) at each step."
            )
        if not gaps and np.isnan(steps).any():
            raise InputError("The input has missing values, which this network cannot read.")
    return sequences


def _rows_of(text: str, features: int) -> list[Any]:
    """A text has a step on each line; or, for one feature, a step for each number."""
    lines = [line for line in text.splitlines() if line.strip()]
    if features == 1 and len(lines) > 1 and (found := re.search(r"-?\d{1,20},\d{1,20}", text)):
        raise InputError(
            f"The input has {found[0]!r}, which may be one number or two. Write decimals with a "
            "point, and one step on each line."
        )
    try:
        rows = [list(map(float, line.replace(",", " ").split())) for line in lines]
    except ValueError as error:
        word = str(error).partition(": ")[2]
        raise InputError(
            f"The input must be numbers of the shape (time, {features}), but it has {word:.40}."
        ) from None
    return list(chain(*rows)) if features == 1 else rows
