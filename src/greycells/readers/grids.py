"""The cells of delimited text, before any row is taken for a header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

from greycells.errors import InputError
from greycells.readers.corpus import MAX_LINE, Corpus
from greycells.readers.numerals import is_number

Row = tuple[int, tuple[str, ...]]  # the line on which it starts, and its cells

MAX_EMPTY_CELLS, MAX_EMPTY_SHARE = 20_000_000, 0.99  # a table may pass one of these, but not both
SEPARATORS = [",", ";", "\t", "|"]
NO_SEPARATOR = "\x1f"
_SAMPLE_LINES = 50
_SAMPLE_CHARACTERS = 1 << 16
_TABLE_SHARE = 0.8
_SAMPLE_LINE_LENGTH = 2000
_DECLARED_SEPARATOR = re.compile(r'"?sep=([^"])"?[,;\t]*', re.IGNORECASE)
_SEPARATOR_OR_QUOTE = re.compile(f'[{"".join(SEPARATORS)}"]')
_TERMINATED = re.compile(r".*, *-?[\d.]+(?:[eE][-+]?\d+)?;")
_STRAY_QUOTE = re.compile(r'(?:^|\t) *"(?!(?:[^"]|"")*+"(?:\t|$))')


@dataclass(frozen=True)
class Grid:
    """Rows of cells without their padding, and the line on which each row starts."""

    name: str
    rows: list[tuple[str, ...]]
    lines: list[int]
    separator: str | None = None
    is_whole: bool = True  # or else the opening of a stream

    @classmethod
    def of(cls, name: str, rows: Iterable[Row], separator: str | None = None) -> Self:
        grid = cls(name, [], [], separator)
        for line, cells in rows:
            grid.rows.append(cells)
            grid.lines.append(line)
        return grid

    def __iter__(self) -> Iterator[Row]:
        return zip(self.lines, self.rows, strict=True)

    def padded(self) -> Self:
        """With every row as long as the longest."""
        width = max(map(len, self.rows), default=0)
        check_cells(self.name, width * len(self.rows), sum(map(len, self.rows)))
        return replace(self, rows=[row + ("",) * (width - len(row)) for row in self.rows])


def check_cells(name: str, cells: int, filled: int) -> None:
    """One cell far to the right makes a small file a huge table."""
    if cells - filled > max(MAX_EMPTY_CELLS, MAX_EMPTY_SHARE * cells):
        raise InputError(
            f"{name} has more than {MAX_EMPTY_CELLS:,} empty cells and little else. "
            "Delete what lies far to the right of the table or far below it, or keys that few "
            "records have."
        )


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """A file's name for messages, and all its text."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give one of the files in it.")
    corpus = Corpus.from_paths([path], encoding)
    return corpus.name, "".join(corpus.chunks())


def delimited_grid(name: str, text: str, separator: str | None = None) -> Grid:
    """The cells of text with commas, semicolons, tabs or bars between them, or of one column."""
    lines = text.removesuffix("\n").split("\n")
    separator, rows = delimited_rows(name, iter([lines]), separator)
    return Grid.of(name, rows, separator)


def delimited_rows(
    name: str, blocks: Iterator[list[str]], separator: str | None = None
) -> tuple[str, Iterator[Row]]:
    """The separator, which the first block of lines settles, and the rows of all the blocks."""
    block = next(blocks)
    if declared := _DECLARED_SEPARATOR.fullmatch(block[0]):
        separator, block = declared[1], ["", *block[1:]]
    separator = separator or _separator(block)
    below = [line for line in block[1:_SAMPLE_LINES] if line]
    if separator == "," and below and all(map(_TERMINATED.fullmatch, below)):  # as loggers end rows
        blocks = ([line.removesuffix(";") for line in lines] for lines in chain([block], blocks))
        block = next(blocks)
    return separator, _block_rows(name, block, blocks, separator)


