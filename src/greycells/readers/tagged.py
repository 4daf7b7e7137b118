"""Sentences with a tag for each word: CoNLL-U, token-per-line files, and raw text to be tagged."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELDS, parse_id_value

from greycells.errors import InputError
from greycells.readers.corpus import Corpus
from greycells.readers.line_stream import LineStream, batches
from greycells.readers.quoting import unquoting
from greycells.readers.word_boundaries import combining_mark

_CONLLU_ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
_BIO_TAG = re.compile(r"O|[BIES]-\S+")
_HEADER = re.compile(
    r'"?(?:word|token)s?"?\t(?:.*\t)?"?(?:(?:\w+_)?(?:tag|label)s?|u?pos|ner)"?\s*', re.IGNORECASE
)
_MOST_SPACED_COLUMNS = 4  # as in CoNLL-2003; longer lines are taken for sentences
_LONGEST_SENTENCE = 50_000  # lines; a longer one is tagged in parts

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Tagged:
    """Sentences as lists of words, and a tag for each word."""

    sentences: list[list[str]]
    tags: list[list[str]]


@dataclass(frozen=True)
class _RawText:
    """One sentence a line. A blank line is a sentence of no words."""

    sentences: list[list[str]]

    def with_tags(self, tags: Sequence[Sequence[str]]) -> str:
        """A line of `word/TAG` for each line read."""
        return "".join(
            " ".join(f"{word}/{tag}" for word, tag in zip(words, row, strict=True)) + "\n"
            for words, row in zip(self.sentences, tags, strict=True)
        )


@dataclass(frozen=True)
class _Columns:
    """One word a line. `rows` lists each sentence's lines, and columns count from 0."""

    lines: list[str]
    cells: list[tuple[str, ...]]  # of each line
    rows: list[list[int]]
    separator: str
    word_column: int
    tag_column: int
    unquoted: Callable[[str], str] = str

    @property
    def sentences(self) -> list[list[str]]:
        return self.column(self.word_column)

    def column(self, index: int) -> list[list[str]]:
        """A column's cells by sentence, empty where a line stops short of it."""
        column = [self.unquoted(cells[index]) if index < len(cells) else "" for cells in self.cells]
        return [[column[i] for i in rows] for rows in self.rows]

    def with_tags(self, tags: Sequence[Sequence[str]]) -> str:
        """The text as it was read, but for the tag column."""
        lines, column = self.lines.copy(), self.tag_column
        for i, tag in zip(chain(*self.rows), chain(*tags), strict=True):
            cells = self.cells[i]
            lines[i] = self.separator.join((*cells[:column], tag, *cells[column + 1 :]))
        return "\n".join(lines) + "\n"


class _Cells(NamedTuple):
    """How the lines of a file are cut."""

    separator: str
    width: int  # of most lines
    unquoted: Callable[[str], str]


Document = _Columns | _RawText


def read_tagged(
    path: str | Path, *, label: str | None = None, encoding: str | None = None
) -> Tagged:
    """CoNLL-U, where `label` is a column's name, or a token a line, where it is its number."""
    corpus = Corpus.from_paths([path], encoding)
    name, lines = corpus.name, list(corpus.lines())
    is_conllu = _is_conllu(name, lines)
    if is_conllu:
        document = _conllu(name, lines, label)
    else:
        document = _token_per_line(name, lines, label, _usual_cells(lines))
    tags = document.column(document.tag_column)
    for rows, sentence_tags in zip(document.rows, tags, strict=True):
        if "" in sentence_tags:
            row = rows[sentence_tags.index("")]
            raise InputError(
                f"{name}, line {row + 1}, has no tag in column {document.tag_column + 1}: "
                f"{lines[row][:60]!r}. Give a word and its tag on each line, and a blank line "
                "after each sentence."
            )
    if {tag for sentence_tags in tags for tag in sentence_tags} <= {"_"}:
        raise InputError(
            f"{name} has no tags in column {document.tag_column + 1}. "
            "Give a tagged file, or name another column with --label."
        )
    column = document.tag_column
    logger.info("Tags are column %s.", DEFAULT_FIELDS[column].upper() if is_conllu else column + 1)
    return Tagged(document.sentences, tags)


def read_untagged(
    path: str | Path, *, label: str | None = None, encoding: str | None = None
) -> Iterator[Document]:
    """Text to tag, a part at a time. Each has `sentences`, and its own layout in `with_tags`."""
    lines = LineStream.read(path, encoding)
    name, opening = lines.name, lines.opening
    if _is_conllu(name, opening):
        return (_conllu(name, part, label, above) for above, part in _whole_sentences(lines))
    if _is_token_per_line(opening):
        logger.info("Reading %s as one word a line.", name)
        usual, parts = _usual_cells(opening), _whole_sentences(lines)
        return (_token_per_line(name, part, label, usual, above) for above, part in parts)
    logger.info("Reading %s as one sentence a line.", name)
    return (_RawText(list(map(words_in, part))) for part in batches(lines))


def words_in(sentence: str) -> list[str]:
    """Raw text as the words to tag."""
    return _word_pattern(sentence.isascii()).findall(sentence)


@cache
def _word_pattern(is_ascii: bool) -> re.Pattern[str]:
    """A combining mark, such as a Hindi vowel sign, stays with the character before it."""
    marks = "" if is_ascii else f"{combining_mark()}*"
    letters = r"\w+" if is_ascii else rf"(?:\w+{marks})+"
    inner = r"[-'’.@]|(?<=\d)[,:](?=\d)"
    return re.compile(
        rf"https?://\S*[\w/]|[@#]?{letters}(?:(?:{inner}){letters})*|\.{{2,}}|\S{marks}"
    )


