"""Examples to classify or regress on, in the forms that users have."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from greycells.errors import InputError
from greycells.readers import labelled_lines
from greycells.readers.arff import arff_table, is_arff
from greycells.readers.corpus import documents
from greycells.readers.example_columns import Columns, described
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.grids import (
    delimited_grid,
    is_delimited,
    is_named_as_table,
    is_spaced,
    read_text,
)
from greycells.readers.json_lines import is_json_lines
from greycells.readers.label_sets import first_list, indicated, lists_in
from greycells.readers.labels import classes_in, values_in
from greycells.readers.large_logs import large_log
from greycells.readers.logs import Log
from greycells.readers.names import listed
from greycells.readers.recordings import Recording, recordings_below, recordings_in
from greycells.readers.table_sequences import sequences_in
from greycells.readers.tables import Table, is_binary_table, read_table
from greycells.readers.totals import ends_with_total, without_total
from greycells.readers.ts_files import is_ts, ts_cases

Inputs = list[str] | list[Recording] | list[NDArray[np.float64]]

_SPLITS = {"train", "training", "test", "testing", "dev", "val", "valid", "validation"}

logger = logging.getLogger("greycells")


@dataclass(frozen=True, eq=False)
class Examples:
    """Texts, recordings or (time, channels) arrays, each with a label, several, or a value."""

    inputs: Inputs
    labels: list[Any] | None
    values: NDArray[np.float64] | None
    layout: ExampleLayout
    steps: list[np.ndarray] | None = None  # in their place, each step's; None or NaN for a blank

    @property
    def multilabel(self) -> bool:
        return isinstance((self.labels or [None])[0], tuple)

    @property
    def pair(self) -> tuple[Inputs, object]:
        """X and y."""
        if self.steps:
            return self.inputs, self.steps
        return self.inputs, self.values if self.labels is None else self.labels


def read_examples(
    path: str | Path,
    *,
    text: str | None = None,
    label: str | Sequence[str] | None = None,
    series: Sequence[str] = (),
    inputs: Sequence[str] = (),
    decimal: str | None = None,
    numeric: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
    layout: ExampleLayout | None = None,
    classes: Collection[str] = (),
    multilabel: bool | None = None,
    per_step: bool = False,
) -> Examples:
    """The examples in a file or folder, read by the training file's `layout` and `classes`.

    Several `label` columns are indicators. Unless `multilabel` is given, the labels show it.
    """
    named = [label] if isinstance(label, str) else list(label or ())
    first = next(iter(named), None)
    path, columns = Path(path), Columns(text, first, tuple(series), tuple(inputs), layout, per_step)
    reader = _Reader(
        columns, numeric, decimal, classes, named, not numeric and multilabel, path.parent
    )
    if large := large_log(path, columns.of_log, encoding):
        return reader.table(large)
    if is_binary_table(path, sheet):
        return reader.table(read_table(path, sheet=sheet, to_table=columns.to_table))
    if path.is_dir():
        return reader.folder(path, encoding)
    name, content = read_text(path, encoding)
    if is_ts(content):
        return reader.ts(name, content)
    if is_arff(content):
        return reader.arff(arff_table(name, content))
    if is_json_lines(content):
        return reader.table(Table.from_json_lines(name, content))
    if labelled_lines.is_fasttext(content):
        return reader.fasttext(name, content)
    has_values = numeric and labelled_lines.start_with_values(content)
    has_numbers = is_spaced(content.split("\n", 50)) and not (layout and layout.format == "lines")
    is_table = columns.are_named or is_named_as_table(path) or has_numbers
    if is_table or (is_delimited(content) and not has_values):
        return reader.table(columns.to_table(delimited_grid(name, content)))
    return reader.lines(name, content)


@dataclass(frozen=True)
class _Reader:
    """What the user asked for and how the training file was read, applied to each format."""

    columns: Columns
    numeric: bool
    decimal: str | None
    classes: Collection[str]
    named: Sequence[str]  # the label columns
    multilabel: bool | None
    parent: Path  # of the file, where the sound files that it names lie

    def table(self, table: Table) -> Examples:
        may_have_total = ends_with_total(table) if self.columns.of_log else self.numeric
        table = self._in_notation(without_total(table) if may_have_total else table)
        layout = self._layout(table)
        logger.info("%s is %s.", table.name, described(table, layout))
        if layout.is_log:
            return self._log(Log.of(table, layout))
        if layout.sound:
            return self._examples(recordings_in(table, layout.sound, self.parent), table, layout)
        if not layout.text:
            return self._examples(sequences_in(table, layout), table, layout)
        texts = table.texts(layout.text)
        if empty := texts.count(""):
            place = table.place(texts.index(""), layout.text)
            logger.warning("Keeping empty texts: %d, first at %s.", empty, place)
        return self._examples(texts, table, layout)

    def _layout(self, table: Table) -> ExampleLayout:
        """No indicator may be taken for an input."""
        trained = self.columns.trained.indicators if self.columns.trained else ()
        names = self.named or (trained if table.matching(*trained) else ())
        indicators = tuple(dict.fromkeys(table.find(name, "label") for name in names))
        if len(indicators) < 2:
            return self.columns.layout(table, numeric=self.numeric)
        rest = replace(table, frame=table.frame.drop(columns=list(indicators[1:])))
        layout = self.columns.layout(rest, numeric=self.numeric)
        numbered = () if layout.header else tuple(table.columns)
        return msgspec.structs.replace(layout, indicators=indicators, numbered=numbered)

    def _log(self, log: Log) -> Examples:
        """Values that vary within a series are learned for each step."""
        column, table = log.layout.label or "label", log.table
        if self.numeric:
            answers = log.values(column)
        elif log.layout.per_step or not (log.layout.indicators or self._has_lists(log, column)):
            answers = log.labels(column, partial(classes_in, known=self.classes))
        else:
            answers = np.fromiter(self._labels(table, column, log.layout.indicators), object)
        varies = self.numeric and not self.columns.trained and bool(log.first_change(answers))
        layout = msgspec.structs.replace(
            log.layout,
            per_step=log.layout.per_step or varies,
            decimal_marks=log.table.decimal_marks,
        )
        if layout.per_step:
            return Examples(log.sequences, None, None, layout, [answers[own] for own in log.rows])
        answers = log.one_for_each(column, answers, "regress" if self.numeric else "tag")
        if self.numeric:
            return Examples(log.sequences, None, answers, layout)
        return Examples(log.sequences, answers.tolist(), None, layout)

    def _has_lists(self, log: Log, column: str) -> bool:
        return self.multilabel or first_list(log.table, column, self.classes) is not None

    def arff(self, table: Table) -> Examples:
        """The last attribute is the label, as Weka has it."""
        columns = self.columns
        if not (columns.label or columns.trained):
            columns = replace(columns, label=table.columns[-1])
        return replace(self, columns=columns).table(table)

    def fasttext(self, name: str, content: str) -> Examples:
        self._state(name, "in fastText's format")
        table = self._in_notation(labelled_lines.fasttext_table(name, content, self.multilabel))
        return self._examples(table.texts("text"), table, ExampleLayout("fasttext"))

    def lines(self, name: str, content: str) -> Examples:
        trained = self.columns.trained
        may_shorten = self.columns.label != "full" and (not trained or trained.coarse)
        table, coarse = labelled_lines.first_word_table(name, content, may_shorten=may_shorten)
        if self.numeric or not set(self.classes) & set(table.texts("label")):
            labelled_lines.require_labels(table, numeric=self.numeric)
        cut = ", up to its colon. To keep labels whole, pass --label full" * coarse
        logger.info("%s has a text on each line, whose first word is its label%s.", name, cut)
        are_words = labelled_lines.labels_are_words(table, numeric=self.numeric)
        layout = ExampleLayout("lines", coarse=coarse, labels_are_words=are_words)
        return self._examples(table.texts("text"), self._in_notation(table), layout)

    def ts(self, name: str, content: str) -> Examples:
        self._state(name, "a .ts file, with a sequence on each line")
        lines, sequences, labels = zip(*ts_cases(name, content.split("\n")), strict=True)
        if labels[0] is None:
            raise InputError(f"{name} has no labels. Add them, and @classLabel or @targetLabel.")
        table = Table(name, pd.DataFrame({"label": labels}, dtype=object), lines)
        return self._examples(list(sequences), table, ExampleLayout("ts"))

    def folder(self, folder: Path, encoding: str | None) -> Examples:
        sounds = [(each.path, each) for each in recordings_below(folder)]
        files: Iterable[tuple[Path, Any]] = sounds or documents(folder, encoding)
        kind = "recordings" if sounds else "texts"
        found = [(file.relative_to(folder).parts, text) for file, text in files]
        inside = [(parts, text) for parts, text in found if len(parts) > 1]
        _require_class_folders(folder, [parts for parts, _ in inside], kind)
        self._state(str(folder), f"a folder with a folder of {kind} for each label")
        if outside := len(found) - len(inside):
            logger.warning("Skipping the files of %s outside class folders: %d.", folder, outside)
        table = Table(str(folder), pd.DataFrame({"label": [parts[0] for parts, _ in inside]}))
        texts = [text for _, text in inside]
        return self._examples(texts, self._in_notation(table), ExampleLayout("folder"))

    def _state(self, name: str, form: str) -> None:
        if self.columns.are_named:
            raise InputError(
                f"{name} is {form}, so it has no columns to choose from. "
                "Leave out --text, --label, --series and --input."
            )
        logger.info("%s is %s.", name, form)

    def _in_notation(self, table: Table) -> Table:
        trained = self.columns.trained
        return table.with_decimal(self.decimal or (trained.decimal_marks if trained else None))

    def _examples(self, inputs: Inputs, table: Table, layout: ExampleLayout) -> Examples:
        column = layout.label or "label"
        values = values_in(table, column) if self.numeric else None
        labels = None if self.numeric else list(self._labels(table, column, layout.indicators))
        layout = msgspec.structs.replace(layout, decimal_marks=table.decimal_marks)
        return Examples(inputs, labels, values, layout)

    def _labels(self, table: Table, column: str, indicators: Sequence[str]) -> Sequence[Any]:
        row = 0 if indicators else first_list(table, column, self.classes)
        if self.multilabel is False and row is not None:
            raise InputError(
                f"{table.place(row, column)}: this is a list of labels, but each training example "
                "had one. Give one label for each example, or train on lists too."
            )
        if indicators:
            return indicated(table, indicators)
        read = lists_in if self.multilabel or row is not None else classes_in
        return read(table, column, self.classes)


def _require_class_folders(folder: Path, files: list[tuple[str, ...]], kind: str) -> None:
    """Each file is given as the parts of its path below the folder."""
    if not files:
        raise InputError(f"{folder} has no folders of {kind}. Make one for each class.")
    counts = Counter(parts[0] for parts in files)
    direct = Counter(parts[0] for parts in files if len(parts) == 2)
    if nested := [name for name, count in counts.items() if 2 * direct[name] < count]:
        seen = f"{listed(nested)} hold more folders, not the {kind} of one class"
    elif {name.lower() for name in counts} <= _SPLITS:
        seen = f"{listed(list(counts))} name parts of a data set, not classes"
    else:
        return
    raise InputError(
        f"In {folder}, the folders {seen}. Give a folder that has a folder of {kind} for each "
        f"class, which may be {folder / max(nested or counts, key=counts.__getitem__)}."
    )
