"""Lines that start with their label: `label text`, and fastText's `__label__x text`."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator

import pandas as pd

from greycells.errors import InputError
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.line_stream import LineStream
from greycells.readers.names import listed
from greycells.readers.numerals import is_amount
from greycells.readers.tables import Table

_FASTTEXT_PREFIX = "__label__"
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)\s*")
_TWO_LEVELS = re.compile(r"[^:]+:[^:]+")
_ONLY_NUMBERS = re.compile(r"(?:[\d\W]|(?<=\d)[eE]|nan)*+", re.IGNORECASE | re.ASCII)
_ENOUGH_TO_JUDGE = 20

logger = logging.getLogger("greycells")


def is_fasttext(text: str) -> bool:
    """Whether the first line has such a label, which fastText takes anywhere among the words."""
    return bool(_FASTTEXT_LABEL.search(text.lstrip().partition("\n")[0]))


def start_with_values(text: str) -> bool:
    """Whether a number and a space open every line. Then the comma in 4,5 separates no cells."""
    lines = filter(str.strip, text.split("\n", _ENOUGH_TO_JUDGE)[:_ENOUGH_TO_JUDGE])
    return all(is_amount(line.lstrip().partition(" ")[0]) for line in lines)


def fasttext_table(name: str, text: str, multilabel: bool | None) -> Table:
    """Columns "label" and "text". If a line has several labels, each line's are a JSON list."""
    lines = _filled_lines(name, text)
    found = list(map(_FASTTEXT_LABEL.findall, lines.values()))
    are_lists = max(map(len, found)) > 1 if multilabel is None else multilabel
    rows = []
    for (number, line), labels in zip(lines.items(), found, strict=True):
        if len(labels) != 1 and not are_lists:
            raise InputError(
                f"{name}, line {number}, has {len(labels)} labels, but each example must have "
                f"one. Give each line exactly one {_FASTTEXT_PREFIX}."
            )
        label = json.dumps(labels) if are_lists else labels[0]
        rows.append((label, without_fasttext_labels(line)))
    return _table(name, rows, list(lines))


def first_word_table(name: str, text: str, *, may_shorten: bool) -> tuple[Table, bool]:
    """Columns "label" and "text"; and whether labels such as DESC:manner were cut at the colon."""
    lines = _filled_lines(name, text)
    rows = [_split_first_word(line) for line in lines.values()]
    if coarse := may_shorten and all(map(_TWO_LEVELS.fullmatch, {word for word, _ in rows})):
        rows = [(_coarse_label(word), rest) for word, rest in rows]
    return _table(name, rows, list(lines)), coarse


def require_labels(table: Table, *, numeric: bool) -> None:
    """Labels recur, and words follow them. Of the first words of prose, many occur only once."""
    counts = Counter(table.texts("label"))
    rare = sum(count == 1 for count in counts.values())
    texts = table.sample("text")
    if 2 * sum(not _is_wordless(text) for text in texts) <= len(texts):
        seen = "most of its lines have no words after the first"
    elif not table.is_numeric("label") if numeric else rare > max(2, len(counts) / 3):
        seen = f"its lines start with {len(counts):,} different words, such as "
        seen += listed(list(counts)[:3])
    else:
        return
    raise InputError(
        f"{table.name} seems to have no labels: {seen}. Start each line with its "
        f"{'number' if numeric else 'label'} and a space, or give a table with a header."
    )


def labels_are_words(table: Table, *, numeric: bool) -> bool:
    """Whether the texts themselves hold what could pass for a label."""
    if numeric:
        return any(is_amount(_split_first_word(text)[0]) for text in table.sample("text"))
    labels = set(table.texts("label"))
    return any(not labels.isdisjoint(text.split()) for text in table.sample("text"))


def without_fasttext_labels(line: str) -> str:
    return _FASTTEXT_LABEL.sub("", line).strip()


def without_known_labels(
    lines: LineStream, layout: ExampleLayout, labels: Collection[str]
) -> Iterator[str]:
    """The lines without their labels, if the opening ones are labelled; or else as they are.

    Without `labels`, a label is any number.
    """
    known = set(labels)

    def is_label(word: str) -> bool:
        return word in known or (_coarse_label(word) in known if known else is_amount(word))

    rows = [_split_first_word(line) for line in lines.opening if line.strip()]
    has_texts = 2 * sum(bool(rest) for _, rest in rows) > len(rows)
    if not (has_texts and all(is_label(word) for word, _ in rows)):
        return iter(lines)
    if layout.labels_are_words and len(rows) < _ENOUGH_TO_JUDGE:
        logger.info("Reading each line of %s whole, its first word included.", lines.name)
        return iter(lines)
    logger.info("The lines of %s start with labels, which are left out of their texts.", lines.name)
    split = ((line, *_split_first_word(line)) for line in lines)
    return (rest if is_label(word) else line for line, word, rest in split)


def _table(name: str, rows: list[tuple[str, str]], lines: list[int]) -> Table:
    frame = pd.DataFrame(rows, columns=["label", "text"], dtype=object)
    return Table(name, frame, lines, separator=" ")


def _is_wordless(text: str) -> bool:
    return text.isascii() and bool(_ONLY_NUMBERS.fullmatch(text))


def _coarse_label(label: str) -> str:
    return label.partition(":")[0]


def _split_first_word(line: str) -> tuple[str, str]:
    word, *rest = line.strip().split(maxsplit=1) or [""]
    return word, "".join(rest)


def _filled_lines(name: str, text: str) -> dict[int, str]:
    lines = text.rstrip().split("\n")
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    if blank := len(lines) - len(filled):
        logger.info("Skipping the blank lines of %s: %d.", name, blank)
    return filled
