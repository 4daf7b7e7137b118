"""Examples to classify or regress on, and inputs to predict for, in the forms that users have."""

import csv
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from greycells.errors import InputError
from greycells.readers import labelled_lines
from greycells.readers.corpus import Corpus
from greycells.readers.example_columns import TEXT_NAMES, has_header, label_column, text_column
from greycells.readers.grids import NO_SEPARATOR, SEPARATORS, Grid, delimited_grid, read_text
from greycells.readers.line_stream import LineStream
from greycells.readers.table_stream import delimited_column, json_column, worksheet_column
from greycells.readers.tables import Table, is_json_lines
from greycells.readers.text_file import TextFile
from greycells.readers.ts_files import is_ts, ts_cases
from greycells.readers.workbooks import is_workbook, worksheet_grid

Inputs = list[str] | list[NDArray[np.float32]]
Layout = Mapping[str, Any]

_SAMPLE_CHARACTERS = 1 << 16
_TITLE_LINES = 10
_TABLE_SHARE = 0.8

logger = logging.getLogger("greycells")


@dataclass(frozen=True, eq=False)
class Examples:
    """Texts, or arrays of shape (time, channels), each with a label or else with a value.

    `layout` says how the file was read, in terms that JSON can hold.
    """

    inputs: Inputs
    labels: list[str] | None
    values: NDArray[np.float64] | None
    layout: dict[str, Any]


def read_examples(
    path: str | Path,
    *,
    text: str | None = None,
    label: str | None = None,
    numeric: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
    layout: Layout | None = None,
) -> Examples:
    """The examples in a file or folder. With the training file's `layout`, read as that was."""
    path = Path(path)
    reader = _Reader(text, label, numeric, layout or {})
    if is_workbook(path, sheet):
        return reader.grid(worksheet_grid(path, sheet))
    if path.is_dir():
        return reader.folder(path, encoding)
    name, content = read_text(path, encoding)
    if is_ts(content):
        return reader.ts(name, content)
    if is_json_lines(content):
        return reader.table(Table.from_json_lines(name, content), {"format": "json lines"})
    if labelled_lines.is_fasttext(content):
        return reader.fasttext(name, content)
    names_columns = text is not None or label not in (None, "full")
    has_values = numeric and labelled_lines.start_with_values(content)
    if names_columns or _is_named_as_table(path) or (_is_delimited(content) and not has_values):
        return reader.grid(delimited_grid(name, content))
    return reader.lines(name, content)


