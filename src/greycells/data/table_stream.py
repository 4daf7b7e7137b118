"""One column of a table of any length. The opening rows say where it is."""

from collections.abc import Callable, Iterator
from itertools import chain, dropwhile, islice, repeat
from pathlib import Path

from greycells.data.grids import Grid, Row, delimited_rows
from greycells.data.line_stream import LineStream, batches
from greycells.data.tables import Table, json_cells, refuse_ragged
from greycells.data.workbooks import worksheet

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
    rows = delimited_rows(lines.name, batches(lines), separator)
    opening = Grid.of(lines.name, _opening(rows))
    table = to_table(opening)
    first = next(row for row in opening if row[0] == table.first_line)
    checked = (refuse_ragged(lines.name, first, row) for row in rows)
    yield from _column(table, choose(table), chain(opening, checked))


def worksheet_column(
    path: Path, sheet: str | None, to_table: ToTable, choose: Choose
) -> Iterator[str]:
    with worksheet(path, sheet) as (name, rows):
        opening = Grid.of(name, _opening(rows)).padded()
        table = to_table(opening)
        yield from _column(table, choose(table), chain(opening, rows))


def _opening(rows: Iterator[Row]) -> list[Row]:
    """Enough to hold a header and rows below it, however long they are."""
    below_blanks = dropwhile(lambda row: not any(row[1]), rows)
    top = list(islice(below_blanks, 20))
    return top + next(batches(rows, lambda row: sum(map(len, row[1]))), [])


def _column(table: Table, column: str, rows: Iterator[Row]) -> Iterator[str]:
    """The column of the opening's table, and then of the rows below that."""
    assert table.lines
    yield from table.texts(column)
    place, empty = table.places[table.columns.index(column)], 0
    for line, cells in rows:
        if line <= table.lines[-1]:
            continue
        if not any(cells):
            empty += len(table.columns) == 1  # as in a whole table, it counts unless at the end
            continue
        yield from repeat("", empty)
        yield "".join(cells[place : place + 1])
        empty = 0
