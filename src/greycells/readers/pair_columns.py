"""Recognise a table of sentence pairs: whether it has a header, and which columns are sentences."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from greycells.errors import InputError
from greycells.readers.grids import Grid
from greycells.readers.names import listed
from greycells.readers.tables import Table
from greycells.storage.structs import Size, Struct

_LANGUAGE = re.compile(
    "arabic|bengali|chinese|czech|danish|dutch|english|finnish|french|german|greek|hebrew|hindi|"
    "hungarian|indonesian|italian|japanese|korean|norwegian|persian|polish|portuguese|romanian|"
    "russian|spanish|swahili|swedish|tamil|thai|turkish|ukrainian|urdu|vietnamese"
)
_HEADING = re.compile(
    rf"{_LANGUAGE.pattern}|"
    "ar|bn|cs|da|de|el|en|es|fa|fi|fr|he|hi|hu|id|it|ja|ko|nl|no|pl|pt|ro|ru|sv|sw|ta|th|tr|uk|"
    "ur|vi|zh|ara|cmn|deu|eng|fra|hin|ita|jpn|kor|por|rus|spa|zho|cn|us|br|"
    "(source|src|target|tgt|trg|input|output|original|translation|translated|reference|index|"
    "text|sentence|word|phrase|prompt|completion|question|answer|response)s?"
)
_ORDINARY_WORDS = ("he", "hi", "it", "no", "us")  # alone, they are no language's code
_NAME = re.compile(r"[A-Za-z][\w.-]*(?<!\.)")
_SHORT_PHRASE = re.compile(r"(?!\d+$)(\S+ ){0,2}\S*(?<![.!?…。！？])")
_CODE = re.compile(r"[\W\d_]+|(?=\D*\d)[!-~]+")  # such as 101, a17-3, or a date and time
_TITLE_LINES, _SAMPLE_ROWS, _FEWEST_TO_REPEAT = 10, 200, 4

logger = logging.getLogger("greycells")


class PairLayout(Struct, frozen=True):
    """Where the training file had its sentences: columns by name, or else by number."""

    source: str
    target: str
    width: Size
    source_is_code: bool  # as where numbers or dates are to be spelled out


@dataclass(frozen=True)
class PairColumns:
    """Finds the columns: those that the user names, or those of training, or by their cells."""

    text: str | None = None
    label: str | None = None
    trained: PairLayout | None = None

    def to_table(self, grid: Grid) -> Table:
        """Without a title that has several cells, if a blank line and a header follow it."""
        if (
            (below := _below_lone_row(grid))
            and self.has_header(below)
            and not self.has_header(grid)
        ):
            logger.info("Skipping the title of %s, above line %d.", grid.name, below.lines[0])
            grid = below
        return Table.from_grid(grid, header=self.has_header(grid))

    def to_pairs(self, grid: Grid) -> Table:
        """As `to_table`, but a first row that may be a title or a pair is refused."""
        table = self.to_table(grid)
        if not table.header_lines and _below_lone_row(grid):
            raise InputError(
                f"{table.place(0)}, may be a title or a pair, since it alone has a blank line "
                "below it. If it is a title, remove it. If it is a pair, remove the blank line."
            )
        return table

    def has_header(self, grid: Grid) -> bool:
        """A first row is a pair like any other, unless something shows that it is a header."""
        rows = [row for row in grid.rows[:_SAMPLE_ROWS] if any(row)]
        counts = [sum(map(bool, row)) for row in rows]
        if sum(counts) < 2:
            return False
        top = next((i for i, n in enumerate(counts[:_TITLE_LINES]) if n >= min(2, max(counts))), 0)
        first, below = rows[top], rows[top + 1 :]
        pairs = [
            (cell, [row[i] for row in below if any(row[i : i + 1])]) for i, cell in enumerate(first)
        ]
        cells = [cell.casefold() for cell, column in pairs if cell and column.count(cell) < 2]
        trained = (self.trained.source, self.trained.target) if self.trained else ()
        names = {n.casefold() for n in (self.text, self.label, *trained) if n and not n.isdecimal()}
        if names.intersection(cells) or _are_headings(cells, counts[top]):
            return True
        is_worded = all(map(_SHORT_PHRASE.fullmatch, first))
        if (
            len(pairs) > 2
            and is_worded
            and any(_heads_numbers(cell, column) for cell, column in pairs)
        ):
            return True
        return len(below) > 1 and all(_heads_sentences(cell, column) for cell, column in pairs)

    def source(self, table: Table) -> str:
        """The column to translate."""
        source = self._named(table)[0]
        if source is None:
            columns = _without_index(table)
            may_be_code = self.trained.source_is_code if self.trained else len(columns) == 2
            source = (columns if may_be_code else _sentence_columns(table) or columns)[0]
        logger.info("Translating from column %r.", source)
        return source

    def layout(self, table: Table) -> PairLayout:
        """The columns of the sources and of the targets."""
        source, target = self._named(table)
        needed = [source, target].count(None)
        free = [column for column in _without_index(table) if column not in (source, target)]
        if len(free) > needed:
            free = [column for column in _sentence_columns(table) if column in free]
        if len(free) < needed or (source and source == target):
            seen = listed([f"{c}: {table.sample(c)[0][:20]}" for c in table.columns])
            raise InputError(
                f"{table.name} does not have two columns of sentences. Its first row has {seen}. "
                "Name the sources with --text and the translations with --label, or give the "
                "translations as a second file."
            )
        source, target = source or free.pop(0), target or free.pop(0)
        logger.info("Translating from column %r to column %r.", source, target)
        return PairLayout(source, target, len(table.columns), _is_code(table.sample(source)))

    def _named(self, table: Table) -> tuple[str | None, str | None]:
        """A number of training's counts only in a table of the same shape."""
        source = target = None
        if (trained := self.trained) and not (self.text or self.label):
            is_alike = trained.width == len(table.columns) and trained.source in table.columns
            if not trained.source.isdecimal() or (
                is_alike and _is_code(table.sample(trained.source)) == trained.source_is_code
            ):
                source = next(iter(table.matching(trained.source)), None)
                target = next(iter(table.matching(trained.target)), None)
        return _find(table, self.text, "text") or source, _find(
            table, self.label, "label"
        ) or target


