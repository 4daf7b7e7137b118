"""Sentences with a tag for each word: CoNLL-U, a word on each line, and raw text to be tagged."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path

from conllu.exceptions import ParseException
from conllu.parser import parse_id_value

from greycells.errors import InputError
from greycells.readers.corpus import Corpus
from greycells.readers.json_lines import is_json_lines
from greycells.readers.line_stream import LineStream, batches
from greycells.readers.quoting import quoted
from greycells.readers.splitting import Segmentation
from greycells.readers.tag_columns import Cells, Columns, TagLayout, holds_token

_LONGEST_SENTENCE = 50_000  # lines; a longer one is tagged in parts
_ENOUGH_TO_JUDGE = 100  # words
_SLASHED = re.compile(r"\S+/[^\s/]+")
_ADVICE = "Give a word and its tag on each line, and a blank line after each sentence."

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Tagged:
    """Sentences as lists of words, a tag for each word, and where the file had the tags."""

    sentences: list[list[str]]
    tags: list[list[str]]
    layout: TagLayout = field(default=TagLayout(), compare=False)


@dataclass(frozen=True)
class RawText:
    """One sentence a line. A blank line is a sentence of no words."""

    sentences: list[list[str]]

    def with_tags(self, tags: Sequence[Sequence[str]]) -> str:
        """A line of `word/TAG` for each line read."""
        return "".join(
            " ".join(f"{word}/{tag}" for word, tag in zip(words, row, strict=True)) + "\n"
            for words, row in zip(self.sentences, tags, strict=True)
        )


@dataclass(frozen=True)
class WordLines:
    """One word a line: a file, or the part of one that has `above` lines before it."""

    name: str
    columns: Columns
    above: int
    lines: list[str]
    cells: list[Cells]  # of each line
    rows: list[list[int]]  # each sentence's lines

    @property
    def sentences(self) -> list[list[str]]:
        return self.column(self.columns.word, "word")

    def column(self, index: int, role: str) -> list[list[str]]:
        """A column's texts by sentence. None may be empty."""
        text, cells = self.columns.unquoted, self.cells
        column = [text(row[index]) if index < len(row) else "" for row in cells]
        sentences = [[column[i] for i in rows] for rows in self.rows]
        for rows, texts in zip(self.rows, sentences, strict=True):
            if "" in texts:
                fault = f"has no {role} in column {self.columns.name_of(index)}"
                raise self.error(rows[texts.index("")], fault)
        return sentences

    def with_tags(self, tags: Sequence[Sequence[str]]) -> str:
        """The text as it was read, but for the tags' column."""
        lines, column, separator = self.lines.copy(), self.columns.tag, self.columns.separator
        written = {tag: quoted(tag, separator) for tag in set(chain(*tags))}
        for i, tag in zip(chain(*self.rows), chain(*tags), strict=True):
            if len(cells := self.cells[i]) < column:
                cells += ("",) * (column - len(cells))
            lines[i] = separator.join((*cells[:column], written[tag], *cells[column + 1 :]))
        if column == self.columns.width and self.above < self.columns.first_row:
            lines[self.columns.first_row - 1] += f"{separator}tag"
        return "\n".join(lines) + "\n"

    def error(self, row: int, fault: str, advice: str = _ADVICE) -> InputError:
        line = f"{self.name}, line {self.above + row + 1}"
        return InputError(f"{line}, {fault}: {self.lines[row][:60]!r}. {advice}")


def read_tagged(
    path: str | Path,
    *,
    label: str | None = None,
    layout: TagLayout | None = None,
    known: Collection[str] = (),
    encoding: str | None = None,
) -> Tagged:
    """`label` is the tags' column. Without it, training's `layout` and `known` tags find that."""
    corpus = Corpus.from_paths([path], encoding)
    name, lines, layout = corpus.name, list(corpus.lines()), layout or TagLayout()
    opening = next(batches(lines))
    _refuse_other_layouts(name, opening)
    columns = Columns.of(name, opening, TagLayout(label) if label else layout)
    if label:
        columns = columns.with_label(name, label)
    else:
        columns = columns.with_tags_found(opening, layout, set(known))
    document = _word_lines(name, columns, lines)
    sentences, tags = document.sentences, document.column(columns.tag, "tag")
    names, words = set(chain(*tags)), sum(map(len, tags))
    if names <= {"_"}:
        fault = "has no tags"
    elif not (label or known) and 2 * len(names) > words >= _ENOUGH_TO_JUDGE:
        fault = f"has {len(names):,} different values for {words:,} words, too many for tags,"
    else:
        columns.state(name)
        return Tagged(sentences, tags, columns.layout())
    raise InputError(
        f"{name} {fault} in column {columns.name_of(columns.tag)}. "
        "Give a tagged file, or name the column of tags with --label."
    )


