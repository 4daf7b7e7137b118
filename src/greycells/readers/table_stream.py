"""A table of any length, in pieces or as one column. The opening rows say how it is laid out.

Every row down to the last filled one is kept, so that answers line up with the rows of the file.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path

import pandas as pd

from greycells.readers.frames import is_parquet
from greycells.readers.grids import Grid, Row, delimited_rows, refuse_ragged
from greycells.readers.json_lines import json_cells
from greycells.readers.line_stream import LineStream, batches
from greycells.readers.numerals import DecimalMark
from greycells.readers.tables import Table, ToTable, read_table
from greycells.readers.workbooks import worksheet

Choose = Callable[[Table], str]

logger = logging.getLogger("greycells")


def json_column(lines: LineStream, choose: Choose) -> Iterator[str]:
    table = Table.from_json_lines(lines.name, "\n".join(lines.opening))
    column = choose(table)
    rows = (
        (i, (json_cells(f"{lines.name}, line {i}", line).get(column, ""), line))
        if line.strip()
        else (i, ("",))
        for i, line in dropwhile(lambda entry: not entry[1].strip(), enumerate(lines, 1))
    )
    yield from _cells(table, column, 0, _without_empty_end(rows))


def delimited_column(
    lines: LineStream, to_table: ToTable, choose: Choose, separator: str | None = None
) -> Iterator[str]:
    table, rows = _delimited(lines, to_table, separator)
    column = choose(table)
    yield from _cells(table, column, table.columns.index(column), rows)


def delimited_pieces(lines: LineStream) -> Iterator[Table]:
    """Each piece is read in the notation that those before it settled, or else as plain."""
    table, rows = _delimited(lines, Table.from_grid)
    marks: dict[str, DecimalMark] = dict.fromkeys(table.columns, "plain")
    for batch in batches(rows, lambda row: len(row[1])):
        numbers, cells = zip(*batch, strict=True)
        frame = pd.DataFrame(cells, columns=table.columns, dtype=object)
        yield (piece := replace(table, frame=frame, lines=numbers, decimal=marks))
        marks = marks | piece.decimal_marks


def worksheet_column(
    path: Path, sheet: str | None, to_table: ToTable, choose: Choose
) -> Iterator[str]:
    """Of a workbook; or of a Parquet file, which is read whole."""
    if is_parquet(path):
        table = read_table(path, sheet=sheet)
        yield from table.texts(choose(table))
        return
    with worksheet(path, sheet) as (name, rows):
        opening = _opening(name, rows).padded()
        column = choose(table := to_table(opening))
        below = _below_header(table, chain(opening, rows))
        yield from _cells(table, column, table.columns.index(column), below)


def _delimited(
    lines: LineStream, to_table: ToTable, separator: str | None = None
) -> tuple[Table, Iterator[Row]]:
    """The opening's table, and every row below its header."""
    separator, rows = delimited_rows(lines.name, batches(lines), separator)
    opening = _opening(lines.name, rows, separator)
    table = to_table(opening)
    first = next(row for row in opening if row[0] == table.header_lines.start)
    checked = (refuse_ragged(lines.name, first, row) for row in rows)
    return table, _below_header(table, chain(opening, checked))


def _opening(name: str, rows: Iterator[Row], separator: str | None = None) -> Grid:
    """Enough to hold a header and rows below it, however long they are."""
    below_blanks = dropwhile(lambda row: not any(row[1]), rows)
    top = list(islice(below_blanks, 20))
    top += next(batches(rows, lambda row: sum(map(len, row[1]))), [])
    return replace(Grid.of(name, top, separator), is_whole=False)


def _below_header(table: Table, rows: Iterable[Row]) -> Iterator[Row]:
    """With a cell for each of the table's columns."""
    below = dropwhile(lambda row: row[0] < table.header_lines.stop, rows)
    for line, cells in _without_empty_end(below):
        yield line, tuple(cells[place] if place < len(cells) else "" for place in table.places)


def _without_empty_end(rows: Iterable[Row]) -> Iterator[Row]:
    empty = 0
    for line, cells in rows:
        if not any(cells):
            empty += 1
            continue
        if empty:
            yield from ((above, ("",)) for above in range(line - empty, line))
        yield line, cells
        empty = 0


def _cells(table: Table, column: str, index: int, rows: Iterable[Row]) -> Iterator[str]:
    is_noted = False
    for line, cells in rows:
        if not (cells[index] or is_noted):
            logger.warning(
                "%s, line %d, has nothing in column %s. Such rows get an answer too.",
                *(table.name, line, column),
            )
            is_noted = True
        yield cells[index]
