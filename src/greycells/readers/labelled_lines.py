"""Lines that start with their label: `label text`, and fastText's `__label__x text`."""

import logging
import re
from collections.abc import Collection, Iterator

import pandas as pd

from greycells.errors import InputError
from greycells.readers.line_stream import LineStream
from greycells.readers.numerals import is_amount
from greycells.readers.tables import Table

_FASTTEXT_PREFIX = "__label__"
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)\s*")
_TWO_LEVELS = re.compile(r"[^:]+:[^:]+")
_ENOUGH_TO_JUDGE = 20

logger = logging.getLogger("greycells")


def is_fasttext(text: str) -> bool:
    return text.lstrip().startswith(_FASTTEXT_PREFIX)


def start_with_values(text: str) -> bool:
    """Whether a number and a space open every line. Then the comma in 4,5 separates no cells."""
    lines = filter(str.strip, text.split("\n", _ENOUGH_TO_JUDGE)[:_ENOUGH_TO_JUDGE])
    return all(is_amount(line.lstrip().partition(" ")[0]) for line in lines)


def fasttext_table(name: str, text: str) -> Table:
    """Columns "label" and "text", from lines with one `__label__` each."""
    lines = _filled_lines(name, text)
    rows = []
    for number, line in lines.items():
        labels = _FASTTEXT_LABEL.findall(line)
        if len(labels) != 1:
            raise InputError(
                f"{name}, line {number}, has {len(labels)} labels, but an example belongs to "
                f"one class. Give each line exactly one {_FASTTEXT_PREFIX}."
            )
        rows.append((labels[0], without_fasttext_labels(line)))
    return Table(name, pd.DataFrame(rows, columns=["label", "text"]), list(lines))


def first_word_table(name: str, text: str) -> Table:
    """Columns "label" and "text", from each line's first word and the rest."""
    lines = _filled_lines(name, text)
    logger.info("Taking the first word of each line of %s as its label.", name)
    rows = [_split_first_word(line) for line in lines.values()]
    table = Table(name, pd.DataFrame(rows, columns=["label", "text"]), list(lines))
    distinct = len(set(table.texts("label")))
    if len(rows) >= _ENOUGH_TO_JUDGE and 2 * distinct > len(rows) and not table.is_numeric("label"):
        raise InputError(
            f"{name} seems to have no labels: its {len(rows)} lines start with {distinct} "
            "different words. Start each line with its label, or give a table with a header."
        )
    return table


def have_two_levels(labels: list[str]) -> bool:
    """Whether every label is a class and a subclass, as in DESC:manner."""
    return all(map(_TWO_LEVELS.fullmatch, set(labels)))


def coarse_label(label: str) -> str:
    return label.partition(":")[0]


def without_fasttext_labels(line: str) -> str:
    return _FASTTEXT_LABEL.sub("", line).strip()


def without_known_labels(lines: LineStream, labels: Collection[str]) -> Iterator[str]:
    """The lines without their labels, if all the opening ones start with one; or as they are.

    Without `labels`, a label is any number.
    """
    known = {*labels, ""}

    def is_labelled(line: str) -> bool:
        word = _split_first_word(line)[0]
        return word in known or (coarse_label(word) in labels if labels else is_amount(word))

    if not all(map(is_labelled, lines.opening)):
        return iter(lines)
    logger.info("The lines of %s start with labels, which are left out of their texts.", lines.name)
    return (_split_first_word(line)[1] if is_labelled(line) else line for line in lines)


def _split_first_word(line: str) -> tuple[str, str]:
    word, *rest = line.strip().split(maxsplit=1) or [""]
    return word, "".join(rest)


def _filled_lines(name: str, text: str) -> dict[int, str]:
    lines = text.rstrip().split("\n")
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    if blank := len(lines) - len(filled):
        logger.info("Skipping the blank lines of %s: %d.", name, blank)
    return filled
