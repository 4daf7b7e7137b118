"""Sentences and their translations, from one file of pairs or two parallel files."""

import logging
import statistics
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from greycells.errors import InputError
from greycells.readers.corpus import Corpus
from greycells.readers.grids import Grid
from greycells.readers.json_lines import is_json_lines
from greycells.readers.line_stream import LineStream
from greycells.readers.pair_columns import PairColumns, PairLayout
from greycells.readers.quoting import unquoting
from greycells.readers.table_stream import delimited_column, json_column, worksheet_column
from greycells.readers.tables import Table, is_binary_table, read_table

_TABLE_SUFFIXES = (".csv", ".jsonl", ".ndjson")
_TITLE_LINES, _SAMPLE_LINES = 10, 500
_WIDEST = 50  # columns of tab-separated text, among which the sentences are looked for

logger = logging.getLogger("greycells")


class Pairs(NamedTuple):
    sources: list[str]
    targets: list[str]
    layout: PairLayout | None = None  # parallel files have none


def read_pairs(
    path: str | Path,
    target: str | Path | None = None,
    *,
    columns: PairColumns | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Pairs:
    """Two columns of `path`, or its lines and those of `target`."""
    columns = columns or PairColumns()
    if target is not None:
        if columns.text or columns.label:
            raise InputError("Parallel files have no columns. Leave out --text and --label.")
        pairs = _parallel(*(Corpus.from_paths([file], encoding) for file in (path, target)))
    elif _is_table(path, sheet):
        table = read_table(path, encoding=encoding, sheet=sheet, to_table=columns.to_pairs)
        layout = columns.layout(table)
        pairs = Pairs(table.texts(layout.source), table.texts(layout.target), layout)
    else:
        pairs = _tab_separated(Corpus.from_paths([path], encoding), columns)
    if not (any(pairs.sources) and any(pairs.targets)):
        raise InputError(f"Every pair of {path} is blank on one side. Check its columns.")
    if halves := [pair for pair in zip(*pairs[:2], strict=True) if not all(pair) and any(pair)]:
        logger.warning("%s has %d half-blank pair(s), such as %r.", path, len(halves), halves[0])
    return pairs


def read_sources(
    path: str | Path,
    *,
    columns: PairColumns | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Iterator[str]:
    """What to translate: one text for each line, or for each row below a table's header."""
    columns = columns or PairColumns()
    if is_binary_table(Path(path), sheet):
        return worksheet_column(Path(path), sheet, columns.to_table, columns.source)
    lines = LineStream.read(path, encoding)
    if is_json_lines("\n".join(lines.opening)):
        return json_column(lines, columns.source)
    if _is_table(path, sheet):
        return delimited_column(lines, columns.to_table, columns.source)
    filled, unquoted = list(filter(str.strip, lines.opening)), unquoting(lines.opening)
    if not columns.text and 3 * sum("\t" in line.strip() for line in filled) < len(filled):
        return map(unquoted, lines)
    table = columns.to_table(_grid(lines.name, lines.opening, unquoted))
    above = table.header_lines.stop - 1 if table.header_lines else 0
    return _cells(table, columns.source(table), islice(lines, above, None), unquoted)


def _is_table(path: str | Path, sheet: str | None) -> bool:
    has_suffix = str(path).lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES)
    return has_suffix or is_binary_table(Path(path), sheet)


def _parallel(source: Corpus, target: Corpus) -> Pairs:
    """Blank lines at the end count only where the other file has a sentence."""
    sources, targets = ([line.strip() for line in side.lines()] for side in (source, target))
    count = max(max(i for i, line in enumerate(side, 1) if line) for side in (sources, targets))
    if min(len(sources), len(targets)) < count:
        raise InputError(
            f"{source.name} has {len(sources):,} lines but {target.name} has {len(targets):,}. "
            "Parallel files need a sentence and its translation on the same line of each."
        )
    return Pairs(sources[:count], targets[:count])


def _tab_separated(corpus: Corpus, columns: PairColumns) -> Pairs:
    """A line is cut at its tabs and nothing else, since a sentence may open with a quote."""
    name, lines = corpus.name, list(corpus.lines())
    title = _title_lines(name, lines)
    lines[:title] = [""] * title
    if untabbed := [i for i, line in enumerate(lines) if "\t" not in line and line.strip()]:
        raise InputError(
            f"{name}, line {untabbed[0] + 1}, has no tab: {lines[untabbed[0]][:60]!r}. Put a tab "
            "between a sentence and its translation, or give the translations as a second file."
        )
    unquoted = unquoting(lines)
    table = columns.to_pairs(_grid(name, lines, unquoted))
    layout = columns.layout(table)
    rows = list(filter(str.strip, lines[table.header_lines.stop - 1 :]))
    places = {table.places[table.columns.index(c)] for c in (layout.source, layout.target)}
    if places != {0, 1} or not (columns.text or columns.label):
        _refuse_stray_tabs(name, lines, table.header_lines, are_first=places == {0, 1})
    sources, targets = (
        list(_cells(table, column, rows, unquoted)) for column in (layout.source, layout.target)
    )
    return Pairs(sources, targets, layout)


def _refuse_stray_tabs(name: str, lines: list[str], header: range, are_first: bool) -> None:
    """A tab inside a sentence shifts the columns. Those after the sentences may be left off."""
    rows = enumerate(lines[header.stop - 1 :], header.stop)
    widths = {number: line.count("\t") + 1 for number, line in rows if line.strip()}
    usual = max(statistics.multimode(widths.values()))
    most = max(usual, lines[header.start - 1].count("\t") + 1) if header else usual
    for number, width in widths.items():
        line = lines[number - 1]
        if line.rstrip().count("\t") >= most if are_first else width != usual:
            option = " To read only the first two columns, pass --text 1 --label 2." * are_first
            raise InputError(
                f"{name}, line {number}, has {width} columns where most have {usual}: "
                f"{line[:60]!r}. Give every line the same columns, with no tab inside a "
                f"sentence.{option}"
            )


def _grid(name: str, lines: list[str], unquoted: Callable[[str], str]) -> Grid:
    """The first filled lines, by which the columns are judged."""
    filled = islice(((i, line) for i, line in enumerate(lines, 1) if line.strip()), _SAMPLE_LINES)
    rows = ((i, line.split("\t")[:_WIDEST]) for i, line in filled)
    cells = ((i, tuple(unquoted(cell.strip()) for cell in row)) for i, row in rows)
    return Grid.of(name, cells, "\t").padded()


def _cells(
    table: Table, column: str, lines: Iterable[str], unquoted: Callable[[str], str]
) -> Iterator[str]:
    """A column of tab-separated lines, empty where a line stops short of it."""
    place = table.places[table.columns.index(column)]
    rows = (line.split("\t", place + 1) for line in lines)
    return (unquoted(cells[place].strip()) if place < len(cells) else "" for cells in rows)


def _title_lines(name: str, lines: list[str]) -> int:
    """How many lines stand above the first that has a sentence and its translation."""
    is_pair = ["\t" in line.strip() for line in lines[:_TITLE_LINES]]
    start = is_pair.index(True) if any(is_pair) else 0
    if title := next(filter(str.strip, lines[:start]), None):
        logger.warning("Skipping the title of %s, to line %d: %.60r.", name, start, title.strip())
    return start
