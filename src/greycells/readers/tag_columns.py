"""Recognise a file with a word on each line: its separator, its header and its columns' roles."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from conllu.parser import DEFAULT_FIELDS

from greycells.errors import InputError
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.quoting import split_quoted, unquoted, unquoting
from greycells.storage.structs import Size, Struct

Cells = tuple[str, ...]

_CONLLU_ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
_WORD_HEADING = re.compile(r"(word|token|form|char|character)s?", re.IGNORECASE)
_TAG_HEADING = re.compile(r"(\w+[_ ])?(tag|label)s?|[ux]?pos|ner|entity", re.IGNORECASE)
_SENTENCE_HEADING = re.compile(r"sent(ence)?[_ ]?(#|id|idx|no|number)?", re.IGNORECASE)
_SPAN_TAG = re.compile(r"O|[BIMELSU]-\S+")
_TITLE_LINES, _SAMPLE_LINES = 10, 500
_MOST_SPACED_COLUMNS = 4  # as in CoNLL-2003; longer lines need the model's own tags in them

logger = logging.getLogger("greycells")


class TagLayout(Struct, frozen=True):
    """Where the training file had its tags."""

    label: str | None = None  # the column's name if it had one, or else its number
    width: Size | None = None  # how many columns there were
    word_heading: str | None = None
    log: ExampleLayout | None = None  # in place of all these, if it had a row for each step


@dataclass(frozen=True)
class Columns:
    """How a file's lines are cut, and what each column is for. Columns count from 0."""

    separator: str
    width: int
    unquoted: Callable[[str], str] = str
    headings: Cells = ()
    first_row: int = 0  # the lines above it are a title and a header
    is_conllu: bool = False
    word: int = 0
    tag: int = 1  # `width`, if the tags are to be added
    sentence: int | None = None  # a column that numbers the sentences

    @classmethod
    def of(cls, name: str, lines: Sequence[str], layout: TagLayout) -> Columns:
        """All but the tags' column, from a file's opening lines."""
        first = next((line for line in lines if line.strip() and not line.startswith("#")), "")
        if name.lower().endswith((".conllu", ".conllu.gz")) or _CONLLU_ROW.fullmatch(first):
            fields = tuple(field.upper() for field in DEFAULT_FIELDS)
            return cls("\t", len(fields), headings=fields, is_conllu=True, word=1)
        filled = list(filter(holds_token, lines))
        separator = _separator(filled)
        columns = cls(separator, 1, unquoting(filled) if separator in "\t " else unquoted)
        widths = Counter(len(cells) for cells in columns.split(filled[:_SAMPLE_LINES]) if cells)
        columns = replace(columns, width=max(widths, key=widths.__getitem__, default=1))
        return columns._below_header(lines, layout)._with_word_column(lines, layout)

    def split(self, lines: Sequence[str]) -> list[Cells]:
        """Each line's cells, with their quotes; none for a break between sentences."""
        separator = self.separator

        def cells(line: str) -> Cells:
            if separator == "\t":
                parts = line.rstrip().split("\t")
            elif separator == " ":
                return tuple(filter(None, line.rstrip().split(" ")))
            else:
                parts = split_quoted(line.rstrip(separator + " \t"), separator)
            if '""' in line and not any(map(self.unquoted, parts)):
                return ()
            return tuple([part.strip(" ") for part in parts] if " " in line else parts)

        return [cells(line) if holds_token(line) else () for line in lines]

    def sample(self, lines: Sequence[str]) -> list[Cells]:
        """Each column's texts, from the opening lines that have the usual width."""
        rows = [
            row
            for row in self.split(lines[self.first_row : _SAMPLE_LINES])
            if len(row) == self.width
        ]
        return [tuple(map(self.unquoted, column)) for column in zip(*rows, strict=True)]

    def with_label(self, name: str, label: str) -> Columns:
        """With the tags in the column that has this name or number."""
        if (tag := self._find(label)) == self.word:
            raise InputError(
                f"Column {label} of {name} is read as the words, so it cannot be the tags too. "
                "Put the heading `word` above the words. If the file is a log of measurements, "
                "name its series with --series, or its channels with --input."
            )
        if tag is None:
            choices = [self.name_of(i) for i in range(self.width) if i != self.word]
            raise InputError(
                f"{name} has no column of tags called {label!r}. "
                + (
                    f"Give --label one of {', '.join(choices)}."
                    if choices
                    else "It has only words."
                )
            )
        return replace(self, tag=tag)

    def with_tags_found(
        self, lines: Sequence[str], layout: TagLayout, known: Collection[str]
    ) -> Columns:
        """The tags are where training had them, or where `known` ones are, or in the last column.

        A file of another width than training's, in which none are found, gets a new column.
        """
        label, is_like_training = layout.label or "", layout.width in (None, self.width)
        usual = self._find(label) if is_like_training or not label.isdecimal() else None
        usual = None if usual == self.word else usual
        if self.is_conllu:
            return replace(self, tag=usual or self.headings.index("UPOS"))
        holding = [i for i in self._holding(lines, known.__contains__) if i != self.word]
        if usual is not None and (usual in holding or not holding):
            return replace(self, tag=usual)
        others = [i for i in range(self.width) if i != self.word and is_like_training]
        headed = [i for i in others if _TAG_HEADING.fullmatch(self.name_of(i))]
        unheaded = [i for i in others if i > self.word or not self.headings]
        return replace(self, tag=(holding or headed or unheaded or [self.width])[-1])

    def is_evident(self, lines: Sequence[str], known: Collection[str]) -> bool:
        """Whether lines with several cells are columns, and not sentences of as many words."""
        if self.headings or self.separator == "\t":
            return True
        columns, filled = self.sample(lines), sum(map(holds_token, lines[:_SAMPLE_LINES]))
        if not columns or 2 * len(columns[0]) <= filled:
            return False
        marks = {tag for tag in known if any(map(str.isalnum, tag))} | {"_"}
        if any(self._holding(lines, lambda cell: cell in marks or _SPAN_TAG.fullmatch(cell))):
            return True
        # Parts of speech are capitals, beside words that are not.
        words, *_, last = map(" ".join, columns)
        is_regular = 1 < len(columns[0]) == filled and self.width <= _MOST_SPACED_COLUMNS
        return is_regular and last.isupper() and not words.isupper()

    def name_of(self, column: int) -> str:
        return "".join(self.headings[column : column + 1]) or str(column + 1)

    def layout(self) -> TagLayout:
        heading = self.headings[self.word] if self.first_row else None
        return TagLayout(self.name_of(self.tag), self.width, heading)

    def state(self, name: str) -> None:
        roles = {"Words": self.word, "Tags": self.tag, "Sentence numbers": self.sentence}
        said = [
            f"{role} are column {self.name_of(column)}{', which is new' * (column == self.width)}."
            for role, column in roles.items()
            if column is not None
        ]
        header = [f"Line {self.first_row} of {name} is a header."] * bool(self.first_row)
        logger.info(" ".join(header + said))

    def _find(self, label: str) -> int | None:
        """The column that has this heading, or else this number."""
        key, names = label.strip().casefold(), [heading.casefold() for heading in self.headings]
        numbers = [str(i) for i in range(1, self.width + 1)]
        return next((own.index(key) for own in (names, numbers) if key and key in own), None)

    def _holding(self, lines: Sequence[str], is_tag: Callable[[str], object]) -> list[int]:
        """The columns in which most cells pass the test."""
        columns = enumerate(self.sample(lines))
        return [i for i, cells in columns if 2 * sum(bool(is_tag(c)) for c in cells) > len(cells)]

    def _below_header(self, lines: Sequence[str], layout: TagLayout) -> Columns:
        """A header names the words and the tags, or is the one row without a span's tag."""
        for number, cells in enumerate(self.split(lines[:-1][:_TITLE_LINES]), 1):
            row = tuple(map(self.unquoted, cells))
            below = replace(self, width=len(row), headings=row, first_row=number)
            if len(row) >= self.width and below._has_usual_headings(layout):
                return below
            if len(row) == self.width:
                columns = zip(row, below.sample(lines), strict=False)
                return below if any(_heads_spans(*column) for column in columns) else self
        return self

    def _has_usual_headings(self, layout: TagLayout) -> bool:
        if self.width == 1:
            return self.headings[0] == layout.word_heading
        label = None if (layout.label or "").isdecimal() else self._find(layout.label or "")
        words = [bool(_WORD_HEADING.fullmatch(heading)) for heading in self.headings]
        tags = [bool(_TAG_HEADING.fullmatch(h)) or i == label for i, h in enumerate(self.headings)]
        if self.separator == " ":  # or any sentence that mentions words and tags would do
            return any(tags) and sum(words) + sum(tags) >= self.width - (label is not None)
        return label is not None or (any(words) and any(tags))

    def _with_word_column(self, lines: Sequence[str], layout: TagLayout) -> Columns:
        """The words are under their heading, or else in the first column of no numbers or spans."""

        def headed(pattern: re.Pattern[str]) -> int | None:
            return next((i for i, h in enumerate(self.headings) if pattern.fullmatch(h)), None)

        if (word := headed(_WORD_HEADING)) is not None:
            return replace(self, word=word, sentence=headed(_SENTENCE_HEADING))
        columns = self.sample(lines)
        tags_lead = layout.label == "1" and layout.width in (None, self.width)
        if len(columns) > 1 and (tags_lead or (self.width == 2 and _are_span_tags(columns[0]))):
            return replace(self, word=1)
        are_numbers = [all(map(str.isdecimal, cells)) for cells in columns[:-1]]
        word = are_numbers.index(False) if False in are_numbers else 0
        return replace(self, word=word)


def _separator(lines: Sequence[str]) -> str:
    """A tab, if most lines have one; or else what cuts most lines evenly, and soonest."""

    def merit(separator: str) -> tuple[int, int]:
        rows = [
            line.split() if separator == " " else split_quoted(line, separator) for line in sample
        ]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0), -sum(len(row[0]) for row in rows)

    if 2 * sum("\t" in line for line in lines) > len(lines):
        return "\t"
    sample = lines[:_SAMPLE_LINES]
    best = max(" ,;|", key=merit)
    return best if 2 * sum(best in line.strip() for line in sample) > len(sample) else "\t"


def _heads_spans(cell: str, below: Cells) -> bool:
    return cell.isalpha() and len(cell) > 1 and _are_span_tags(below)


def _are_span_tags(cells: Cells) -> bool:
    return bool(set(cells) - {"O"}) and all(map(_SPAN_TAG.fullmatch, cells))


def holds_token(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("-DOCSTART-")