def read_inputs(
    path: str | Path,
    *,
    layout: Layout,
    text: str | None = None,
    labels: Collection[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
) -> Iterator[Any]:
    """What to predict for, as it is read. `layout` and `labels` are those of the training file.

    Without `labels`, they were numbers.
    """
    path = Path(path)
    reader = _Reader(text, None, False, layout)
    if is_workbook(path, sheet):
        return worksheet_column(path, sheet, reader.to_table, reader.text_column)
    if path.is_dir():
        return (_document(file, encoding) for file in Corpus.from_paths([path], encoding).paths)
    lines = LineStream.read(path, encoding)
    name, opening = lines.name, "\n".join(lines.opening)
    if is_ts(opening):
        return (case.sequence for case in ts_cases(name, lines))
    if layout.get("format") == "ts":
        raise InputError(f"The model reads numeric sequences, but {name} is no .ts file. Give one.")
    if is_json_lines(opening):
        return json_column(lines, reader.text_column)
    if labelled_lines.is_fasttext(opening):
        return map(labelled_lines.without_fasttext_labels, lines)
    column = text or layout.get("text")
    names = (column, *TEXT_NAMES) if _is_named_as_table(path) else (column,)
    if any(_is_name(lines.opening[0], name) for name in names):
        return delimited_column(lines, Table.from_grid, reader.text_column, NO_SEPARATOR)
    if text is not None or _is_table_of_inputs(path, opening, column):
        return delimited_column(lines, reader.to_table, reader.text_column)
    if _is_named_as_table(path):
        logger.info("Found no header in %s, so every line is a text, the first too.", name)
    if layout.get("format") == "lines":
        return labelled_lines.without_known_labels(lines, labels)
    return iter(lines)


@dataclass(frozen=True)
class _Reader:
    """What the user asked for and how the training file was read, applied to each format."""

    text: str | None
    label: str | None
    numeric: bool
    layout: Layout

    def grid(self, grid: Grid) -> Examples:
        return self.table(
            self.to_table(grid), {"format": "table", "header": self._has_header(grid)}
        )

    def table(self, table: Table, layout: Layout) -> Examples:
        label = self._column(table, "label", self.label)
        text = self._column(table, "text", self.text) or text_column(table, label)
        label = label or label_column(table, text, numeric=self.numeric)
        if text == label:
            raise InputError(f"Column {text} cannot be both text and label. Choose two columns.")
        texts = table.texts(text)
        if empty := texts.count(""):
            logger.warning(
                "Keeping empty texts: %d, first at %s.", empty, table.place(texts.index(""), text)
            )
        return self._examples(texts, table, label, {**layout, "text": text, "label": label})

    def fasttext(self, name: str, content: str) -> Examples:
        table = labelled_lines.fasttext_table(name, content)
        return self._examples(table.texts("text"), table, "label", {"format": "fasttext"})

    def lines(self, name: str, content: str) -> Examples:
        table = labelled_lines.first_word_table(name, content)
        labels = table.texts("label")
        may_shorten = self.label != "full" and self.layout.get("coarse", not self.layout)
        coarse = may_shorten and labelled_lines.have_two_levels(labels)
        if coarse:
            logger.info("Reading labels up to their colon. To keep them whole, pass --label full.")
            table.frame["label"] = list(map(labelled_lines.coarse_label, labels))
        layout = {"format": "lines", "coarse": coarse}
        return self._examples(table.texts("text"), table, "label", layout)

    def ts(self, name: str, content: str) -> Examples:
        lines, sequences, labels = zip(*ts_cases(name, content.split("\n")), strict=True)
        if labels[0] is None:
            raise InputError(f"{name} has no labels. Add them, and @classLabel or @targetLabel.")
        table = Table(name, pd.DataFrame({"label": labels}), lines)
        return self._examples(list(sequences), table, "label", {"format": "ts"})

    def folder(self, folder: Path, encoding: str | None) -> Examples:
        documents = Corpus.from_paths([folder], encoding).paths
        files = [file for file in documents if file.parent != folder]
        if not files:
            raise InputError(f"{folder} has no folders of texts. Make one for each class.")
        if outside := len(documents) - len(files):
            logger.warning("Skipping the files of %s outside class folders: %d.", folder, outside)
        texts = [_document(file, encoding) for file in files]
        labels = [_plain_label(file.relative_to(folder).parts[0]) for file in files]
        if not self.numeric:
            return Examples(texts, labels, None, {"format": "folder"})
        values = _values(labels, lambda row: str(files[row].parent))
        return Examples(texts, None, values, {"format": "folder"})

    def to_table(self, grid: Grid) -> Table:
        return Table.from_grid(grid, header=self._has_header(grid))

    def text_column(self, table: Table) -> str:
        return self._column(table, "text", self.text) or text_column(table)

    def _has_header(self, grid: Grid) -> bool:
        names = (self.text, self.label, self.layout.get("text"), self.layout.get("label"))
        return has_header(grid, names, expected=self.layout.get("header", True))

    def _column(self, table: Table, role: str, asked: str | None) -> str | None:
        """The column that was asked for, or else the one used in training if it is here."""
        if asked is not None:
            return table.find(asked, f"--{role}")
        if self.layout.get(role) and table.matching(self.layout[role]):
            return table.find(self.layout[role], f"--{role}")
        return None

    def _examples(self, inputs: Inputs, table: Table, column: str, layout: Layout) -> Examples:
        labels = list(map(_plain_label, table.texts(column)))
        if "" in labels:
            place = table.place(labels.index(""), column)
            raise InputError(f"{place}: the label is empty. Fill it in, or remove the example.")
        if not self.numeric:
            return Examples(inputs, labels, None, dict(layout))
        table.numbers(column)
        values = _values(labels, lambda row: table.place(row, column))
        return Examples(inputs, None, values, dict(layout))


def _plain_label(label: str) -> str:
    """macOS writes é as e and an accent, which must not make a second class."""
    return unicodedata.normalize("NFC", label.strip())


def _values(labels: list[str], place: Callable[[int], str]) -> NDArray[np.float64]:
    values = Table("the labels", pd.DataFrame({"label": labels})).numbers("label")
    if not np.isfinite(values).all():
        row = int(np.isfinite(values).argmin())
        raise InputError(
            f"{place(row)}: {labels[row]!r} is not a finite number. "
            "Correct it, or remove the example."
        )
    return values


def _document(path: Path, encoding: str | None) -> str:
    return "".join(TextFile(path, encoding).blocks()).strip()


def _is_named_as_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def _is_delimited(content: str) -> bool:
    """Whether some separator cuts nearly all the opening lines into the same several cells."""
    lines = [line for line in content[:_SAMPLE_CHARACTERS].split("\n") if line.strip()]
    if sum("\t" in line for line in lines) >= _TABLE_SHARE * len(lines):
        return True
    for separator in SEPARATORS:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator)))
        if any(width > 1 and n >= _TABLE_SHARE * widths.total() for width, n in widths.items()):
            return True
    return False


def _is_table_of_inputs(path: Path, content: str, column: str | None) -> bool:
    """Sentences have commas too, so it takes tabs, the file's name or the column's to tell."""
    opening = content.split("\n", _TITLE_LINES)[:_TITLE_LINES]
    if not _is_delimited(content):
        return _names_column(opening if _is_named_as_table(path) else opening[:1], column)
    if _is_named_as_table(path) or "\t" in opening[0] or _names_column(opening, column):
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