def read_untagged(
    path: str | Path,
    *,
    layout: TagLayout | None = None,
    known: Collection[str] = (),
    segmentation: Segmentation | None = None,
    encoding: str | None = None,
) -> Iterator[WordLines | RawText]:
    """Text to tag, a part at a time. Each has `sentences`, and its own layout in `with_tags`."""
    lines = LineStream.read(path, encoding)
    name, opening = lines.name, lines.opening
    layout, split = layout or TagLayout(), segmentation or Segmentation()
    columns = Columns.of(name, opening, layout)
    if columns.is_evident(opening, known) if columns.width > 1 else _are_words(opening, split):
        columns = columns.with_tags_found(opening, layout, set(known))
        columns.state(name)
        return _whole_sentences(lines, columns)
    split.refuse_unsegmented(name, opening)
    logger.info("Reading %s as one sentence a line.", name)
    return (RawText(list(map(split, part))) for part in batches(lines))


def _refuse_other_layouts(name: str, opening: list[str]) -> None:
    """Lines that each hold a sentence could be cut into columns too, which would mean nothing."""
    lines = list(filter(holds_token, opening[:_ENOUGH_TO_JUDGE]))
    words = " ".join(lines).split()
    if lines and is_json_lines(lines[0]):
        seen = "is JSON"
    elif words and all(map(_SLASHED.fullmatch, words)):
        seen = "has its tags after slashes, as in word/TAG"
    else:
        return
    raise InputError(f"{name} {seen}, which a tagger does not read. {_ADVICE}")


def _are_words(lines: list[str], split: Segmentation) -> bool:
    """Whether each line is one token, and not a sentence with few spaces or none."""
    filled = list(filter(holds_token, lines))
    if len(filled) < 2 or any(len(line.split()) > 1 for line in filled):
        return False
    return 2 * sum(len(split(line)) == 1 for line in filled) > len(filled)


def _whole_sentences(lines: LineStream, columns: Columns) -> Iterator[WordLines]:
    """A batch's last sentence may go on in the next, so it is held back."""
    above, held = 0, []
    for batch in batches(lines):
        held += batch
        part = _word_lines(lines.name, columns, held, above)
        if len(held) < _LONGEST_SENTENCE and part.rows:
            end = part.rows[-1][0]
            part = replace(part, lines=held[:end], rows=part.rows[:-1])
        if part.rows or len(part.lines) == len(held):
            yield part
            above, held = above + len(part.lines), held[len(part.lines) :]
    if held:
        yield _word_lines(lines.name, columns, held, above)


def _word_lines(name: str, columns: Columns, lines: list[str], above: int = 0) -> WordLines:
    cells = columns.split(lines)
    heading = max(columns.first_row - above, 0)
    cells[:heading] = [()] * heading
    document = WordLines(name, columns, above, lines, cells, [])
    runs = groupby(range(len(cells)), key=list(map(bool, cells)).__getitem__)
    blocks = [list(run) for is_sentence, run in runs if is_sentence]
    if columns.is_conllu:
        words = ([i for i in block if _is_conllu_word(document, i)] for block in blocks)
        return replace(document, rows=list(filter(None, words)))
    # Under a header, a row's last cells may be empty, as the tags of a file to be tagged are.
    fewest = 1 if columns.headings else columns.width
    widths = list(map(len, cells))
    if odd := [width for width in set(widths) if width and not fewest <= width <= columns.width]:
        row = min(map(widths.index, odd))
        raise document.error(row, f"has {widths[row]} column(s) where most have {columns.width}")
    if columns.sentence is not None:
        blocks = [rows for block in blocks for rows in _by_number(block, cells, columns.sentence)]
    return replace(document, rows=blocks)


def _by_number(block: list[int], cells: list[Cells], column: int) -> list[list[int]]:
    """A sentence's number is on each of its rows, or only on the first."""
    sentences: list[list[int]] = []
    current = ""
    for i in block:
        number = "".join(cells[i][column : column + 1]).strip('"') or current
        if not sentences or number != current:
            sentences.append([])
        sentences[-1].append(i)
        current = number
    return sentences


def _is_conllu_word(document: WordLines, row: int) -> bool:
    """False for a comment, a multiword range such as 3-4, and an empty node such as 8.1."""
    cells = document.cells[row]
    if cells[0].startswith("#"):
        return False
    if (identifier := _conllu_id(cells[0])) is None or len(cells) != document.columns.width:
        advice = "Give each word its number and nine more columns, with tabs between them."
        raise document.error(row, "is not CoNLL-U", advice)
    return isinstance(identifier, int)


@lru_cache(maxsize=1024)  # every sentence has the same few
def _conllu_id(cell: str) -> object:
    try:
        return parse_id_value(cell)
    except (ParseException, ValueError):  # the latter for thousands of digits
        return None
