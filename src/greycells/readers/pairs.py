"""Sentences and their translations, from one file of pairs or two parallel files."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from greycells.errors import InputError
from greycells.readers.corpus import Corpus
from greycells.readers.grids import Grid
from greycells.readers.line_stream import LineStream
from greycells.readers.quoting import unquoting
from greycells.readers.table_stream import delimited_column, json_column, worksheet_column
from greycells.readers.tables import Table, is_json_lines, read_table
from greycells.readers.workbooks import WORKBOOK_SUFFIXES, is_workbook

Pairs = tuple[list[str], list[str]]

_TABLE_SUFFIXES = (".csv", ".jsonl", ".ndjson", *WORKBOOK_SUFFIXES)
_TITLE_LINES = 10
_SENTENCE_END = re.compile(r"[.!?…。！？؟।]$")

logger = logging.getLogger("greycells")


def read_pairs(
    path: str | Path,
    target: str | Path | None = None,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Pairs:
    """Sources and targets: the first two columns of `path`, or its lines and those of `target`."""
    if target is not None:
        pairs = _parallel(*(Corpus.from_paths([file], encoding) for file in (path, target)))
    elif _is_table(path, sheet):
        pairs = _first_columns(read_table(path, encoding=encoding, sheet=sheet, to_table=_to_table))
    else:
        pairs = _tab_separated(Corpus.from_paths([path], encoding))
    if halves := [pair for pair in zip(*pairs, strict=True) if not all(pair)]:
        logger.warning("%s has %d half-blank pair(s), such as %r.", path, len(halves), halves[0])
    return pairs


def read_sources(
    path: str | Path, *, encoding: str | None = None, sheet: str | None = None
) -> Iterator[str]:
    """What to translate: a table's first column, or each line up to any tab."""
    if is_workbook(Path(path), sheet):
        return worksheet_column(Path(path), sheet, _to_table, _source_column)
    lines = LineStream.read(path, encoding)
    if not _is_table(path, sheet):
        unquoted = unquoting(lines.opening)
        return (unquoted(line.partition("\t")[0]) for line in lines)
    if is_json_lines("\n".join(lines.opening)):
        return json_column(lines, _source_column)
    return delimited_column(lines, _to_table, _source_column)


def _to_table(grid: Grid) -> Table:
    """A first row that ends as sentences do is a pair, and no header."""
    rows = [list(filter(None, row)) for row in grid.rows[:_TITLE_LINES] if any(row)] or [[]]
    is_title = len(rows[0]) < max(map(len, rows))
    is_pair = all(map(_SENTENCE_END.search, rows[0][:2]))
    return Table.from_grid(grid, header=is_title or not is_pair)


def _sentence_columns(table: Table) -> list[str]:
    """Without a first column that numbers the rows, as pandas and databases write one."""
    first, *others = table.columns
    is_index = first in table.matching("id", "index") or (first == "1" and len(others) > 1)
    return others if others and is_index and table.is_numeric(first) else table.columns


def _source_column(table: Table) -> str:
    source = _sentence_columns(table)[0]
    logger.info("Translating from column %r.", source)
    return source


def _is_table(path: str | Path, sheet: str | None) -> bool:
    return sheet is not None or str(path).lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES)


def _parallel(source: Corpus, target: Corpus) -> Pairs:
    sources, targets = _sentences(source), _sentences(target)
    if len(sources) != len(targets):
        raise InputError(
            f"{source.name} has {len(sources):,} lines but {target.name} has {len(targets):,}. "
            "Parallel files need a sentence and its translation on the same line of each."
        )
    return sources, targets


def _sentences(corpus: Corpus) -> list[str]:
    """Every line up to the last that is not blank."""
    lines = [line.strip() for line in corpus.lines()]
    while not lines[-1]:
        lines.pop()
    return lines


def _first_columns(table: Table) -> Pairs:
    columns = _sentence_columns(table)
    if len(columns) < 2:
        raise InputError(
            f"{table.name} has only one column of sentences. Put the translations in the next, "
            "or give them as a second file."
        )
    source, target = columns[:2]
    logger.info("Translating from column %r to column %r.", source, target)
    return table.texts(source), table.texts(target)


def _tab_separated(corpus: Corpus) -> Pairs:
    """A line is cut at its tabs and nothing else, since a sentence may open with a quote."""
    sources, targets = [], []
    lines = list(corpus.lines())
    title = _title_lines(corpus.name, lines)
    unquoted = unquoting(lines[title:])
    for number, line in enumerate(lines[title:], start=title + 1):
        if not line.strip():
            continue
        if "\t" not in line:
            raise InputError(
                f"{corpus.name}, line {number}, has no tab: {line[:60]!r}. Put a tab between a "
                "sentence and its translation, or give the translations as a second file."
            )
        source, target, *_ = line.split("\t")
        sources.append(unquoted(source.strip()))
        targets.append(unquoted(target.strip()))
    return sources, targets


def _title_lines(name: str, lines: list[str]) -> int:
    """How many lines stand above the first that has a sentence and its translation."""
    is_pair = ["\t" in line.strip() for line in lines[:_TITLE_LINES]]
    start = is_pair.index(True) if any(is_pair) else 0
    if title := next(filter(str.strip, lines[:start]), None):
        logger.warning("Skipping the title of %s, to line %d: %.60r.", name, start, title.strip())
    elif len(lines) > start + 2 and not lines[start + 1].strip() and all(is_pair[start + 2 :]):
        logger.warning("%s, line %d, looks like a title. If so, remove it.", name, start + 1)
    return start
