"""Named columns from CSV, TSV, JSON Lines, a workbook or a DataFrame, and CSV to give back."""

import csv
import io
import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from greycells.errors import InputError
from greycells.readers.grids import Grid, Row, delimited_grid, read_text
from greycells.readers.numerals import (
    is_amount,
    is_number,
    parse_numbers,
    present_rows,
    without_markers,
)
from greycells.readers.workbooks import is_workbook, worksheet_grid

_SAMPLE_ROWS = 1000
_STARTS_WITH_DIGIT = re.compile(r"[-+−]?[.,]?\d")
# An array, or objects below a stray line, also count: they are refused, not read as something else.
_JSON_OPENING = re.compile(r'\s*+(?:\[\s*|.*\n)?\{\s*"')

logger = logging.getLogger("greycells")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns with distinct names. `lines` has each row's line, if the table is from a file.

    If it is from a grid, `places` has each column's place in a row, and `first_line` is the line
    of the header, or else of the first row.
    """

    name: str
    frame: pd.DataFrame
    lines: Sequence[int] | None = None
    places: Sequence[int] = ()
    first_line: int = 0

    @classmethod
    def from_frame(cls, frame: "pd.DataFrame | pd.Series[Any]") -> Self:
        """A user's columns with their types. An index of dates, or with a name, is one of them."""
        if isinstance(frame, pd.Series):
            frame = frame.to_frame("value" if frame.name is None else frame.name)
        if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and not frame.index.name:
            frame = frame.rename_axis("date")
        new_levels = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(level=new_levels).reset_index(drop=True)
        names = _distinct("the DataFrame", [str(column) for column in frame.columns])
        return cls("the DataFrame", frame.set_axis(names, axis="columns"))

    @classmethod
    def from_grid(cls, grid: Grid, *, header: bool = True) -> Self:
        """The rows below any title. Columns that no header names are called 1, 2 and so on."""
        cells = _filled_cells(grid)
        if header:
            cells = _below_title(grid, cells)
        first, *others = [(grid.lines[row], grid.rows[row]) for row in cells.index.tolist()]
        for row in others:
            refuse_ragged(grid.name, first, row)
        names = cells.iloc[0].tolist()
        if header and not _is_data(names):
            cells = cells.iloc[1:]
        else:
            names = [""] * len(names)
        if cells.empty:
            raise InputError(f"{grid.name} has a header but no rows. Give a file with data.")
        used = [
            bool(name) or any(cells[i].to_numpy()) for i, name in zip(cells, names, strict=True)
        ]
        names = [name for name, is_used in zip(names, used, strict=True) if is_used]
        if not any(names):
            logger.info("%s has no header, so its columns are numbered from 1.", grid.name)
        if not names[0] and "1" in names:
            names[0] = "index"
        names = _distinct(grid.name, [name or str(i) for i, name in enumerate(names, 1)])
        frame = cells.loc[:, used].set_axis(names, axis="columns").reset_index(drop=True)
        lines = [grid.lines[row] for row in cells.index.tolist()]
        if frame.iloc[-1].iloc[0].casefold() in ("total", "totals", "grand total", "sum"):
            logger.warning(
                "%s, line %d, looks like a total. If so, remove it.", grid.name, lines[-1]
            )
        return cls(grid.name, frame, lines, list(map(int, cells.columns[used])), first[0])

    @classmethod
    def from_json_lines(cls, name: str, text: str) -> Self:
        """One object a line, with a column for every key."""
        lines = {i: line for i, line in enumerate(text.split("\n"), 1) if line.strip()}
        records = [json_cells(f"{name}, line {i}", line) for i, line in lines.items()]
        return cls(name, pd.DataFrame(records).fillna(""), list(lines))

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def __len__(self) -> int:
        return len(self.frame)

    def place(self, row: int, column: str) -> str:
        """Where a cell is, for messages. Rows count from 0."""
        position = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.name}, {position}, column {column}"

    def matching(self, *wanted: str) -> list[str]:
        """The columns that have one of these names, whatever its case and padding."""
        keys = {name.strip().casefold() for name in wanted}
        return [column for column in self.columns if column.strip().casefold() in keys]

    def find(self, wanted: str, option: str) -> str:
        """The real name of the column that the user asked for with `option`."""
        matches = [wanted] if wanted in self.columns else self.matching(wanted)
        if len(matches) != 1:
            raise InputError(
                f"{self.name} has no column called {wanted!r}. "
                f"Give {option} one of these: {', '.join(self.columns)}."
            )
        return matches[0]

    def texts(self, column: str) -> list[str]:
        """A column's cells as text, empty where a DataFrame has no value."""
        return self.frame[column].astype("str").fillna("").tolist()

    def numbers(self, column: str, missing: Sequence[str] = ()) -> NDArray[np.float64]:
        """A column's numbers, with NaN for the usual words for "missing" and the given ones."""
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            values = without_markers(self.frame[column].to_numpy(float, na_value=np.nan), missing)
        else:
            cells = list(map(str.strip, self.texts(column)))
            values = parse_numbers(cells, lambda row: self.place(row, column), missing)
        if np.isinf(values).any():
            place = self.place(int(np.isinf(values).argmax()), column)
            raise InputError(f"{place}: infinity is not a finite number. Correct that cell.")
        return values

    def is_numeric(self, column: str, missing: Sequence[str] = ()) -> bool:
        """Whether most cells that are not missing are numbers: a typo must not hide a column."""
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            return True
        cells = self.texts(column)
        rows = present_rows(cells, missing)
        sample = rows[:: len(rows) // _SAMPLE_ROWS + 1]
        return 2 * sum(is_amount(cells[row].strip()) for row in sample) > len(sample)


def read_table(
    path: str | Path,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    to_table: Callable[[Grid], Table] = Table.from_grid,
) -> Table:
    """The table in a file, or on standard input for "-". Its cells are strings."""
    path = Path(path)
    if is_workbook(path, sheet):
        return to_table(worksheet_grid(path, sheet))
    name, text = read_text(path, encoding)
    if is_json_lines(text):
        return Table.from_json_lines(name, text)
    return to_table(delimited_grid(name, text))


def is_json_lines(text: str) -> bool:
    return bool(_JSON_OPENING.match(text))


def spreadsheet_safe(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would run it as a formula."""
    runs = text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text)
    return "'" + text if runs else text


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Comma-separated values that are safe to open in a spreadsheet."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return output.getvalue()


def _filled_cells(grid: Grid) -> pd.DataFrame:
    """The grid without empty columns and rows, indexed by positions in it.

    An empty row within a single column stays: it is a missing value or an empty text.
    """
    cells = pd.DataFrame(grid.padded().rows, dtype=object)
    filled = cells.to_numpy() != ""
    rows, columns = np.flatnonzero(filled.any(axis=1)), np.flatnonzero(filled.any(axis=0))
    if not len(rows):
        raise InputError(f"There is nothing to read: every cell of {grid.name} is empty.")
    within = np.arange(rows[0], rows[-1] + 1)
    if len(columns) == 1:
        return cells.iloc[within, columns]
    if empty := len(within) - len(rows):
        logger.info("Skipping the empty rows of %s: %d.", grid.name, empty)
    return cells.iloc[rows, columns]


def _below_title(grid: Grid, cells: pd.DataFrame) -> pd.DataFrame:
    """Without the opening rows that fill at most half as many cells as most rows do."""
    filled = cells.iloc[:_SAMPLE_ROWS].to_numpy() != ""
    counts = filled.sum(axis=1)
    # A header with only its last cell filled stands above an index column, as pandas writes it.
    is_title = (2 * counts <= np.median(counts)) & ~filled[:, -1]
    start = int(is_title.argmin())
    if _is_data(cells.iloc[start].tolist()):
        return cells
    if start:
        line = grid.lines[cells.index[start]]
        logger.info("The header of %s is line %d. Skipping the title above it.", grid.name, line)
    return cells.iloc[start:]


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


def _is_data(row: list[str]) -> bool:
    """Whether a row is all numbers and dates, and so no header."""
    if row == ["", *map(str, range(len(row) - 1))]:  # as pandas heads columns that have no names
        return False
    return any(map(is_number, row)) and all(_STARTS_WITH_DIGIT.match(c) for c in row if c)


def _distinct(table_name: str, names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several columns of {table_name} are called {repeated[0]!r}. Rename one.")
    return names


def json_cells(place: str, line: str) -> dict[str, str]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{place}, column {error.colno}, is not valid JSON ({error.msg}). "
            "Write one whole object on each line."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{place} is nested too deeply, or has too long a number.") from None
    if not isinstance(record, dict):
        raise InputError(f"{place} is not a JSON object. Write one object on each line.")
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in record.items()
        if value is not None
    }