def _whole_sentences(lines: LineStream) -> Iterator[tuple[int, list[str]]]:
    """The lines in parts that end between sentences, each with the number of lines above it."""
    above, held = 0, []
    for batch in batches(lines):
        held += batch
        breaks = (i for i in range(len(held), 0, -1) if not _holds_token(held[i - 1]))
        if end := next(breaks, len(held) if len(held) >= _LONGEST_SENTENCE else 0):
            yield above, held[:end]
            above, held = above + end, held[end:]
    if held:
        yield above, held


def _is_conllu(name: str, lines: list[str]) -> bool:
    first = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    return name.lower().endswith((".conllu", ".conllu.gz")) or bool(_CONLLU_ROW.fullmatch(first))


def _is_token_per_line(lines: list[str]) -> bool:
    """Tabs or lone words settle it. Spaced columns differ from short sentences by their tags."""
    filled = [line for line in lines if _holds_token(line)]
    if 2 * sum("\t" in line.strip() for line in filled) > len(filled):
        return True
    rows = [line.split() for line in filled]
    widths = {len(row) for row in rows}
    if len(widths) != 1 or len(rows) == 1:
        return False
    if widths == {1} or all(_BIO_TAG.fullmatch(row[-1]) for row in rows):
        return True
    capitals = all(row[-1] == row[-1].upper() for row in rows)
    letters = any(row[-1].isalpha() for row in rows)
    return max(widths) <= _MOST_SPACED_COLUMNS and capitals and letters


def _conllu(name: str, lines: list[str], label: str | None, above: int = 0) -> _Columns:
    fields = DEFAULT_FIELDS[2:]
    field = (label or "upos").lower()
    if field not in fields:
        raise InputError(
            f"{name} is CoNLL-U, which has no tag column {label!r}. "
            f"Give --label one of {', '.join(fields)}."
        )
    cells = _split(lines, "\t")
    rows = [
        words
        for block in _blocks(cells)
        if (words := [i for i in block if _is_word(name, above + i, lines[i], cells[i])])
    ]
    word_column, tag_column = DEFAULT_FIELDS.index("form"), DEFAULT_FIELDS.index(field)
    return _Columns(lines, cells, rows, "\t", word_column, tag_column)


def _is_word(name: str, row: int, line: str, cells: tuple[str, ...]) -> bool:
    """False for a comment, a multiword range such as 3-4, and an empty node such as 8.1."""
    if line.startswith("#"):
        return False
    try:
        identifier = parse_id_value(cells[0])
    except (ParseException, ValueError):  # the latter for thousands of digits
        identifier = None
    if identifier is None or len(cells) != len(DEFAULT_FIELDS) or not cells[1]:
        raise InputError(
            f"{name}, line {row + 1}, is not CoNLL-U: {line[:60]!r}. "
            "Give each word its number and nine more columns, with tabs between them."
        )
    return isinstance(identifier, int)


def _usual_cells(lines: list[str]) -> _Cells:
    filled = list(filter(_holds_token, lines))
    separator = "\t" if any("\t" in line.strip() for line in filled) else " "
    counts = Counter(map(len, _split(filled, separator)))
    width = max(counts, key=counts.__getitem__, default=1)
    return _Cells(separator, width, unquoting(filled))


def _token_per_line(
    name: str, lines: list[str], label: str | None, usual: _Cells, above: int = 0
) -> _Columns:
    separator, width, unquoted = usual
    has_header = not above and _HEADER.fullmatch(lines[0])
    if has_header:
        logger.info("Line 1 of %s is a header.", name)
    split = _split(lines, separator)
    rows = _blocks([(), *split[1:]] if has_header else split)
    for number, (line, cells) in enumerate(zip(lines, split, strict=True), above + 1):
        if not cells:
            continue
        if line.lstrip(" ").startswith("\t"):
            raise InputError(f"{name}, line {number}, has no word in column 1. Mend that line.")
        if len(cells) != width:
            raise InputError(
                f"{name}, line {number}, has {len(cells)} column(s) where most have {width}: "
                f"{line[:60]!r}. Give a word and its tag on each line, and a blank line "
                "after each sentence."
            )
    if width == 1:
        return _Columns(lines, split, rows, "\t", 0, 1, unquoted)
    label = str(width) if label is None else label
    if not (label.isdecimal() and 2 <= float(label) <= width):
        raise InputError(
            f"{name} has no tag column {label!r}. Give --label a number from 2 to {width}."
        )
    return _Columns(lines, split, rows, separator, 0, int(label) - 1, unquoted)


def _blocks(cells: list[tuple[str, ...]]) -> list[list[int]]:
    """The indices of the lines between one sentence break and the next."""
    runs = groupby(range(len(cells)), key=list(map(bool, cells)).__getitem__)
    return [list(run) for is_sentence, run in runs if is_sentence]


def _holds_token(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("-DOCSTART-")


def _split(lines: list[str], separator: str) -> list[tuple[str, ...]]:
    """Each line's cells; none for a break between sentences."""

    def cells(line: str) -> tuple[str, ...]:
        parts = line.rstrip().split(separator)
        if separator == " ":
            return tuple(filter(None, parts))
        return tuple([part.strip(" ") for part in parts] if " " in line else parts)

    return [cells(line) if _holds_token(line) else () for line in lines]
