"""Sentences and their translations, from one file of pairs or two parallel files."""

import logging
from collections.abc import Iterator
from pathlib import Path

from greycells.data.corpus import Corpus
from greycells.data.line_stream import LineStream
from greycells.data.table_stream import delimited_column, json_column, worksheet_column
from greycells.data.tables import Table, is_json_lines, read_table
from greycells.data.workbooks import WORKBOOK_SUFFIXES, is_workbook
from greycells.errors import InputError

Pairs = tuple[list[str], list[str]]

_TABLE_SUFFIXES = (".csv", ".csv.gz", *WORKBOOK_SUFFIXES)
_TITLE_LINES = 10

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
        pairs = _first_columns(read_table(path, encoding=encoding, sheet=sheet))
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
        return worksheet_column(Path(path), sheet, Table.from_grid, _source_column)
    lines = LineStream.read(path, encoding)
    if not _is_table(path, sheet):
        return (line.partition("\t")[0] for line in lines)
    if is_json_lines("\n".join(lines.opening)):
        return json_column(lines, _source_column)
    return delimited_column(lines, Table.from_grid, _source_column)


def _source_column(table: Table) -> str:
    logger.info("Translating from column %r.", table.columns[0])
    return table.columns[0]


def _is_table(path: str | Path, sheet: str | None) -> bool:
    return sheet is not None or str(path).lower().endswith(_TABLE_SUFFIXES)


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
    if len(table.columns) < 2:
        raise InputError(
            f"{table.name} has only one column. Put the translations in a second column, "
            "or give them as a second file."
        )
    source, target = table.columns[:2]
    logger.info("Translating from column %r to column %r.", source, target)
    return table.texts(source), table.texts(target)


def _tab_separated(corpus: Corpus) -> Pairs:
    """Quotation marks belong to the sentences, so a line is cut at its tabs and nothing else."""
    sources, targets = [], []
    lines = list(corpus.lines())
    title = _title_lines(corpus.name, lines)
    for number, line in enumerate(lines[title:], start=title + 1):
        if not line.strip():
            continue
        if "\t" not in line:
            raise InputError(
                f"{corpus.name}, line {number}, has no tab: {line[:60]!r}. Put a tab between a "
                "sentence and its translation, or give the translations as a second file."
            )
        source, target, *_ = line.split("\t")
        sources.append(source.strip())
        targets.append(target.strip())
    return sources, targets


def _title_lines(name: str, lines: list[str]) -> int:
    """How many lines stand above the pairs.

    Those before an early blank line do, if one of them has no translation or if the pairs below
    are never parted so. A first line does if it has a tab and nothing after it.
    """
    filled = [number for number, line in enumerate(lines) if line.strip()]
    top = [
        number for place, number in enumerate(filled[:_TITLE_LINES]) if number == filled[0] + place
    ]
    below = filled[len(top) :]
    is_parted = bool(below) and below[0] > top[-1] + 1
    is_unbroken = len(below) >= _TITLE_LINES and below[-1] - below[0] < len(below)
    if not (is_parted and (is_unbroken or any("\t" not in lines[i].strip() for i in top))):
        first = lines[filled[0]]
        top = top[: len(filled) > 1 and "\t" in first and "\t" not in first.rstrip()]
    if not top:
        return 0
    logger.warning("Skipping the title of %s, to line %d: %.60r.", name, top[-1] + 1, lines[top[0]])
    return top[-1] + 1
