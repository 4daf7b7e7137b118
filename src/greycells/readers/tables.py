"""The one typed table, from CSV, TSV, JSON Lines, a workbook, Parquet or a data frame."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from greycells.errors import InputError, spelled
from greycells.forking import cached_property
from greycells.readers import numerals
from greycells.readers.frames import is_parquet, pandas_frame, parquet_frame
from greycells.readers.grids import Grid, check_cells, delimited_grid, read_text, refuse_ragged
from greycells.readers.headers import column_names, distinct, header_rows
from greycells.readers.json_lines import is_json_lines, json_cells
from greycells.readers.names import listed
from greycells.readers.numerals import DecimalMark, Place
from greycells.readers.workbooks import is_workbook, worksheet_grid

Kind = Literal["number", "flag", "text", "empty"]

_SAMPLE_ROWS = 1000
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_AROUND_NUMBER = "<>≤≥= -"  # as in <1 or 12-, which are refused, and must not pass for text
_DOTTED_DATE = r"\d\d?\.\d\d?\.\d\d"
_ID_NAME = re.compile(r"(?i:(?:.*[\W_])?(?:id|idx|uuid|guid)|index|unnamed: 0)|.*[a-z]I[dD]")
_CODE = re.compile(r"(?=\D*\d)[!-~]+|[\d\W]+")  # such as a17-3, or a date and time

logger = logging.getLogger("greycells")


@dataclass(frozen=True, eq=False)
class Table:
    """Columns with distinct names. Each one's kind and notation are settled on first use.

    lines: each row's line, if the cells are strings from a file.
    separator: what stood between the cells, if that file was delimited text.
    places: each column's place in a row of the grid that it came from.
    header_lines: the lines of the header; an empty range at the first row if there is none.
    decimal_marks: the notation of each column whose numbers have been read, for a model to keep.
    """

    name: str
    frame: pd.DataFrame
    lines: Sequence[int] | None = None
    separator: str | None = None
    places: Sequence[int] = ()
    header_lines: range = range(0)
    decimal: DecimalMark | Mapping[str, DecimalMark] | None = None
    decimal_marks: dict[str, DecimalMark] = field(default_factory=dict, init=False)
    _kinds: dict[tuple[str, ...], Kind] = field(default_factory=dict, init=False)
    _numbers: dict[tuple[str, ...], NDArray[np.float64]] = field(default_factory=dict, init=False)

    @classmethod
    def from_frame(cls, frame: Any, name: str = "the DataFrame") -> Self:
        """A pandas or Polars frame or series, or an array, with the types that it has."""
        return frame if isinstance(frame, cls) else cls(name, pandas_frame(frame, name))

    @classmethod
    def from_grid(cls, grid: Grid, *, header: bool = True) -> Self:
        """The rows below any title. Columns that no header names are called 1, 2 and so on."""
        cells = _filled_cells(grid)
        top = header_rows(grid, cells) if header else range(0)
        first, *others = [(grid.lines[i], grid.rows[i]) for i in cells.index[top.start :].tolist()]
        for row in others:
            refuse_ragged(grid.name, first, row)
        names, header_lines = [""] * cells.shape[1], range(first[0], first[0])
        if top:
            names = column_names(cells.iloc[top.start : top.stop].to_numpy().tolist())
            header_lines = range(first[0], grid.lines[cells.index[top[-1]]] + 1)
        if (cells := cells.iloc[top.stop :]).empty:
            raise InputError(f"{grid.name} has a header but no rows. Give a file with data.")
        used = [
            bool(name) or any(cells[i].to_numpy()) for i, name in zip(cells, names, strict=True)
        ]
        names = [name for name, is_used in zip(names, used, strict=True) if is_used]
        if not any(names):
            logger.info("%s has no header, so its columns are numbered from 1.", grid.name)
        if not names[0] and "1" in names:
            names[0] = "index"
        names = distinct(grid.name, [name or str(i) for i, name in enumerate(names, 1)])
        frame = cells.loc[:, used].set_axis(names, axis="columns").reset_index(drop=True)
        lines = [grid.lines[row] for row in cells.index.tolist()]
        places = list(map(int, cells.columns[used]))
        return cls(grid.name, frame, lines, grid.separator, places, header_lines)

    @classmethod
    def from_json_lines(cls, name: str, text: str) -> Self:
        """One object a line, with a column for every key; `a.b` for a key inside another."""
        lines = {i: line for i, line in enumerate(text.split("\n"), 1) if line.strip()}
        records = [json_cells(f"{name}, line {i}", line) for i, line in lines.items()]
        # In the fullest record's order, which a key that the first one lacks would upset.
        fullest = max(records, key=len, default={})
        columns = list(dict.fromkeys(chain(fullest, *records)))
        check_cells(name, len(records) * len(columns), sum(map(len, records)))
        return cls(name, pd.DataFrame(records, None, columns, object).fillna(""), list(lines))

    def with_decimal(self, decimal: str | Mapping[str, DecimalMark] | None) -> Self:
        """With the decimal mark that the user gave, or the `decimal_marks` of a training table."""
        if isinstance(decimal, str) and decimal not in (".", ","):
            raise InputError(f"{spelled('decimal')} must be a point or a comma, not {decimal!r}.")
        return replace(self, decimal=decimal)  # type: ignore[arg-type]

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def __len__(self) -> int:
        return len(self.frame)

    def place(self, row: int, column: str | None = None) -> str:
        """Where a row or a cell is, for messages. Rows count from 0."""
        position = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.name}, {position}" + ("" if column is None else f", column {column}")

    def matching(self, *wanted: str) -> list[str]:
        """The columns that have one of these names, whatever its case and padding."""
        keys = {name.strip().casefold() for name in wanted}
        return [column for column in self.columns if column.strip().casefold() in keys]

    def find(self, wanted: str, option: str) -> str:
        """The real name of the column that the user asked for with `option`."""
        matches = [wanted] if wanted in self.frame else self.matching(wanted)
        if len(matches) != 1:
            raise InputError(
                f"{self.name} has no column called {wanted!r}. Give "
                f"{spelled(option.removeprefix('--'))} one of these: {listed(self.columns, 40)}."
            )
        return matches[0]

    def require_trained(self, needed: Sequence[str]) -> None:
        """Refuse a table that lacks any of the columns that a model was trained with."""
        if absent := [column for column in needed if column not in self.frame]:
            raise InputError(
                f"{self.name} lacks {listed(absent)}, which the model was trained with. "
                f"Give a table with the columns {listed(needed)}."
            )

    def texts(self, column: str) -> list[str]:
        """A column's cells as text, empty where a data frame has no value."""
        return self._as_texts(self.frame[column])

    def sample(self, column: str) -> list[str]:
        """Cells from all over a column, few enough to judge it by."""
        return self._as_texts(self.frame[column].iloc[:: len(self) // _SAMPLE_ROWS + 1])

    def kind(self, column: str, missing: Sequence[str] = ()) -> Kind:
        """A column is of numbers if most of its values are: a typo must not hide it."""
        if (key := (column, *missing)) not in self._kinds:
            self._kinds[key] = self._kind(column, missing)
        return self._kinds[key]

    def is_numeric(self, column: str, missing: Sequence[str] = ()) -> bool:
        return self.kind(column, missing) == "number"

    def is_identifier(self, column: str) -> bool:
        """Whether a column is called an id, numbers the rows, or holds only codes or dates."""
        if _ID_NAME.fullmatch(column):
            return True
        cells = [cell.strip() for cell in self.sample(column) if cell.strip()]
        if not self.is_numeric(column):
            patterns = {re.sub(r"\d+", "0", cell) for cell in cells}  # as in "Item 12"
            is_numbered = len(patterns) == 1 < len(set(cells))
            return is_numbered or (bool(cells) and all(map(_CODE.fullmatch, cells)))
        if len(self) < 3 or not all(map(str.isdigit, cells)):
            return False
        return bool((np.diff(pd.to_numeric(self.frame[column], "coerce")) == 1).all())

    def numbers(self, column: str, missing: Sequence[str] | None = None) -> NDArray[np.float64]:
        """A column's numbers, read-only, with NaN for the usual and the given words for "missing".

        Pass `missing`, even if empty, where the user has that option.
        """
        if (key := (column, *(missing or ()))) not in self._numbers:
            values = numerals.without_markers(self._parse(column, missing), missing or ())
            if np.isinf(values).any():
                place = self.place(int(np.isinf(values).argmax()), column)
                raise InputError(f"{place}: infinity is not a finite number. Correct that cell.")
            values.flags.writeable = False
            self._numbers[key] = values
        return self._numbers[key]

    def _as_texts(self, cells: pd.Series) -> list[str]:
        return (cells if self.lines else cells.astype("str").fillna("")).tolist()

    def _present(self, column: str, missing: Sequence[str]) -> tuple[list[int], list[str]]:
        cells = list(map(str.strip, self.texts(column)))
        rows = numerals.present_rows(cells, missing)
        return rows, cells if len(rows) == len(cells) else [cells[row] for row in rows]

    def _kind(self, column: str, missing: Sequence[str]) -> Kind:
        if pd.api.types.is_numeric_dtype(cells := self.frame[column]):
            return "flag" if pd.api.types.is_bool_dtype(cells) else "number"
        spread = list(map(str.strip, self.sample(column)))
        sample = [spread[row] for row in numerals.present_rows(spread, missing)]
        if 10 * len(sample) < len(spread):
            present = self._present(column, missing)[1]
            sample = present[:: len(present) // _SAMPLE_ROWS + 1]
        if not sample:
            return "empty"
        if 2 * sum(cell.lower() in _FLAGS for cell in sample) > len(sample):
            words = set(map(str.lower, self._present(column, missing)[1]))
            return "flag" if words <= _FLAGS.keys() else "text"
        amounts = sum(numerals.is_amount(cell.strip(_AROUND_NUMBER)) for cell in sample)
        return "number" if 2 * amounts > len(sample) else "text"

    def _parse(self, column: str, missing: Sequence[str] | None) -> NDArray[np.float64]:
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            return self.frame[column].to_numpy(float, na_value=np.nan)
        rows, cells = self._present(column, missing or ())
        values = np.full(len(self), np.nan)
        if all(cell.lower() in _FLAGS for cell in cells):
            values[rows] = [_FLAGS[cell.lower()] for cell in cells]
            return values

        def place(index: int) -> str:
            return self.place(rows[index], column)

        cells = numerals.without_units(cells, place)
        if mark := self._decimal_mark(column, cells, place):
            self.decimal_marks[column] = mark
        values[rows] = numerals.parse_numbers(cells, mark or ".")
        if (unread := np.isnan(values[rows])).any():
            index = int(unread.argmax())
            raise InputError(f"{place(index)}: {_fault(cells[index], missing is not None)}")
        return values

    def _decimal_mark(self, column: str, cells: list[str], place: Place) -> DecimalMark | None:
        """By the user or the training table, the column itself, the others, or the file's kind."""
        has_typed_numbers = self.lines is not None and self.separator is None
        expected = self.decimal
        if isinstance(expected, Mapping):
            expected = None if has_typed_numbers else expected.get(column)
        if len(marks := numerals.fitting_marks(cells, expected)) < 2:
            return marks[0] if marks else expected
        if expected != "plain" and len(self._evident_marks) == 1:
            return next(iter(self._evident_marks))
        index, cell = next((i, c) for i, c in enumerate(cells) if "." in c or "," in c)
        is_from_program = has_typed_numbers or expected == "plain"
        if numerals.is_plain(cells) and (is_from_program or self._suggests_points(cells)):
            if not has_typed_numbers:
                logger.warning("%s: reading %r with a decimal point.", place(index), cell)
            return "."
        fix = "Save the column without thousands separators, or with decimals in every number."
        if self.decimal is None:
            choices = f"{spelled('decimal', '.')} or {spelled('decimal', ',')}"
            fix = f"Name the decimal mark in training, with {choices} (a point or a comma)."
        raise InputError(
            f"{place(index)}: {cell!r} may mean {re.sub('[.,]', '', cell)} or "
            f"{cell.replace(',', '.')}, and no other row settles it. {fix}"
        )

    def _suggests_points(self, cells: list[str]) -> bool:
        """Commas or spaces between the columns do, unless the file has signs of points that group.

        Those are 950 beside 1.594, and dates such as 31.12.2024, from the locales that write so.
        """
        first_row = self.frame.iloc[0].astype("str")
        has_signs = numerals.has_hundreds(cells) or first_row.str.match(_DOTTED_DATE).any()
        return self.separator in (",", " ") and not has_signs

    @cached_property
    def _evident_marks(self) -> set[DecimalMark]:
        """Those of the columns that can be read in one way only. 01.2024 is a month."""
        evident: set[DecimalMark] = set()
        for column in self.columns if self.separator else ():
            cells = [cell for cell in self.sample(column) if numerals.is_number(cell)]
            is_dates = any(re.fullmatch(r"0\d.*|\d\d?\.(19|20)\d\d", cell) for cell in cells)
            marks = numerals.fitting_marks(cells)
            if len(marks) == 1 and not is_dates and self.is_numeric(column):
                evident.update(marks)
        return evident


ToTable = Callable[[Grid], Table]


def read_table(
    path: str | Path,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    to_table: ToTable = Table.from_grid,
) -> Table:
    """The table in a file, or on standard input for "-"."""
    if is_workbook(path := Path(path), sheet):
        return to_table(worksheet_grid(path, sheet))
    if is_parquet(path):
        return Table.from_frame(parquet_frame(path), str(path))
    return text_table(*read_text(path, encoding), to_table)


def text_table(name: str, text: str, to_table: ToTable) -> Table:
    """The table in JSON Lines or in delimited text."""
    if is_json_lines(text):
        return Table.from_json_lines(name, text)
    return to_table(delimited_grid(name, text))


def is_binary_table(path: Path, sheet: str | None) -> bool:
    return is_workbook(path, sheet) or is_parquet(path)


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
    if grid.is_whole and (empty := len(within) - len(rows)):
        logger.info("Skipping the empty rows of %s: %d.", grid.name, empty)
    return cells.iloc[rows, columns]


def _fault(cell: str, has_option: bool) -> str:
    if numerals.is_number(cell):
        return f"{cell!r} has another decimal mark than its column. Write all its numbers one way."
    option = f", or if it stands for no value, pass {spelled('missing', cell)}" * has_option
    return f"{cell!r} is not a finite number. Correct that cell{option}."
