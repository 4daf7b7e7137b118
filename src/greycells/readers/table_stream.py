"""A table of any length, in pieces or as one column. The opening rows say how it is laid out."""

from collections.abc import Callable, Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path

import pandas as pd

from greycells.readers.grids import Grid, Row, delimited_rows
from greycells.readers.line_stream import LineStream, batches
from greycells.readers.tables import Table, json_cells, refuse_ragged
from greycells.readers.workbooks import worksheet

Choose = Callable[[Table], str]
ToTable = Callable[[Grid], Table]


def json_column(lines: LineStream, choose: Choose) -> Iterator[str]:
    table = Table.from_json_lines(lines.name, "\n".join(lines.opening))
    yield from table.texts(column := choose(table))
    for number, line in islice(enumerate(lines, 1), len(lines.opening), None):
        if line.strip():
            yield json_cells(f"{lines.name}, line {number}", line).get(column, "")


def delimited_column(
    lines: LineStream, to_table: ToTable, choose: Choose, separator: str | None = None
) -> Iterator[str]:
    table, rows = _delimited(lines, to_table, separator)
    yield from _column(table, choose(table), rows)


def delimited_pieces(lines: LineStream) -> Iterator[Table]:
    table, rows = _delimited(lines, Table.from_grid)
    yield table
    for batch in batches(_below(table, rows), lambda row: len(row[1])):
        numbers, cells = zip(*batch, strict=True)
        yield Table(table.name, pd.DataFrame(cells, columns=table.columns), numbers)


def worksheet_column(
    path: Path, sheet: str | None, to_table: ToTable, choose: Choose
) -> Iterator[str]:
    with worksheet(path, sheet) as (name, rows):
        opening = Grid.of(name, _opening(rows)).padded()
        table = to_table(opening)
        yield from _column(table, choose(table), chain(opening, rows))


def _delimited(
    lines: LineStream, to_table: ToTable, separator: str | None = None
) -> tuple[Table, Iterator[Row]]:
    """The opening's table, and every row."""
    rows = delimited_rows(lines.name, batches(lines), separator)
    opening = Grid.of(lines.name, _opening(rows))
    table = to_table(opening)
    first = next(row for row in opening if row[0] == table.first_line)
    return table, chain(opening, (refuse_ragged(lines.name, first, row) for row in rows))


def _opening(rows: Iterator[Row]) -> list[Row]:
    """Enough to hold a header and rows below it, however long they are."""
    below_blanks = dropwhile(lambda row: not any(row[1]), rows)
    top = list(islice(below_blanks, 20))
    return top + next(batches(rows, lambda row: sum(map(len, row[1]))), [])


def _column(table: Table, column: str, rows: Iterator[Row]) -> Iterator[str]:
    yield from table.texts(column)
    place = table.columns.index(column)
    yield from (cells[place] for _, cells in _below(table, rows))


def _below(table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """The rows after those of the opening's table, with a cell for each of its columns."""
    assert table.lines
    empty = 0
    for line, cells in rows:
        if line <= table.lines[-1]:
            continue
        if not any(cells):
            empty += len(table.columns) == 1  # as in a whole table, it counts unless at the end
            continue
        yield from ((above, ("",)) for above in range(line - empty, line))
        yield line, tuple(cells[place] if place < len(cells) else "" for place in table.places)
        empty = 0
