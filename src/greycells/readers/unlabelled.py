"""The inputs that a classifier or regressor is to predict for: one for each line or row."""

import logging
import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from greycells.errors import InputError
from greycells.readers import labelled_lines
from greycells.readers.arff import arff_table, is_arff
from greycells.readers.corpus import documents
from greycells.readers.example_columns import TEXT_NAMES, Columns
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.grids import (
    NO_SEPARATOR,
    is_delimited,
    is_named_as_table,
    read_text,
)
from greycells.readers.json_lines import is_json_lines
from greycells.readers.large_logs import large_log
from greycells.readers.line_stream import LineStream
from greycells.readers.logs import Log
from greycells.readers.table_sequences import sequences_in
from greycells.readers.table_stream import delimited_column, json_column, worksheet_column
from greycells.readers.tables import Table, is_binary_table, read_table, text_table
from greycells.readers.ts_files import is_ts, ts_cases

_TITLE_LINES = 10

logger = logging.getLogger("greycells")


def read_inputs(
    path: str | Path,
    *,
    layout: ExampleLayout,
    text: str | None = None,
    labels: Collection[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
) -> Iterator[Any]:
    """Texts or sequences, as they are read. `layout` and `labels` are the training file's.

    Without `labels`, they were numbers.
    """
    path, columns = Path(path), Columns(text=text, trained=layout)
    if is_binary_table(path, sheet):
        if layout.inputs:
            return _sequences(read_table(path, sheet=sheet, to_table=columns.to_table), columns)
        return worksheet_column(path, sheet, columns.to_table, columns.text_column)
    if path.is_dir():
        return (document for _, document in documents(path, encoding))
    lines = LineStream.read(path, encoding)
    name, opening = lines.name, "\n".join(lines.opening)
    if is_ts(opening):
        return (case.sequence for case in ts_cases(name, lines))
    if layout.format == "ts":
        raise InputError(f"The model reads numeric sequences, but {name} is no .ts file. Give one.")
    if layout.inputs or is_arff(opening):
        table = _whole_table(name, "\n".join(lines), columns)
        if layout.inputs:
            return _sequences(table, columns)
        return iter(table.texts(columns.text_column(table)))
    if is_json_lines(opening):
        return json_column(lines, columns.text_column)
    if labelled_lines.is_fasttext(opening):
        return map(labelled_lines.without_fasttext_labels, lines)
    column = text or layout.text
    names = (column, *TEXT_NAMES) if is_named_as_table(path) else (column,)
    if any(_is_name(lines.opening[0], name) for name in names):
        return delimited_column(lines, Table.from_grid, columns.text_column, NO_SEPARATOR)
    if text is not None or _is_table_of_inputs(path, opening, column):
        return delimited_column(lines, columns.to_table, columns.text_column)
    if is_named_as_table(path):
        logger.info("Found no header in %s, so every line is a text, the first too.", name)
    if layout.format == "lines":
        return labelled_lines.without_known_labels(lines, layout, labels)
    return iter(lines)


def read_log(path: Path, layout: ExampleLayout, encoding: str | None, sheet: str | None) -> Log:
    """A log with the columns of the training file, which need have no labels."""
    if not layout.inputs:
        raise InputError("The model names no columns to read from a log. Train it again.")
    columns = Columns(trained=layout)
    if is_binary_table(path, sheet):
        table = read_table(path, sheet=sheet, to_table=columns.to_table)
    else:
        names = layout.series or layout.times or layout.inputs[:1]
        large = large_log(path, names, encoding)
        table = large or _whole_table(*read_text(path, encoding), columns)
    return Log.of(table.with_decimal(layout.decimal_marks), columns.sequence_layout(table))


def _whole_table(name: str, content: str, columns: Columns) -> Table:
    if is_arff(content):
        return arff_table(name, content)
    return text_table(name, content, columns.to_table)


def _sequences(table: Table, columns: Columns) -> Iterator[Any]:
    assert columns.trained
    layout = columns.sequence_layout(table)
    for above, below in pairwise(table.lines if table.places and table.lines else ()):
        if below > above + 1 and not layout.is_log:
            raise InputError(
                f"{table.name}, line {above + 1}, is empty, so the answers below it would not "
                "line up with their rows. Remove it."
            )
    return iter(sequences_in(table.with_decimal(columns.trained.decimal_marks), layout))


def _is_table_of_inputs(path: Path, content: str, column: str | None) -> bool:
    """Sentences have commas too, so it takes tabs, the file's name or the column's to tell."""
    opening = content.split("\n", _TITLE_LINES)[:_TITLE_LINES]
    if not is_delimited(content):
        return _names_column(opening if is_named_as_table(path) else opening[:1], column)
    if is_named_as_table(path) or "\t" in opening[0] or _names_column(opening, column):
        return True
    has_usual_name = any(_names_column(opening[:1], name) for name in TEXT_NAMES)
    return has_usual_name and ", " not in opening[0]


def _names_column(lines: list[str], column: str | None) -> bool:
    cells = [cell for line in lines for cell in re.split(r"[,;\t|]", line)]
    return any(_is_name(cell, column) for cell in cells)


def _is_name(cell: str, column: str | None) -> bool:
    """Whether a cell names the column. A numbered column has no name in the file."""
    if column is None or column.isdigit():
        return False
    return cell.strip(' "').casefold() == column.casefold()
