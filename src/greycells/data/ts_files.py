"""Labelled numeric sequences in the .ts format of sktime and the UEA archive."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from greycells.errors import InputError

_OPENING = re.compile(r"(?:\s*+[#%].*+)*+\s*+@(?:problemname|timestamps|data)\b", re.IGNORECASE)


@dataclass(frozen=True)
class TsFile:
    """Sequences of shape (time, channels), NaN where missing, with their labels and lines."""

    sequences: list[NDArray[np.float32]]
    labels: list[str] | None
    lines: list[int]


def is_ts(text: str) -> bool:
    return bool(_OPENING.match(text))


def parse_ts(name: str, text: str) -> TsFile:
    """One sequence a line: commas between steps, colons between channels, and the label last."""
    tags, cases = _sections(text)
    if not cases:
        raise InputError(f"{name} has no sequences. Put them below a line that says @data.")
    if _is_set(tags, "timestamps"):
        raise InputError(
            f"{name} has @timestamps true, which is not supported. "
            "Save the values alone, at even steps."
        )
    labelled = _is_set(tags, "classlabel") or _is_set(tags, "targetlabel")
    classes = {word.lower() for word in tags.get("classlabel", [])[1:]}
    sequences: list[NDArray[np.float32]] = []
    labels = []
    for line, case in cases.items():
        place = f"{name}, line {line}"
        channels = case.split(":")
        if labelled:
            labels.append(_label(place, channels, classes))
            channels.pop()
        if sequences and len(channels) != sequences[0].shape[1]:
            raise InputError(
                f"{place}: expected {sequences[0].shape[1]} channels, as in the first sequence, "
                f"but found {len(channels)}. Give every sequence the same channels."
            )
        sequences.append(_sequence(place, channels))
    return TsFile(sequences, labels if labelled else None, list(cases))


def _sections(text: str) -> tuple[dict[str, list[str]], dict[int, str]]:
    """The words after each @tag, and the lines below @data by their numbers."""
    tags: dict[str, list[str]] = {}
    cases = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith(("#", "%")):
            continue
        if "data" in tags:
            cases[number] = line
        else:
            tag, *words = line.split()
            tags[tag.removeprefix("@").lower()] = words
    return tags, cases


def _is_set(tags: dict[str, list[str]], tag: str) -> bool:
    return [word.lower() for word in tags.get(tag, [])[:1]] == ["true"]


def _label(place: str, fields: list[str], classes: set[str]) -> str:
    label = fields[-1].strip()
    if len(fields) < 2 or not label or "," in label:
        raise InputError(f"{place} has no label. End the line with a colon and its label.")
    if classes and label.lower() not in classes:
        raise InputError(f"{place}: @classLabel does not list {label!r}. Correct one of the two.")
    return label


def _sequence(place: str, channels: list[str]) -> NDArray[np.float32]:
    """(time, channels). A channel that ends early is missing from there on."""
    columns = [_channel(f"{place}, channel {i}", text) for i, text in enumerate(channels, 1)]
    sequence = np.full((max(map(len, columns)), len(columns)), np.nan, np.float32)
    for index, column in enumerate(columns):
        sequence[: len(column), index] = column
    return sequence


def _channel(place: str, text: str) -> NDArray[np.float64]:
    try:
        values = np.array(text.replace("?", "nan").split(","), np.float64)
    except ValueError as error:
        raise InputError(f"{place}: {error}. Write a number, or ? if it is missing.") from None
    if (np.abs(values) > np.finfo(np.float32).max).any():
        raise InputError(f"{place}: a value is too large for float32. Rescale it, or write ?.")
    return values
