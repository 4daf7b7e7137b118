"""Labelled numeric sequences in the .ts format of sktime and the UEA archive."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from greycells.errors import InputError

_TAGS = ("timestamps", "classlabel", "targetlabel")
_FIRST_TAG = "|".join(["problemname", "univariate", "data", *_TAGS])
_OPENING = re.compile(rf"(?:\s*+[#%].*+)*+\s*+@(?:{_FIRST_TAG})\b", re.IGNORECASE)
_MOST_PADDED, _MOST_PADDING = 1 << 20, 100  # values of a sequence; and times those that it gives


class Case(NamedTuple):
    line: int
    sequence: NDArray[np.float64]  # (time, channels), NaN where missing
    label: str | None


def is_ts(text: str) -> bool:
    return bool(_OPENING.match(text))


def ts_cases(name: str, lines: Iterable[str]) -> Iterator[Case]:
    """One sequence a line: commas between steps, colons between channels, and the label last."""
    stripped = enumerate(map(str.strip, lines), 1)
    filled = ((number, line) for number, line in stripped if line[:1] not in "#%")
    tags = _tags(line for _, line in filled)
    if _is_set(tags, "timestamps"):
        raise InputError(
            f"{name} has @timestamps true, which is not supported. "
            "Save the values alone, at even steps."
        )
    labelled = _is_set(tags, "classlabel") or _is_set(tags, "targetlabel")
    classes = set(tags.get("classlabel", [])[1:])
    width = None
    for number, line in filled:
        place, channels, label = f"{name}, line {number}", line.split(":"), None
        if labelled:
            label = _label(place, channels, classes)
            channels.pop()
        if len(channels) != (width := width or len(channels)):
            raise InputError(
                f"{place}: expected {width} channels, as in the first sequence, "
                f"but found {len(channels)}. Give every sequence the same channels."
            )
        yield Case(number, _sequence(place, channels), label)
    if width is None:
        raise InputError(f"{name} has no sequences. Put them below a line that says @data.")


def _tags(lines: Iterator[str]) -> dict[str, list[str]]:
    """The words after each @tag. This reads the lines up to @data."""
    entries = (line.removeprefix("@").lower().split() for line in lines)
    above = takewhile(lambda words: words[:1] != ["data"], entries)
    return {words[0]: words[1:] for words in above if words and words[0] in _TAGS}


def _is_set(tags: dict[str, list[str]], tag: str) -> bool:
    return tags.get(tag, [])[:1] == ["true"]


def _label(place: str, fields: list[str], classes: set[str]) -> str:
    label = fields[-1].strip()
    if len(fields) < 2 or not label or "," in label:
        raise InputError(f"{place} has no label. End the line with a colon and its label.")
    if classes and label.lower() not in classes:
        raise InputError(f"{place}: @classLabel does not list {label!r}. Correct one of the two.")
    return label


def _sequence(place: str, channels: list[str]) -> NDArray[np.float64]:
    """(time, channels). A channel that ends early is missing from there on."""
    columns = [_channel(f"{place}, channel {i}", text) for i, text in enumerate(channels, 1)]
    lengths = list(map(len, columns))
    if max(lengths) * len(columns) > max(_MOST_PADDED, _MOST_PADDING * sum(lengths)):
        raise InputError(
            f"{place} has {len(columns):,} channels of {min(lengths):,} to {max(lengths):,} steps. "
            "Put commas between steps, and colons only between channels."
        )
    sequence = np.full((max(lengths), len(columns)), np.nan)
    for index, column in enumerate(columns):
        sequence[: len(column), index] = column
    return sequence


def _channel(place: str, text: str) -> NDArray[np.float64]:
    try:
        values = np.array(text.replace("?", "nan").split(","), np.float64)
    except ValueError as error:
        raise InputError(
            f"{place}: {error!s:.100}. Write a number, or ? if it is missing."
        ) from None
    if (np.abs(values) > np.finfo(np.float32).max).any():
        raise InputError(f"{place}: a value is too large for float32. Rescale it, or write ?.")
    return values