def refuse_ragged(name: str, first: Row, row: Row) -> Row:
    """A row must reach the first row's last filled cell, and have nothing beyond its end."""
    (first_line, header), (line, cells) = first, row
    if len(cells) != len(header) and any(cells):
        shorter = min(len(cells), len(header))
        if any(header[shorter:] + cells[shorter:]):
            raise InputError(
                f"{name}, line {line}: expected {len(header)} cells, as on line {first_line}, but "
                f"found {len(cells)}. Give every row a cell for each column, and put quotes "
                "around a cell that holds the separator."
            )
    return row


def is_named_as_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def is_delimited(content: str) -> bool:
    """Whether some separator cuts nearly all the opening lines into the same several cells."""
    lines = [line for line in content[:_SAMPLE_CHARACTERS].split("\n") if line.strip()]
    if sum("\t" in line for line in lines) >= _TABLE_SHARE * len(lines):
        return True
    for separator in SEPARATORS:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator)))
        if any(width > 1 and n >= _TABLE_SHARE * widths.total() for width, n in widths.items()):
            return True
    return False


def is_spaced(opening: list[str]) -> bool:
    """Whether lines are columns with spaces between them, most of which hold numbers."""
    rows = [line.split() for line in opening[:_SAMPLE_LINES] if line.strip()]
    if not rows or any(mark in line for line in opening[:_SAMPLE_LINES] for mark in SEPARATORS):
        return False
    cells = [cell for row in rows[1:] or rows for cell in row[:_SAMPLE_LINES]]
    numbers = sum(is_number(cell) or cell.lower() == "nan" for cell in cells)
    is_even = len(set(map(len, rows))) == 1 or numbers == len(cells)
    return is_even and min(map(len, rows)) > 1 and 3 * numbers >= 2 * len(cells)


def _block_rows(
    name: str, block: list[str], blocks: Iterator[list[str]], separator: str
) -> Iterator[Row]:
    above = 0
    # Tab-separated text is often written unquoted, and then a quote may open any cell. Until one
    # is left open, it is not known which way this was written, and each line is a row either way.
    may_be_unquoted = separator in ("\t", NO_SEPARATOR)
    while may_be_unquoted and block and not _has_stray_quote(block):
        yield from _rows(name, block, above, separator, quoted=True)
        block, above = next(blocks, []), above + len(block)
    if may_be_unquoted:
        block = block + next(blocks, [])
        may_be_unquoted = len({line.count("\t") for line in block if line.strip()}) == 1
    yield from _rows(
        name,
        chain(block, chain.from_iterable(blocks)),
        above,
        separator,
        quoted=not may_be_unquoted,
    )


def _rows(
    name: str, lines: Iterable[str], above: int, separator: str, quoted: bool
) -> Iterator[Row]:
    # The default limit of 128 KB a cell is less than a long document.
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    start = above + 1
    try:
        reader = csv.reader(
            (line + "\n" for line in lines),
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        for row in reader:
            yield start, tuple(map(str.strip, row))
            start = above + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{name}, line {start}: a cell opens with a quote but does not end with one. "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from None


def _separator(opening: list[str]) -> str:
    lines = [line[:_SAMPLE_LINE_LENGTH] for line in opening[:_SAMPLE_LINES] if line.strip()]
    if _is_column_of_numbers(lines):
        return NO_SEPARATOR
    if is_spaced(opening):
        return " "
    marks, *others = {"".join(_SEPARATOR_OR_QUOTE.findall(line)) for line in lines}
    if not others and len(set(marks)) == 1 and marks[0] != '"':
        return marks[0]  # every line has as many of one separator, and there is nothing else
    import clevercsv  # which takes a quarter of a second

    sample = "\n".join(lines).replace("\0", "")  # the detector refuses NUL
    dialect = clevercsv.Detector().detect(sample, delimiters=SEPARATORS)
    return str(dialect.delimiter) if dialect and dialect.delimiter else NO_SEPARATOR


def _is_column_of_numbers(lines: list[str]) -> bool:
    """Under a header of one name, the comma in 1,5 is a decimal comma."""
    one_name = not any(separator in line for line in lines[:1] for separator in SEPARATORS)
    return one_name and all(is_number(line.strip()) for line in lines[1:])


def _has_stray_quote(lines: list[str]) -> bool:
    return any('"' in line and _STRAY_QUOTE.search(line) for line in lines)