def _below_lone_row(grid: Grid) -> Grid | None:
    """The other rows, if the first has several cells and the table's only blank line below it."""
    rows = [(line, cells) for line, cells in grid if any(cells)]
    if len(rows) < 3 or sum(map(bool, rows[0][1])) < 2 or "\n" in "".join(rows[0][1]):
        return None
    first, second, last = rows[0][0], rows[1][0], rows[-1][0]
    is_apart = second > first + 1 and last - second == len(rows) - 2
    return Grid.of(grid.name, rows[1:], grid.separator) if is_apart else None


def _find(table: Table, wanted: str | None, option: str) -> str | None:
    """By name, or by number whether or not there is a header."""
    numbered = {str(i): column for i, column in enumerate(table.columns, 1)}
    if not wanted or wanted in table.columns:
        return wanted
    return numbered.get(wanted) or table.find(wanted, option)


def _are_headings(cells: list[str], width: int) -> bool:
    """Whether a row names a language; or has two usual headings, such as `en` and `target_text`."""
    if width == 1 and any(cell in _ORDINARY_WORDS for cell in cells):
        return False
    words = (re.split(r"[ _/-]+", cell.rstrip("0123456789")) for cell in set(cells))
    headings = sum(all(map(_HEADING.fullmatch, filter(None, own))) and any(own) for own in words)
    return headings >= (1 if width == 1 else 2) or any(map(_LANGUAGE.fullmatch, cells))


def _heads_numbers(cell: str, column: list[str]) -> bool:
    """A name above ids, or the blank that pandas writes above its index."""
    return bool(column) and not any(map(str.isdigit, cell)) and all(map(str.isdecimal, column))


def _heads_sentences(cell: str, column: list[str]) -> bool:
    """A name in lower case, such as `old_text`, above cells of which none is like it."""

    def is_name(text: str) -> bool:
        return bool(_NAME.fullmatch(text)) and (text.islower() or "_" in text)

    is_alike = any(is_name(text) or (text.islower() and text.count(" ") < 2) for text in column)
    return is_name(cell) and not is_alike


def _without_index(table: Table) -> list[str]:
    ids = [c for c in table.matching("id", "index") if _is_code(table.sample(c))]
    return [column for column in table.columns if column not in ids] or table.columns


def _sentence_columns(table: Table) -> list[str]:
    return [column for column in table.columns if not _is_code(table.sample(column))]


def _is_code(sample: Sequence[str]) -> bool:
    """Whether cells are mostly ids, numbers or dates; or a few labels, such as a language's."""
    cells = [cell for cell in sample if cell]
    distinct = set(cells)
    is_labels = len(distinct) <= 1 + len(cells) // 20 and all(map(_NAME.fullmatch, distinct))
    if len(cells) >= _FEWEST_TO_REPEAT and (is_labels or len(distinct) == 1):
        return True
    return 2 * sum(bool(_CODE.fullmatch(cell)) for cell in cells) >= len(cells)
