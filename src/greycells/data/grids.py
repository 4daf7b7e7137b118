"""The cells of delimited text or of a worksheet, before any row is taken for a header."""

import csv
import io
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import clevercsv

from greycells.data.corpus import Corpus
from greycells.data.numerals import is_number
from greycells.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

SEPARATORS = [",", ";", "\t", "|"]
NO_SEPARATOR = "\x1f"
_SAMPLE_LINES = 50
_SAMPLE_LINE_LENGTH = 2000
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)
_SPACED_NUMBERS = re.compile(r" *[-+.\deE]+(?: +[-+.\deE]+)+ *")
_STRAY_QUOTE = re.compile(r'(?:^|\t) *"(?!(?:[^"\n]|"")*+"(?:\t|$))', re.MULTILINE)


@dataclass(frozen=True)
class Grid:
    """Rows of cells without their padding, and the line on which each row starts."""

    name: str
    rows: list[tuple[str, ...]]
    lines: list[int]


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """A file's name for messages, and all its text."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give one of the files in it.")
    corpus = Corpus.from_paths([path], encoding)
    return corpus.name, "".join(corpus.chunks())


def delimited_grid(name: str, text: str, separator: str | None = None) -> Grid:
    """The cells of text with commas, semicolons, tabs or bars between them, or of one column."""
    if declared := _DECLARED_SEPARATOR.match(text):
        separator, text = declared[1], text[declared.end() :]
    separator = separator or _separator(text)
    # The default limit of 128 KB a cell is less than a long document.
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if _quotes_are_text(text, separator) else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    rows, starts = [], [1]
    try:
        for row in reader:
            rows.append(tuple(map(str.strip, row)))
            starts.append(reader.line_num + 1)
    except csv.Error:
        raise InputError(
            f"{name}, line {starts[-1]}: a cell opens with a quote but does not end with one. "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from None
    return Grid(name, rows, starts[:-1])


def worksheet_grid(path: Path, sheet: str | None) -> Grid:
    """The cells of the named sheet, or of the only one that is not empty."""
    import pandas as pd

    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise InputError(f"{path} is not an Excel workbook. Save it as .xlsx or CSV.") from None
    filled = [title for title, cells in sheets.items() if not cells.empty]
    if not filled:
        raise InputError(f"There is nothing to read: {path} is empty. Give a file with rows.")
    chosen = [title for title in filled if sheet is None or title.lower() == sheet.lower()]
    if len(chosen) != 1:
        raise InputError(
            f"{path} has data in these sheets: {', '.join(filled)}. Choose one with --sheet."
        )
    rows = [tuple(map(str.strip, row)) for row in sheets[chosen[0]].fillna("").to_numpy()]
    return Grid(f"{path}, sheet {chosen[0]}", rows, list(range(1, len(rows) + 1)))


def _separator(text: str) -> str:
    opening = text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    lines = [line[:_SAMPLE_LINE_LENGTH] for line in opening if line.strip()]
    if _is_column_of_numbers(lines):
        return NO_SEPARATOR
    if all(map(_SPACED_NUMBERS.fullmatch, lines)):
        return " "
    sample = "\n".join(lines).replace("\0", "")  # the detector refuses NUL
    dialect = clevercsv.Detector().detect(sample, delimiters=SEPARATORS)
    return str(dialect.delimiter) if dialect and dialect.delimiter else NO_SEPARATOR


def _is_column_of_numbers(lines: list[str]) -> bool:
    """Under a header of one name, the comma in 1,5 is a decimal comma."""
    one_name = not any(separator in line for line in lines[:1] for separator in SEPARATORS)
    return one_name and all(is_number(line.strip()) for line in lines[1:])


def _quotes_are_text(text: str, separator: str) -> bool:
    """Tab-separated text is often written unquoted, and then a quote may open any cell."""
    if separator not in ("\t", NO_SEPARATOR) or '"' not in text or not _STRAY_QUOTE.search(text):
        return False
    return len({line.count("\t") for line in text.split("\n") if line.strip()}) == 1
